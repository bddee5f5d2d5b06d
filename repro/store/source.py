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
    diff: str = ""  # against the commit, as `git apply` takes it


def code_digest() -> str:
    sources = sorted(
        path for path in PACKAGE.rglob("*.py") if "_vendor" not in path.relative_to(PACKAGE).parts
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _git(*arguments: str, check: bool = True) -> str:
    command = ["git", "-C", str(PACKAGE.parent), *arguments]
    done = subprocess.run(command, capture_output=True, timeout=60, check=check)
    return done.stdout.decode(errors="replace")


def diff() -> str:
    """Return the changes to a checkout's tracked files, as `git apply` takes them. Elsewhere it is empty."""
    return _git("diff", *AS_A_PATCH, "HEAD", "--", *PRODUCT) if (PACKAGE.parent / ".git").exists() else ""


def _of_checkout() -> Source:
    diff = _git("diff", *AS_A_PATCH, "HEAD", "--", *PRODUCT)
    for new in _git("ls-files", "-z", "--others", "--exclude-standard", "--", *PRODUCT).split("\0")[:-1]:
        diff += _git("diff", *AS_A_PATCH, "--no-index", "--", "/dev/null", new, check=False)  # exits 1
    return Source(code_digest(), _git("rev-parse", "HEAD").strip() + "-dirty" * bool(diff), diff)


def source() -> Source:
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            return _of_checkout()
    if not STAMP.exists():
        return Source(code_digest(), None)
    built, code = Source(*json.loads(STAMP.read_bytes())), code_digest()
    return built if built.code == code else Source(code, built.commit and built.commit[:40] + "-dirty")


if __name__ == "__main__":
    STAMP.write_text(json.dumps(source()))
