"""The inner loops of bundle adjustment.

A camera has nine unknowns: a shift and a turn in the world's frame, the focal length's logarithm, k1 and k2.
Moving a point is the opposite of shifting the camera, so points need no Jacobian of their own.
"""

import numpy as np

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.sfm.tracks import invert_symmetric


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
