"""Estimates gravity from vertical edges, since GPS leaves the roll about a straight street free."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.priors import sequence_weights
from urbanloc.vision.sfm.view_graph import Keypoints, View


class GravityOptions(NamedTuple):
    roll_sigma_deg: float = 5.0  # Without an inclinometer, cameras are taken to be held about level.
    pitch_sigma_deg: float = 25.0  # They are often aimed up or down, however.
    slope_sigma_deg: float = 6.0  # Of the cameras' path, since few streets are steeper than 10%.
    edge_sigma_deg: float = 2.0  # Posts and walls lean, and lenses bend them.
    max_edges: int = 10  # A photo's edges share its lens errors, and count as at most this many.
    max_dip: float = np.sin(np.radians(60))  # A sine. The edges in a steeper view are streets and eaves, not posts.


OPTIONS = GravityOptions()


def estimate_gravity(
    model: Reconstruction, views: Sequence[View], keypoints: Sequence[Keypoints]
) -> tuple[Array, Array]:
    """Returns the unit up vector in the model's frame, by IRLS on the vertical vanishing point and the sensors, and the
    (I, 3, 3) `Priors.tilt_forms`.
    """
    forms = np.array([_sensed_form(view) for view in views]) * sequence_weights(views)[:, None, None]
    sensed = np.einsum("nji,njk,nkl->il", model.rotations, forms, model.rotations)
    spread = np.cov(model.centers.T)
    sensed += spread / np.trace(spread) / np.radians(OPTIONS.slope_sigma_deg) ** 2

    normals = [edge_normals(model, image, found) for image, found in enumerate(keypoints)]
    normals = [
        each if -_sensed_up(view)[2] < OPTIONS.max_dip else each[:0] for each, view in zip(normals, views, strict=True)
    ]
    owner = np.repeat(np.arange(len(views)), [len(each) for each in normals])
    in_camera = np.vstack(normals)
    in_world = np.einsum("nji,nj->ni", model.rotations[owner], in_camera)
    up = np.linalg.eigh(sensed)[1][:, 0]
    for tolerance in np.radians(np.geomspace(8, 1.5, 12)):
        weights = 1 / (1 + (in_world @ up / tolerance) ** 2) ** 2
        weights *= np.minimum(1, OPTIONS.max_edges / np.bincount(owner, weights, len(views)).clip(1))[owner]
        weights /= np.radians(OPTIONS.edge_sigma_deg) ** 2 * np.sqrt(len(views))  # Neighbours see the same edges.
        up = np.linalg.eigh(sensed + (in_world.T * weights) @ in_world)[1][:, 0]
    np.add.at(forms, owner, weights[:, None, None] * in_camera[:, :, None] * in_camera[:, None, :])

    expected = np.array([_sensed_up(view) for view in views])
    return up * (np.sign(np.sum(model.rotations @ up * expected)) or 1), forms


def _sensed_up(view: View) -> Array:
    # A camera of unknown attitude is upright, and more likely to look down than up.
    return np.array([0, -1, -0.3]) if view.rotation is None else view.rotation[:, 2]


def _sensed_form(view: View) -> Array:
    if np.isfinite(view.tilt_accuracy_deg):
        up = _sensed_up(view)
        return np.asarray((np.eye(3) - np.outer(up, up)) / np.radians(view.tilt_accuracy_deg) ** 2)
    return np.diag([np.radians(OPTIONS.roll_sigma_deg) ** -2, 0, np.radians(OPTIONS.pitch_sigma_deg) ** -2])


def edge_normals(model: Reconstruction, image: int, keypoints: Keypoints) -> Array:
    """Returns the normals of the planes through the camera and each edge. A vertical edge's is horizontal."""
    ends = model.camera(image).rays(keypoints.edges).reshape(-1, 2, 3)
    normals = np.cross(ends[:, 0], ends[:, 1])
    return np.asarray(normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12))
