"""The inner loops of bundle adjustment.

A camera has nine unknowns: a shift and a turn in the world's frame, the focal length's logarithm, k1 and k2.
Moving a point is the opposite of shifting the camera, so points need no Jacobian of their own.
"""

import numpy as np

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.camera import PERSPECTIVE, SPHERICAL, project
from urbanloc.vision.sfm.tracks import invert_symmetric

BEHIND_PX = 1000.0


@compiled
def residuals(
    rotations: Array,
    centers: Array,
    projections: Array,
    lenses: Array,
    noise_px: Array,
    points: Array,
    seen_in: Array,
    seen_point: Array,
    pixels: Array,
    with_jacobians: bool,
) -> tuple[Array, Array]:
    """Derivatives of the projection are finite differences, so that every camera model is written once."""
    errors = np.zeros((len(seen_in), 2))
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
            errors[k, 0] = BEHIND_PX
            continue
        u, v = project(projection, lens, x, y, z)
        across = u - pixels[k, 0]
        if projection == SPHERICAL:
            across -= 2 * np.pi * lens[0] * np.rint(across / (2 * np.pi * lens[0]))
        errors[k, 0], errors[k, 1] = across * gain, (v - pixels[k, 1]) * gain
        if not with_jacobians:
            continue
        for axis in range(3):
            moved = project(projection, lens, x - step * r[0, axis], y - step * r[1, axis], z - step * r[2, axis])
            jacobians[k, 0, axis], jacobians[k, 1, axis] = (moved[0] - u) * gain / step, (moved[1] - v) * gain / step
        for row in range(2):
            a, b, c = jacobians[k, row, 0], jacobians[k, row, 1], jacobians[k, row, 2]
            jacobians[k, row, 3], jacobians[k, row, 4], jacobians[k, row, 5] = (
                dy * c - dz * b,
                dz * a - dx * c,
                dx * b - dy * a,
            )
        jacobians[k, 0, 6], jacobians[k, 1, 6] = (u - lens[2]) * gain, (v - lens[3]) * gain
        for term in range(2):
            stated = lens[4 + term]
            lens[4 + term] += 1e-3
            bent = project(projection, lens, x, y, z)
            lens[4 + term] = stated
            jacobians[k, 0, 7 + term], jacobians[k, 1, 7 + term] = (
                (bent[0] - u) * gain * 1e3,
                (bent[1] - v) * gain * 1e3,
            )
    return errors, jacobians


@compiled
def eliminate_points(
    errors: Array,
    jacobians: Array,
    weights: Array,
    starts: Array,
    seen_in: Array,
    block_of: Array,
    block_count: int,
    damping: float,
) -> tuple[Array, Array, Array, Array]:
    """The Schur complement's upper blocks and its gradient; each point's step were the cameras to stay still; and
    for each observation, how its camera's step holds its point back. A point's observations are ordered by image.
    """
    blocks, gradient = np.zeros((block_count, 9, 9)), np.zeros((len(block_of), 9))
    point_steps, couplings = np.zeros((len(starts) - 1, 3)), np.zeros((len(seen_in), 3, 9))
    normal, inverse, pull, mixed = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3), np.zeros((3, 9))
    for p in range(len(point_steps)):
        normal.fill(0)
        pull.fill(0)
        for k in range(starts[p], starts[p + 1]):
            own = block_of[seen_in[k], seen_in[k]]
            for a in range(9):
                upper, lower = weights[k] * jacobians[k, 0, a], weights[k] * jacobians[k, 1, a]
                slope = upper * errors[k, 0] + lower * errors[k, 1]
                gradient[seen_in[k], a] += slope
                for b in range(9):
                    blocks[own, a, b] += upper * jacobians[k, 0, b] + lower * jacobians[k, 1, b]
                blocks[own, a, a] += damping * (upper * jacobians[k, 0, a] + lower * jacobians[k, 1, a])
                if a < 3:
                    pull[a] += slope
                    for b in range(3):
                        normal[a, b] += upper * jacobians[k, 0, b] + lower * jacobians[k, 1, b]
        firmness = (damping + 1e-9) * (normal[0, 0] + normal[1, 1] + normal[2, 2]) / 3 + 1e-12
        for a in range(3):
            normal[a, a] += firmness
        invert_symmetric(normal, inverse)
        for a in range(3):
            point_steps[p, a] = inverse[a, 0] * pull[0] + inverse[a, 1] * pull[1] + inverse[a, 2] * pull[2]
        for k in range(starts[p], starts[p + 1]):
            for a in range(3):
                for b in range(9):
                    mixed[a, b] = -weights[k] * (
                        jacobians[k, 0, a] * jacobians[k, 0, b] + jacobians[k, 1, a] * jacobians[k, 1, b]
                    )
                    gradient[seen_in[k], b] += mixed[a, b] * point_steps[p, a]
            for a in range(3):
                for b in range(9):
                    couplings[k, a, b] = (
                        inverse[a, 0] * mixed[0, b] + inverse[a, 1] * mixed[1, b] + inverse[a, 2] * mixed[2, b]
                    )
            for earlier in range(starts[p], k + 1):
                block = block_of[seen_in[earlier], seen_in[k]]
                for a in range(9):
                    x, y, z = couplings[earlier, 0, a], couplings[earlier, 1, a], couplings[earlier, 2, a]
                    for b in range(9):
                        blocks[block, a, b] -= x * mixed[0, b] + y * mixed[1, b] + z * mixed[2, b]
    return blocks, gradient, point_steps, couplings
