"""Fused FunctionNodes and their kernels, for NumPy and CuPy."""
