"""Heading, pitch and roll in degrees, and `cam_from_world` matrices for a world of east, north and up."""

import warnings

import numpy as np
import scipy  # It loads `spatial` at first use, which most readers never come to.

from urbanloc.vision.arrays import Array

_ENU_FROM_NED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
_BODY_FROM_CAMERA = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])


def to_rotations(angles: Array) -> Array:
    ned_from_body = scipy.spatial.transform.Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()
    return np.ascontiguousarray((_ENU_FROM_NED @ ned_from_body @ _BODY_FROM_CAMERA).transpose(0, 2, 1))


def from_rotations(rotations: Array) -> Array:
    """Headings are from -180 to 180."""
    ned_from_body = _ENU_FROM_NED @ rotations.reshape(-1, 3, 3).transpose(0, 2, 1) @ _BODY_FROM_CAMERA.T
    turns = scipy.spatial.transform.Rotation.from_matrix(ned_from_body)
    with warnings.catch_warnings(action="ignore"):  # Looking straight down, SciPy rightly sets roll to 0.
        return np.asarray(turns.as_euler("ZYX", degrees=True))
