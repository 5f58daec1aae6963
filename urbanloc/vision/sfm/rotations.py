"""Small turns of cameras, as the solvers apply and differentiate them."""

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array


def turned(rotations: Array, turns: Array) -> Array:
    """Cameras turned by rotation vectors in the world's frame."""
    return np.asarray(rotations @ Rotation.from_rotvec(-turns).as_matrix())


def cross_matrix(vectors: Array) -> Array:
    """`cross_matrix(a) @ b` is the cross product of a and b."""
    matrices = np.zeros((*vectors.shape, 3))
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrices[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrices
