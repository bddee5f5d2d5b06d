"""Language codes. Any code is allowed; Japanese has two spellings."""

import re


def canonical_language(code: str) -> str:
    """Return the code in lower case, and ISO 639's `ja` as `jp`, which Tsutsui and Crandall write."""
    code = code.lower()
    return "jp" if code == "ja" else code


def main_language(code: str) -> str:
    """Return the code without a region or script: ja-JP and ja_JP.UTF-8 are Japanese."""
    code = re.split(r"[-_.]", code.strip().lower())[0]
    return "jp" if code in ("jpn", "japanese") else canonical_language(code)


def as_in_2017(code: str) -> bool:
    """Whether the 2017 code handled this language. For those alone, its slips are kept."""
    return main_language(code) in ("en", "eng", "english", "jp")


def iso_language(code: str) -> str:
    return "ja" if code == "jp" else code
