"""setuptools, plus one step: build the pinned Chainer and unpack it, unchanged, into repro/_vendor.

Chainer has no wheel, and its source needs an older setuptools than pip gives to a dependency.
Here we choose the setuptools, so installing needs no flags.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

PIN = Path(__file__).resolve().with_name("chainer.txt")
VENDOR = PIN.parents[1] / "repro" / "_vendor"
PACKAGES = ("chainer/", "chainerx/", "chainermn/")


def vendor_chainer() -> None:
    stamp = VENDOR / "PIN"
    if stamp.exists() and stamp.read_text() == PIN.read_text():
        return
    # With these variables, the inner pip would look for our backend in Chainer's source.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PEP517_", "_PYPROJECT_HOOKS_"))}
    env["CHAINER_BUILD_CHAINERX"] = "0"
    # Build constraints have already applied, and pip refuses them with --no-build-isolation.
    env["PIP_BUILD_CONSTRAINT"] = " "  # an empty value would not override pip.conf
    flags = ["--no-deps", "--no-build-isolation", "--use-pep517", "--no-cache-dir", "--require-hashes"]
    with tempfile.TemporaryDirectory() as wheels:
        command = [sys.executable, "-m", "pip", "wheel", *flags, "-r", str(PIN), "-w", wheels]
        if subprocess.run(command, check=False, env=env).returncode:
            sys.exit(
                "error: pip could not fetch or build Chainer; its reason is above. This inner pip does not "
                "see options such as --no-index, --find-links or --index-url. Give them as variables: "
                "PIP_NO_INDEX=1 PIP_FIND_LINKS=/absolute/folder, or PIP_INDEX_URL."
            )
        shutil.rmtree(VENDOR, ignore_errors=True)
        with zipfile.ZipFile(next(Path(wheels).glob("chainer-*.whl"))) as wheel:
            names = wheel.namelist()
            wheel.extractall(VENDOR, [name for name in names if name.startswith(PACKAGES)])
            licence = next(name for name in names if name.endswith("/LICENSE"))
            (VENDOR / "CHAINER_LICENSE").write_bytes(wheel.read(licence))
    stamp.write_text(PIN.read_text())


def stamp_source() -> None:
    """Record the commit in the package, since an installed copy has no .git to ask."""
    subprocess.run([sys.executable, "-I", str(VENDOR.with_name("store") / "source.py")], check=True)


def build_sdist(*args: Any, **kwargs: Any) -> str:
    stamp_source()
    return build_meta.build_sdist(*args, **kwargs)


def build_wheel(*args: Any, **kwargs: Any) -> str:
    vendor_chainer()
    stamp_source()
    return build_meta.build_wheel(*args, **kwargs)


def build_editable(*args: Any, **kwargs: Any) -> str:
    vendor_chainer()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Editable installation")  # a notice that pip shows as a warning
        return build_meta.build_editable(*args, **kwargs)
