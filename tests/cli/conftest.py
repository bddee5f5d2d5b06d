"""The archive of a finished run."""

import shutil

import pytest

from tests.support import (
    run_cli,
)


@pytest.fixture(scope="session")
def archive(tokens_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "run.zip"
    assert run_cli("archive", tokens_run, "-o", path).code == 0
    return path


@pytest.fixture
def bag(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    return next((tmp_path / "unpacked").iterdir())
