"""A 3 x 3 convolution with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray 2016.

A window of the image and the kernel are evaluated at 6 x 6 points. Their products there give a tile.
"""

import numpy as np

TILE = 4
WINDOW = 6
POINTS = 0, 1, -1, 0.5, -2  # and infinity. These round less than 0, 1, -1, 2, -2


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


FROM_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)  # for both axes at once
FROM_WINDOW = np.ascontiguousarray(np.linalg.inv(_evaluation(WINDOW)).T.round(12), np.float32)
TO_TILE = np.ascontiguousarray(_evaluation(TILE).T, np.float32)
