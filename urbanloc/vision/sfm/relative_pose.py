"""Refines the relative pose of two photos from several starts, since its cost has several minima.

A step sideways with a turn looks much like a step forward, if the step is short, the lens is narrow or the scene is
flat. Both then keep every match within RANSAC's tolerance, and only the size of the residuals tells them apart.
"""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array, compiled


class RelativePoseOptions(NamedTuple):
    max_iterations: int = 15  # Of Gauss-Newton, from each start.
    step_tolerance: float = 1e-3  # Radians. A start has converged once its direction moves less.
    max_matches: int = 200  # More would slow the search and hardly improve the pose.
    noise: float = 0.7  # The scale of the Cauchy loss, in pixels of the image in which the keypoints were found.
    parallax_weight: float = 0.25  # Of the Occam factor. At twice this, flat ground under a drone starts to lose.
    convergence_weight: float = 1.0  # Of the parallax that a turn would cancel. Cameras seldom pan to follow a wall.
    max_penalty: float = 0.8  # Of both together. A pose whose mean loss is greater by this is never preferred.


OPTIONS = RelativePoseOptions()
_DIAGONALS = np.array([(1, 1, 1), (1, -1, 1), (-1, 1, 1), (-1, -1, 1)]) / np.sqrt(3)
_DIRECTIONS = np.vstack([np.eye(3), _DIAGONALS])  # With their opposites, none is over 36 degrees from any direction.


def refine_relative_pose(
    first: Array, second: Array, rotation: Array, direction: Array, noise_rad: float
) -> tuple[Array, Array]:
    """Returns the rotation and direction, as in a `Pair`, with the least Cauchy loss on these matched (N, 3) rays.

    It starts from the given pose, and from the pure rotation that fits best with a step in each of seven directions.
    A false minimum cancels a large turn with a large step, and can absorb a rolling shutter's warp. So each pose also
    pays an Occam factor, the logarithm of the parallax that it needs, and more for what exceeds the optical flow.
    """
    stride = -(-len(first) // OPTIONS.max_matches)
    first, second = np.ascontiguousarray(first[::stride]), np.ascontiguousarray(second[::stride])
    left, _, right = np.linalg.svd(second.T @ first)
    turn = left * (1, 1, np.linalg.det(left @ right)) @ right
    starts = [(rotation, direction), *((turn, each) for each in _DIRECTIONS)]
    limits = OPTIONS.noise * noise_rad, OPTIONS.max_iterations, OPTIONS.step_tolerance
    minima = [_descend(first, second, np.ascontiguousarray(start), step.copy(), *limits) for start, step in starts]
    losses, parallaxes = np.transpose([minimum[2:] for minimum in minima])
    flow = np.linalg.norm(second - first, axis=1).mean()
    penalties = OPTIONS.parallax_weight * np.log(parallaxes + noise_rad)
    penalties += OPTIONS.convergence_weight * np.log(np.maximum(parallaxes, flow) + noise_rad)
    best = int(np.argmin(losses + np.minimum(penalties - penalties.min(), OPTIONS.max_penalty)))
    return minima[best][:2]


@compiled
def _descend(
    first: Array, second: Array, rotation: Array, direction: Array, noise: float, iterations: int, tolerance: float
) -> tuple[Array, Array, float, float]:
    """Minimizes the Sampson error by IRLS. Returns the pose, and the mean loss and parallax of a match.

    The loss also counts how far rays meet behind the cameras, which gives the direction its sign.
    """
    jacobian, costs, is_settled, total_parallax = np.zeros(6), np.zeros(2), False, 0.0
    for iteration in range(iterations + 1):
        is_last = is_settled or iteration == iterations
        normal, rhs, (x, y, z), r = np.zeros((6, 6)), np.zeros(6), direction, rotation
        for k in range(len(first)):
            u, v, w = first[k, 0], first[k, 1], first[k, 2]
            ax, ay = r[0, 0] * u + r[0, 1] * v + r[0, 2] * w, r[1, 0] * u + r[1, 1] * v + r[1, 2] * w
            az, bx, by, bz = r[2, 0] * u + r[2, 1] * v + r[2, 2] * w, second[k, 0], second[k, 1], second[k, 2]
            nx, ny, nz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
            along_a, along_b, cosine = ax * x + ay * y + az * z, bx * x + by * y + bz * z, ax * bx + ay * by + az * bz
            gain = 1 / np.sqrt(max(2 - along_a**2 - along_b**2, 1e-12))
            residual = (nx * x + ny * y + nz * z) * gain
            if is_last:
                parallax = (along_a - along_b) * gain
                total_parallax += np.sqrt(2 * abs(1 - cosine))
                costs[0] += np.log1p((residual**2 + min(parallax, 0) ** 2) / noise**2)
                costs[1] += np.log1p((residual**2 + max(parallax, 0) ** 2) / noise**2)
                continue
            pull_a, pull_b = residual * gain * along_a, residual * gain * along_b
            jacobian[0] = bx * along_a - x * cosine + pull_a * (ay * z - az * y)
            jacobian[1] = by * along_a - y * cosine + pull_a * (az * x - ax * z)
            jacobian[2] = bz * along_a - z * cosine + pull_a * (ax * y - ay * x)
            jacobian[3], jacobian[4] = nx + pull_a * ax + pull_b * bx, ny + pull_a * ay + pull_b * by
            jacobian[5] = nz + pull_a * az + pull_b * bz
            radial = jacobian[3] * x + jacobian[4] * y + jacobian[5] * z
            for i in range(3):
                jacobian[3 + i] -= radial * direction[i]
            weight = gain / (1 + (residual / noise) ** 2)
            for i in range(6):
                rhs[i] -= weight * jacobian[i] * residual
                for j in range(6):
                    normal[i, j] += weight * gain * jacobian[i] * jacobian[j]
        if is_last:
            break
        for i in range(6):
            normal[i, i] += noise**2
        step = np.linalg.solve(normal, rhs)
        cross = np.array([[0, -step[2], step[1]], [step[2], 0, -step[0]], [-step[1], step[0], 0]]) / 2
        cayley = np.eye(3) + 2 * (cross + cross @ cross) / (1 + step[:3] @ step[:3] / 4)
        rotation = cayley @ rotation
        direction = (direction + step[3:]) / np.linalg.norm(direction + step[3:])
        is_settled = np.abs(step).max() < tolerance
    sign = 1.0 if costs[0] <= costs[1] else -1.0
    return rotation, sign * direction, costs.min() / len(first), total_parallax / len(first)
