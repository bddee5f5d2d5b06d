"""Reproduces two multilingual image captioning papers on Chainer and CuPy.

The public interface is the `repro` command. Of the Python names, only `__version__` is public.
"""

import os

__version__ = "0.1.0"

# After a product, OpenBLAS's threads spin for a while, on the cores that ops/threads.py wants next.
# It reads this when NumPy is first imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
