"""The Schur complement of bundle adjustment.

A camera has nine unknowns: a translation and a rotation vector in the world's frame, the focal length's logarithm,
k1 and k2. Moving a point is the opposite of translating the camera, so points need no Jacobian of their own.
"""

import numpy as np

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.sfm.tracks import invert_symmetric_3x3


@compiled
def eliminate_points(
    residuals: Array, jacobians: Array, weights: Array, layout: tuple[Array, ...], block_count: int, damping: float
) -> tuple[Array, Array, Array, Array]:
    """Returns the Schur complement's upper blocks and its gradient, each point's step for fixed cameras, and each
    observation's (3, 9) block for back-substitution. A point's observations must be ordered by image.
    """
    starts, seen_in, block_of = layout
    blocks, gradient = np.zeros((block_count, 9, 9)), np.zeros((len(block_of), 9))
    point_steps, couplings = np.zeros((len(starts) - 1, 3)), np.zeros((len(seen_in), 3, 9))
    normal, inverse, rhs, mixed = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3), np.zeros((3, 9))
    for p in range(len(point_steps)):
        normal.fill(0)
        rhs.fill(0)
        for k in range(starts[p], starts[p + 1]):
            own = block_of[seen_in[k], seen_in[k]]
            for a in range(9):
                upper, lower = weights[k] * jacobians[k, 0, a], weights[k] * jacobians[k, 1, a]
                term = upper * residuals[k, 0] + lower * residuals[k, 1]
                gradient[seen_in[k], a] += term
                for b in range(9):
                    blocks[own, a, b] += upper * jacobians[k, 0, b] + lower * jacobians[k, 1, b]
                blocks[own, a, a] += damping * (upper * jacobians[k, 0, a] + lower * jacobians[k, 1, a])
                if a < 3:
                    rhs[a] += term
                    for b in range(3):
                        normal[a, b] += upper * jacobians[k, 0, b] + lower * jacobians[k, 1, b]
        regularizer = (damping + 1e-9) * (normal[0, 0] + normal[1, 1] + normal[2, 2]) / 3 + 1e-12
        for a in range(3):
            normal[a, a] += regularizer
        invert_symmetric_3x3(normal, inverse)
        for a in range(3):
            point_steps[p, a] = inverse[a, 0] * rhs[0] + inverse[a, 1] * rhs[1] + inverse[a, 2] * rhs[2]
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
