"""Which source this is: its commit, and what differs from that. The build runs this file by itself."""

import hashlib
import json
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).resolve().parents[1]
STAMP = PACKAGE / "source.json"  # what an installed copy knows of the checkout that it was built from
PRODUCT = ("repro", "original_configs", "build_support", "pyproject.toml", "setup.py")
AS_A_PATCH = ("--no-color", "--no-ext-diff", "--binary", "--src-prefix=a/", "--dst-prefix=b/")


class Source(NamedTuple):
    code: str  # a hash of the package's Python files
    commit: str | None  # ends in "-dirty" if the code is not the commit's
    changed_files: list[str]  # tracked or not. Their contents are recorded nowhere


def code_digest() -> str:
    sources = sorted(
        path for path in PACKAGE.rglob("*.py") if "_vendor" not in path.relative_to(PACKAGE).parts
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _git(*arguments: str) -> str:
    command = ["git", "-C", str(PACKAGE.parent), *arguments]
    return subprocess.run(command, capture_output=True, timeout=60, check=True).stdout.decode(
        errors="replace"
    )


def diff() -> str:
    """Return the changes to a checkout's tracked files, as `git apply` takes them. Elsewhere it is empty."""
    return _git("diff", *AS_A_PATCH, "HEAD", "--", *PRODUCT) if (PACKAGE.parent / ".git").exists() else ""


def _of_checkout() -> Source:
    tracked = _git("diff", "-z", "--name-only", "HEAD", "--", *PRODUCT)
    untracked = _git("ls-files", "-z", "--others", "--exclude-standard", "--", *PRODUCT)
    changed = sorted((tracked + untracked).split("\0")[:-1])
    commit = _git("rev-parse", "HEAD").strip()
    return Source(code_digest(), f"{commit}-dirty" if changed else commit, changed)


def source() -> Source:
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            return _of_checkout()
    code = code_digest()
    if not STAMP.exists():
        return Source(code, None, [])
    built = Source(*json.loads(STAMP.read_bytes()))
    return built if built.code == code else Source(code, built.commit and built.commit[:40] + "-dirty", [])


if __name__ == "__main__":
    STAMP.write_text(json.dumps(source()))
