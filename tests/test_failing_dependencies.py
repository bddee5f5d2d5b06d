"""Java, the Hub, numba's cache and pip, when they misbehave."""

import importlib.util
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest

from repro.metrics import java
from repro.ops.cpu.compiling import kernel


def test_a_warning_of_javas_is_no_answer():
    """Java warns of a young generation that is larger than the heap."""
    arguments = ["-XX:+UseSerialGC", "-Xmx64m", "-Xmn128m", *java.PTB_ARGUMENTS]
    assert java.run_java("Java", "tokenizer", arguments, ["A dog."]) == ["a dog ."]


def test_a_crash_of_javas_is_quoted_and_leaves_its_log_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arguments = ["-XX:+CrashOnOutOfMemoryError", "-Xmx8m", "-jar", "meteor-1.5.jar", "-", "-", "-stdio"]
    with pytest.raises(java.ScorerError, match="A fatal error has been detected") as error:
        java.run_java("METEOR", "meteor", arguments, ["SCORE ||| a ||| a"])
    (log,) = tmp_path.iterdir()
    assert log.name in str(error.value)


def hub_error(**variables):
    """The Hub's library reads its variables once, at import."""
    script = "from repro.vision.weights import _from_hub; _from_hub('timm/resnet50.tv_in1k')"
    env = os.environ | {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"} | variables
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    return done.stderr.split("InputError: the weights")[1]


def test_offline_mode_and_the_hubs_refusal_are_named():
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            assert "HF_HUB_OFFLINE" in hub_error(HF_ENDPOINT=address, HF_HUB_OFFLINE="1")
            assert "403 Forbidden" in hub_error(HF_ENDPOINT=address, HF_HUB_OFFLINE="0")
        finally:
            server.shutdown()


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Makes one small kernel, as each new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "small.py").write_text("def double(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("small", tmp_path / "small.py")
    monkeypatch.setitem(sys.modules, "small", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return lambda: kernel(module.double)


def flip_a_byte_of_code(data):
    place = data.index(b"\x7fELF") + 70
    return data[:place] + bytes([data[place] ^ 255]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", lambda data: b""), ("nbc", lambda data: data[:100]), ("nbc", flip_a_byte_of_code)],
)
def test_a_damaged_kernel_is_compiled_again_once(suffix, damage, new_kernel, tmp_path):
    new_kernel()(1)
    (path,) = tmp_path.glob(f"cache/*/*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    for hits in 0, 1:
        double = new_kernel()
        assert double(21) == 42 and sum(double.stats.cache_hits.values()) == hits


def test_kernels_run_where_nothing_can_be_written(new_kernel, tmp_path, monkeypatch):
    def read_only(*arguments, **options):
        raise PermissionError

    early = new_kernel()
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)  # by which numba tries a folder
    assert early(21) == new_kernel()(21) == 42
    assert not list(tmp_path.rglob("*.nbc"))


def test_each_processor_has_its_own_kernels_in_the_cache(tmp_path):
    script = "import numba, repro.ops.cpu.compiling; print(numba.config.CACHE_DIR)"
    changes = {"REPRO_CACHE": str(tmp_path), "NUMBA_CACHE_DIR": "", "NUMBA_CPU_NAME": "generic"}
    other = Path(
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | changes, text=True).strip()
    )
    assert other.parent == tmp_path / "kernels" and other.name != Path(numba.config.CACHE_DIR).name


def test_the_build_says_how_its_own_pip_gets_options(tmp_path, monkeypatch):
    for name in "setuptools", "setuptools.build_meta":  # which only a build's environment has
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(build_meta=None))
    given = {}
    monkeypatch.setenv("PIP_BUILD_CONSTRAINT", "own.txt")
    monkeypatch.setattr(
        subprocess, "run", lambda _, check, env: given.update(env) or SimpleNamespace(returncode=1)
    )
    vendor = runpy.run_path(Path(__file__).parents[1] / "build_support/backend.py")["vendor_chainer"]
    monkeypatch.setitem(vendor.__globals__, "VENDOR", tmp_path / "vendor")
    with pytest.raises(SystemExit, match="PIP_FIND_LINKS"):
        vendor()
    assert given["PIP_BUILD_CONSTRAINT"].isspace()  # pip refuses any file, and ignores an empty value
