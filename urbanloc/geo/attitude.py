"""Heading, pitch and roll in degrees, and `cam_from_world` matrices for a world of east, north and up."""

import warnings

import numpy as np
import scipy  # It loads `spatial` at first use, which most readers never come to.

from urbanloc.vision.arrays import Array

NADIR_DEG = 10.0
"""A photo within this angle of straight down is a nadir photo. A fixed camera banks about so far with its aircraft."""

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


def split_side_tilt(angles: Array) -> Array:
    """Turns (N, 3) heading, pitch and roll into (N, 4), with the side tilt last, which is 0 but for nadir photos.

    Near straight down, heading and roll turn about one axis, so the least tilt to the side swings both by up to 180
    degrees. A nadir photo gets the bearing of its top edge as its heading, no roll, and that tilt as a fourth angle.
    """
    heading, pitch, roll = np.radians(angles).T
    top_bearing = heading + np.arctan2(np.sin(roll), -np.sin(pitch) * np.cos(roll))
    top_elevation = np.arcsin(np.cos(pitch) * np.cos(roll))
    side_tilt = np.arctan2(-np.cos(pitch) * np.sin(roll), -np.sin(pitch))
    nadir = np.degrees([top_bearing % (2 * np.pi), top_elevation - np.pi / 2, np.zeros(len(angles)), side_tilt])
    is_nadir = -np.sin(pitch) > np.cos(np.radians(NADIR_DEG))
    return np.where(is_nadir, nadir, np.vstack([angles.T, np.zeros(len(angles))])).T


def join_side_tilt(angles: Array) -> Array:
    """Returns the (N, 3) heading, pitch and roll of the same attitudes as (N, 4) angles with a side tilt."""
    rotation = scipy.spatial.transform.Rotation.from_euler("y", -angles[:, 3:], degrees=True).as_matrix()
    return np.where(angles[:, 3:] == 0, angles[:, :3], from_rotations(rotation @ to_rotations(angles[:, :3])))
