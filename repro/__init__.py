"""Reproduces two multilingual image captioning papers on Chainer and CuPy.

The public names are those of `__all__`. Each is imported on first use, so that `import repro` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from repro.errors import InputError
    from repro.inference import load_model
    from repro.metrics.evaluate import score
    from repro.report.loading import load_run

__version__ = "0.3.0"
__all__ = ["InputError", "__version__", "load_model", "load_run", "score"]

_MODULES = {
    "InputError": "repro.errors",
    "load_model": "repro.inference",
    "load_run": "repro.report.loading",
    "score": "repro.metrics.evaluate",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'repro' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
