"""Language codes. Any code is allowed; Japanese has two spellings."""

import re


def canonical_language(code: str) -> str:
    """Tsutsui and Crandall write `jp` for ISO 639's `ja`."""
    code = code.lower()
    return "jp" if code == "ja" else code


def main_language(code: str) -> str:
    """Without a region or script: ja-JP and ja_JP.UTF-8 are Japanese."""
    code = re.split(r"[-_.]", code.strip().lower())[0]
    return "jp" if code in ("jpn", "japanese") else canonical_language(code)


def iso_language(code: str) -> str:
    return "ja" if code == "jp" else code
