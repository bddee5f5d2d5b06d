"""Optional: faster equivalents of `models/`. `backend.py` is the way in.

The modules here know no device. `cpu/` and `gpu/` hold their kernels, under the same names.
"""
