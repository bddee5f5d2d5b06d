"""Language codes. Any code is allowed; Japanese has two spellings."""


def canonical_language(code: str) -> str:
    """Tsutsui and Crandall write `jp` for ISO 639's `ja`."""
    code = code.lower()
    return "jp" if code == "ja" else code


def iso_language(code: str) -> str:
    return "ja" if code == "jp" else code
