"""Rotation updates and the reprojection error, which bundle adjustment and the pose refiners share."""

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.camera import PERSPECTIVE, SPHERICAL, project

BEHIND_PX = 1000.0  # The residual of a point behind its camera, which any robust loss ignores.


def rotate_cameras(rotations: Array, turns: Array) -> Array:
    """Turns (..., 3, 3) `cam_from_world` rotations by (..., 3) rotation vectors, in radians in the world's frame."""
    return np.asarray(rotations @ Rotation.from_rotvec(-turns).as_matrix())


def cross_matrix(vectors: Array) -> Array:
    """Returns (..., 3, 3) skew-symmetric matrices, so that `cross_matrix(a) @ b` is the cross product of a and b."""
    return np.cross(np.eye(3), vectors[..., None, :])


@compiled
def reprojection_residuals(
    cameras: tuple[Array, ...], points: Array, observations: tuple[Array, ...], with_jacobians: bool
) -> tuple[Array, Array]:
    """Returns the (N, 2) residuals in units of `noise_px`, and their (N, 2, 9) Jacobians by the camera's translation
    and rotation vector in the world's frame, the focal length's logarithm, k1 and k2. The arrays are those of a
    `Reconstruction`. The projection is differentiated numerically, so that each camera model is written once.
    """
    (rotations, centers, projections, lenses, noise_px), (seen_in, seen_point, pixels) = cameras, observations
    residuals = np.zeros((len(seen_in), 2))
    jacobians = np.zeros((len(seen_in) if with_jacobians else 0, 2, 9))
    for k in range(len(seen_in)):
        i, p = seen_in[k], seen_point[k]
        r, lens, projection, gain = rotations[i], lenses[i], projections[i], 1 / noise_px[i]
        dx, dy, dz = points[p, 0] - centers[i, 0], points[p, 1] - centers[i, 1], points[p, 2] - centers[i, 2]
        x = r[0, 0] * dx + r[0, 1] * dy + r[0, 2] * dz
        y = r[1, 0] * dx + r[1, 1] * dy + r[1, 2] * dz
        z = r[2, 0] * dx + r[2, 1] * dy + r[2, 2] * dz
        step = 1e-7 * (abs(x) + abs(y) + abs(z))
        if projection == PERSPECTIVE and z <= 1e4 * step:
            residuals[k, 0] = BEHIND_PX
            continue
        u, v = project(projection, lens, x, y, z)
        across = u - pixels[k, 0]
        if projection == SPHERICAL:
            across -= 2 * np.pi * lens[0] * np.rint(across / (2 * np.pi * lens[0]))
        residuals[k, 0], residuals[k, 1] = across * gain, (v - pixels[k, 1]) * gain
        if not with_jacobians:
            continue
        for axis in range(3):
            moved = project(projection, lens, x - step * r[0, axis], y - step * r[1, axis], z - step * r[2, axis])
            jacobians[k, 0, axis], jacobians[k, 1, axis] = (moved[0] - u) * gain / step, (moved[1] - v) * gain / step
        for row in range(2):
            a, b, c = jacobians[k, row, 0], jacobians[k, row, 1], jacobians[k, row, 2]
            jacobians[k, row, 3], jacobians[k, row, 4] = dy * c - dz * b, dz * a - dx * c
            jacobians[k, row, 5] = dx * b - dy * a
        jacobians[k, 0, 6], jacobians[k, 1, 6] = (u - lens[2]) * gain, (v - lens[3]) * gain
        for term in range(2):
            stated = lens[4 + term]
            lens[4 + term] += 1e-3
            distorted = project(projection, lens, x, y, z)
            lens[4 + term] = stated
            jacobians[k, 0, 7 + term] = (distorted[0] - u) * gain * 1e3
            jacobians[k, 1, 7 + term] = (distorted[1] - v) * gain * 1e3
    return residuals, jacobians
