"""Tests the sensors' pitch and roll against the photos, and supplies them where cameras are not held upright.

Gravity is estimated locally, so it must start within about 45 degrees. The start is chosen among three hypotheses: the
sensors are right, the cameras are upright, or they look down on the ground from the air.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.gravity import edge_normals, estimate_gravity
from urbanloc.vision.sfm.view_graph import Keypoints, View


class AttitudeOptions(NamedTuple):
    max_error_deg: float = 60.0  # A wrong convention or a placeholder is off by 90, and a hillside by less than 45.
    max_upright_deg: float = 45.0  # A camera that tilts further is not held upright.
    nadir_deg: float = 15.0  # Ground that tilts less in the camera's frame is more likely a slope under a nadir camera.
    sigma_deg: float = 5.0  # Of a tilt that was taken from the ground, which is seldom level.
    max_slope: float = 0.25  # Of the cameras' path. No street is steeper.
    max_relief: float = 0.15  # The median distance of points from the ground's plane, over the flying height.
    min_flight_m: float = 10.0  # A drone that is closer to a plane may be inspecting a wall.
    max_wall_m: float = 40.0  # No wall is surveyed from further away.
    edge_deg: float = 2.0  # An edge within this of the vertical supports it.
    min_edge_share: float = 0.3  # So many of an upright street photo's steep edges are vertical.
    lowest_share: float = 0.02  # Of the points. Fewer than this are false ones under the ground.


OPTIONS = AttitudeOptions()
_UPRIGHT, _NADIR = np.array([0, -1.0, 0]), np.array([0, 0, -1.0])  # Up, in the camera's frame.


def check_attitudes(model: Reconstruction, views: Sequence[View], keypoints: Sequence[Keypoints]) -> list[View]:
    """Returns the views, with the tilts that the photos contradict dropped or replaced. The model has any frame."""
    is_sensed = np.isfinite([view.tilt_accuracy_deg for view in views])
    stated = np.array([_UPRIGHT if view.rotation is None else view.rotation[:, 2] for view in views])
    sensed = np.einsum("nji,nj->ni", model.rotations, stated)[is_sensed]
    medoid = sensed[np.arccos((sensed @ sensed.T).clip(-1, 1)).sum(axis=1).argmin()] if len(sensed) else None
    up, is_from_ground = _choose_up(_Scene(model, views, keypoints), medoid)
    measured = model.rotations @ up
    is_kept = is_sensed & _within(np.sum(measured * stated, axis=1), OPTIONS.max_error_deg)
    is_upright = _within(measured @ _UPRIGHT, OPTIONS.max_upright_deg) & (not is_from_ground)
    if is_from_ground:  # A drone's gimbal does not roll.
        measured[[view.is_airborne for view in views], 0] = 0
        measured /= np.linalg.norm(measured, axis=1, keepdims=True)
    if _within(np.median(measured @ _NADIR), OPTIONS.nadir_deg):
        measured[_within(measured @ _NADIR, 2 * OPTIONS.nadir_deg)] = _NADIR
    checked = list(views)
    for i in np.flatnonzero(~is_kept & (is_sensed | ~is_upright)).tolist():
        tilt, sigma = (_UPRIGHT, np.inf) if is_upright[i] else (measured[i], OPTIONS.sigma_deg)
        checked[i] = _with_tilt(views[i], tilt, sigma)
    return checked


class _Scene:
    """What a reconstruction says of a candidate for up. Lengths are metres, by the spread of the fixes."""

    def __init__(self, model: Reconstruction, views: Sequence[View], keypoints: Sequence[Keypoints]) -> None:
        self.model, self.views, self.keypoints = model, views, keypoints
        fixes = np.array([view.position for view in views])
        self.fixes = np.nan_to_num(fixes - fixes.mean(axis=0))
        self.path = model.centers - model.centers.mean(axis=0)
        self.scale = np.linalg.norm(self.fixes) / np.linalg.norm(self.path)
        self.offsets = self.scale * (model.points[model.seen_point] - model.centers[model.seen_in])

    def slope(self, up: Array) -> float:
        """Returns how far the path is from level, or from the fixes' heights if that is less, over its extent."""
        heights = self.scale * self.path @ up
        return float(min(heights.std(), (heights - self.fixes[:, 2]).std()) / (self.fixes.std() * np.sqrt(3) + 1e-9))

    def clearance_m(self, up: Array) -> float:
        """Returns how far the lowest points lie under the cameras. In a street, nothing is nearer than the road."""
        return float(abs(np.quantile(self.offsets @ up, OPTIONS.lowest_share)))

    def vertical_share(self, up: Array) -> float:
        rotations = self.model.rotations
        sines = [edge_normals(self.model, i, found) @ rotations[i] @ up for i, found in enumerate(self.keypoints)]
        is_vertical = np.abs(np.concatenate(sines)) < np.radians(OPTIONS.edge_deg)
        return float(is_vertical.sum() / max(1, len(is_vertical)))

    def plane(self) -> tuple[Array, float]:
        """Fits a plane to the points by trimmed least squares. Returns its normal, toward the cameras, and their
        distance from it, which is 0 unless the points are flat and the cameras move along them.
        """
        points = self.model.points - np.median(self.model.points, axis=0)
        distances = np.linalg.norm(points, axis=1)
        is_near = inliers = distances <= np.quantile(distances, 0.9)
        for _ in range(5):
            middle, normal = points[inliers].mean(axis=0), np.linalg.eigh(np.cov(points[inliers].T))[1][:, 0]
            distances = np.abs((points - middle) @ normal)
            inliers = is_near & (distances <= 2.5 * np.median(distances))
        height = -np.median(self.offsets @ normal)
        is_flat = self.scale * np.median(distances) < OPTIONS.max_relief * abs(height)
        return normal * (np.sign(height) or 1), abs(height) * (is_flat and self.slope(normal) < OPTIONS.max_slope)


def _choose_up(scene: _Scene, sensed: Array | None) -> tuple[Array, bool]:
    """Returns a coarse up in the model's frame, and whether it is the normal of the ground under an aircraft."""
    unsensed = [replace(view, rotation=None, tilt_accuracy_deg=np.inf) for view in scene.views]
    upright = estimate_gravity(scene.model, unsensed, scene.keypoints)[0]
    is_upright = _within(np.median(scene.model.rotations @ upright @ _UPRIGHT), OPTIONS.max_upright_deg)
    is_upright &= scene.slope(upright) < OPTIONS.max_slope
    normal, height_m = scene.plane()
    is_drone = np.mean([view.is_airborne for view in scene.views]) > 0.5
    is_aerial = bool(height_m and (not is_upright or (is_drone and height_m > OPTIONS.min_flight_m)))
    seen = normal if is_aerial else upright
    if sensed is None:
        return seen, is_aerial
    if _within(sensed @ seen, OPTIONS.max_error_deg):
        return sensed, is_aerial
    if scene.slope(sensed) > max(OPTIONS.max_slope, 2 * scene.slope(seen)):
        return seen, is_aerial
    # The path leaves a turn about itself free, so the rest is for the scene to tell.
    if is_aerial:
        return (seen, True) if height_m > OPTIONS.max_wall_m else (sensed, False)
    if is_drone or not is_upright or (height_m > OPTIONS.max_wall_m / 2 and abs(sensed @ normal) > abs(seen @ normal)):
        return sensed, False
    has_verticals = scene.vertical_share(seen) > max(OPTIONS.min_edge_share, 0.9 * scene.vertical_share(sensed))
    margin = 1 if has_verticals else np.inf if height_m else 2
    return (seen if margin * scene.clearance_m(seen) < scene.clearance_m(sensed) else sensed), False


def _within(cosines: Array, degrees: float) -> Array:
    return np.asarray(cosines > np.cos(np.radians(degrees)))


def _with_tilt(view: View, up: Array, sigma_deg: float) -> View:
    """Turns the view's attitude by the least that gives it this up in the camera's frame, which keeps its heading."""
    rotation = np.eye(3) if view.rotation is None else view.rotation
    turn = Rotation.align_vectors(up, rotation[:, 2])[0].as_matrix()
    return replace(view, rotation=turn @ rotation, tilt_accuracy_deg=sigma_deg)
