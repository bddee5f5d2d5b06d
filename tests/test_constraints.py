"""constraints.txt pins what pyproject.toml asks for, and holds nothing but pins."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

TEXT = (ROOT / "constraints.txt").read_text()
LINES = [line for line in TEXT.splitlines() if not line.startswith("#")]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
LINUX = {"sys_platform": "linux", "platform_machine": "x86_64"}


def pinned(python):
    target = LINUX | {"python_full_version": f"{python}.0"}
    pins = [pin for pin in map(Requirement, LINES) if not pin.marker or pin.marker.evaluate(target)]
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    assert len(versions) == len(pins), "a package has two pins"
    return versions


def test_the_file_holds_only_pins_and_names_no_index():
    pin = re.compile(r"[a-z0-9-]+==[\d.]+(post\d+)?( ; [\w .'<>=!()]+)?")  # no option, extra or local version
    assert [line for line in LINES if not pin.fullmatch(line)] == []
    assert not re.search(r"://|index-url|find-links|\s/\w", TEXT)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_each_requirement_is_pinned_inside_its_range(python):
    wanted = [*PYPROJECT["build-system"]["requires"], *PYPROJECT["project"]["dependencies"]]
    wanted += PYPROJECT["dependency-groups"]["build"]
    wanted += [text for extra, texts in EXTRAS.items() if extra != "benchmark" for text in texts]
    versions = pinned(python)
    assert "cuda-toolkit" not in versions  # one version cannot serve both CUDA extras
    for requirement in map(Requirement, wanted):
        name = canonicalize_name(requirement.name)
        if name != "cuda-toolkit":
            assert name in versions and versions[name] in requirement.specifier, (
                f"{requirement} is not pinned. Run scripts/pin_versions.sh."
            )
    for library in "cublas", "cuda-nvrtc", "cuda-runtime", "curand", "nvjitlink":
        assert {f"nvidia-{library}", f"nvidia-{library}-cu12"} <= versions.keys()
