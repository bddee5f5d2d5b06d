"""Optional: faster equivalents of `models/`, for NumPy and CuPy. `backend.py` is the way in."""
