"""Terms that tie a camera to something whose place on the map is known: a control point, or a wall.

A mark says that a control point lies on a ray of its photo. A piece of a reconstructed wall is carried by the nearest
camera that saw it, and must lie in the plane of the mapped wall. Each term thus depends on one pose only.
"""

import numpy as np

from urbanloc.vision.arrays import Array

LANDMARK = np.dtype(
    [
        ("image", "i8"),  # An index among the images of the priors.
        ("point", "i8"),  # The id of a control point, or for a wall its origin, which is negative.
        ("arm", "f8", 3),  # From the camera to the landmark, in metres in the camera's frame.
        ("target", "f8", 3),  # Where the landmark belongs. A control point's height may be NaN.
        ("normal", "f8", 3),  # A wall's.
        ("sigma_m", "f8"),  # A mapped wall's, whose pieces share its weight.
        ("sigma_rad", "f8"),  # A mark's.
        ("weight", "f8"),  # One over a variance in metres, or 0 if it is not used.
    ]
)
FOOTPRINTS, SURFACE_MODEL, ORTHOPHOTO = -1, -2, -3
WALL_OUTLIER_SIGMAS = 2.0  # The scale of the Cauchy loss, so that a house that is drawn a metre off hardly pulls.


def linearize_landmarks(
    landmarks: Array, rotations: Array, centers: Array, scales: Array | None = None
) -> tuple[float, Array, Array]:
    """Returns the cost, and (I, 7) gradients and (I, 7, 7) Gauss-Newton Hessians by each camera's translation, its
    rotation vector, and the logarithm of `scales`, by which its surroundings have grown since the arms were measured.
    """
    gradient, hessian = np.zeros((len(centers), 7)), np.zeros((len(centers), 7, 7))
    if not len(landmarks := landmarks[landmarks["weight"] > 0]):
        return 0.0, gradient, hessian
    image, is_wall = landmarks["image"], landmarks["point"] < 0
    arms = world_arms(landmarks, rotations) * (1 if scales is None else scales[image, None])
    rays = arms / np.linalg.norm(arms, axis=1, keepdims=True)
    level = np.cross(rays, (0, 0, 1))
    level /= np.linalg.norm(level, axis=1, keepdims=True).clip(1e-12)
    has_height = np.isfinite(landmarks["target"][:, 2]) & ~is_wall
    axes = np.stack([np.where(is_wall[:, None], landmarks["normal"], level), np.cross(rays, level)], axis=1)
    axes[:, 1] *= has_height[:, None]
    residuals = np.einsum("nij,nj->ni", axes, np.nan_to_num(centers[image] + arms - landmarks["target"]))
    squares = (residuals**2).sum(axis=1) * landmarks["weight"]
    # Marks were tested beforehand, and may start far from their points, so their loss is quadratic.
    ratios = is_wall * squares / WALL_OUTLIER_SIGMAS**2
    cost = np.where(is_wall, WALL_OUTLIER_SIGMAS**2 * np.log1p(ratios), squares).sum() / 2
    weights = landmarks["weight"] / (1 + ratios)
    jacobians = np.concatenate([axes, np.cross(arms[:, None], axes), axes @ arms[:, :, None]], axis=2)
    np.add.at(gradient, image, np.einsum("n,nij,ni->nj", weights, jacobians, residuals))
    np.add.at(hessian, image, np.einsum("n,nij,nik->njk", weights, jacobians, jacobians))
    return float(cost), gradient, hessian


def world_arms(landmarks: Array, rotations: Array) -> Array:
    return np.asarray(np.einsum("nji,nj->ni", rotations[landmarks["image"]], landmarks["arm"]))
