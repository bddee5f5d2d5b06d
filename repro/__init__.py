"""Reproduces two multilingual image captioning papers on Chainer and CuPy.

The public interface is the `repro` command. Of the Python names, only `__version__` is public.
"""

__version__ = "0.2.0"
