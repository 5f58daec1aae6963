"""Which way is up. GPS leaves the roll about a straight street free; the vertical edges of a town do not."""

from collections.abc import Sequence

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm.priors import shares
from urbanloc.vision.sfm.view import Keypoints, View

HELD_ROLL_DEG = 5.0
HELD_PITCH_DEG = 25.0
SLOPE_DEG = 6.0
EDGE_DEG = 2.0
EDGES_WORTH = 10
"""A photo's edges share its lens errors, and count as at most this many."""


def find_up(scene: Scene, views: Sequence[View], keypoints: Sequence[Keypoints]) -> tuple[Array, Array]:
    """Up in the scene's frame, and each camera's `Priors.tilt_forms`."""
    forms = np.array([_sensed_form(view) for view in views]) * shares(views)[:, None, None]
    sensed = np.einsum("nji,njk,nkl->il", scene.rotations, forms, scene.rotations)
    spread = np.cov(scene.centers.T)
    sensed += spread / np.trace(spread) / np.radians(SLOPE_DEG) ** 2

    normals = [_edge_normals(scene, image, found) for image, found in enumerate(keypoints)]
    owner = np.repeat(np.arange(len(views)), [len(each) for each in normals])
    in_camera = np.vstack(normals)
    in_world = np.einsum("nji,nj->ni", scene.rotations[owner], in_camera)
    up = np.linalg.eigh(sensed)[1][:, 0]
    for tolerance in np.radians(np.geomspace(8, 1.5, 12)):
        weights = 1 / (1 + (in_world @ up / tolerance) ** 2) ** 2
        weights *= np.minimum(1, EDGES_WORTH / np.bincount(owner, weights, len(views)).clip(1))[owner]
        weights /= np.radians(EDGE_DEG) ** 2 * np.sqrt(len(views))  # Neighbouring photos see the same edges.
        up = np.linalg.eigh(sensed + (in_world.T * weights) @ in_world)[1][:, 0]
    np.add.at(forms, owner, weights[:, None, None] * in_camera[:, :, None] * in_camera[:, None, :])

    expected = np.array([_sensed_up(view) for view in views])
    return up * (np.sign(np.sum(scene.rotations @ up * expected)) or 1), forms


def _sensed_up(view: View) -> Array:
    # A camera of unknown attitude is upright, and more likely to look down than up.
    return np.array([0, -1, -0.3]) if view.rotation is None else view.rotation[:, 2]


def _sensed_form(view: View) -> Array:
    if np.isfinite(view.tilt_accuracy_deg):
        up = _sensed_up(view)
        return np.asarray((np.eye(3) - np.outer(up, up)) / np.radians(view.tilt_accuracy_deg) ** 2)
    return np.diag([np.radians(HELD_ROLL_DEG) ** -2, 0, np.radians(HELD_PITCH_DEG) ** -2])


def _edge_normals(scene: Scene, image: int, keypoints: Keypoints) -> Array:
    """Of the planes through the camera and each edge. A vertical edge's is horizontal."""
    ends = scene.camera(image).rays(keypoints.edges).reshape(-1, 2, 3)
    normals = np.cross(ends[:, 0], ends[:, 1])
    return np.asarray(normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12))
