"""python -m tests.simulated_gpu [pytest arguments]: runs tests with the simulated device as their GPU."""

import importlib
import os
import sys

import pytest

importlib.import_module("tests.simulated_gpu.device")
sys.modules["numba"] = None  # the GPU's bundle has none
os.environ["REPRO_TEST_DEVICE"] = "gpu"
status = pytest.main(sys.argv[1:])
sys.stdout.flush()
os._exit(status)  # at shutdown CuPy would call the replaced functions, and crash
