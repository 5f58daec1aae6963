"""Lines of sight from photos to the places where a register says that something stands."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.coverage import SIGHT_M


@dataclass(frozen=True)
class SightlineOptions:
    mount_m: float = 1.8  # A camera's height above the road, between a hand's and a car roof's.
    min_size_px: float = 20.0  # Detectors seldom find what is smaller, as the root of its area.
    min_range_m: float = 2.0  # Nearer than this, a register's error changes the direction entirely.
    frame_margin_m: float = 1.0  # The frame must hold this much on either side of the place.
    obstacle_drop_m: float = 1.1  # A 3D point that is farther below the cameras may be the road.
    obstacle_gap_m: float = 1.5  # What is nearer to the place than this may be the asset, or its wall.
    beam_m: float = 0.6  # Two nearer points within this of the line, at the range of the place, block it.
    cone_rad: float = 0.14  # So do most of the nearest few within this angle, since plain walls have few points.
    cone_points: int = 5
    detection_m: float = 1.5  # A detection points at a place if its ray passes this near.
    surface_margin_m: float = 0.7  # A DSM blocks a line that it exceeds by this much, which kerbs and noise do not.
    max_slope: float = 0.15  # Where a DSM rises faster than a street does, it is a roof or a hedge.


SIGHTLINES = SightlineOptions()

_TYPICAL = {  # Metres: the side of a square of its area, then the usual, least and greatest height of a box's centre.
    "traffic_sign": (0.55, 2.5, 0.5, 7.0),
    "traffic_light": (0.55, 3.5, 1.5, 7.5),
    "street_light": (0.7, 5.5, 1.5, 12.0),
    "advertisement": (1.5, 2.0, 0.5, 10.0),
    "pole": (0.9, 2.5, 0.3, 7.0),
    "bench": (1.0, 0.45, 0.0, 1.0),
    "trash_can": (0.65, 0.6, 0.0, 1.5),
    "manhole": (0.65, 0.0, 0.0, 0.0),
    "catch_basin": (0.45, 0.0, 0.0, 0.0),
}
_OTHER = (0.45, 0.5, 0.0, 3.0)


def typical_height_m(name: str) -> float:
    """Return the usual height above the ground of the centre of an asset of this class."""
    return _TYPICAL.get(name, _OTHER)[1]


class View(NamedTuple):
    camera: Camera
    rotation: Array  # `cam_from_world`.
    center: Array  # (3,) metres. The height is NaN unless SfM gave it, and the street is then taken as level.
    classes: Collection[str]  # What it was searched for.
    points: Array  # (P, 3), the 3D points that it observes.
    detections: Array  # (D, 2), the centres in pixels of its boxes that show no object.
    detection_classes: Array


SIGHTLINE = np.dtype(
    [
        ("entry", "i8"),
        ("view", "i8"),
        ("height_m", "f8"),  # Of its end, above the ground.
        ("is_large", "?"),  # The asset would be in the frame, and large enough to detect.
        ("is_blocked", "?"),
        ("has_detection", "?"),
    ]
)


def trace_sightlines(views: Sequence[View], places: Array, classes: Array) -> Array:
    """Return a `SIGHTLINE` for each place (N, 2) and each view in range of it that was searched for its class."""
    size, height, lowest, highest = np.array([_TYPICAL.get(name, _OTHER) for name in classes]).T
    centers = np.array([view.center for view in views])
    posed = centers[~np.isnan(centers[:, 2])]
    # The height that a camera has beside each place, from which that of the ground there follows.
    level = np.append(posed[:, 2], np.nan)[KDTree(posed[:, :2]).query(places)[1]]
    parts = [np.zeros(0, SIGHTLINE)]
    for number, nearby in enumerate(KDTree(places).query_ball_point(centers[:, :2], SIGHT_M)):
        view = views[number]
        if not len(entry := np.array([each for each in nearby if classes[each] in view.classes], int)):
            continue
        rise = np.nan_to_num(level[entry] - view.center[2])
        toward = np.column_stack([places[entry] - view.center[:2], rise - SIGHTLINES.mount_m + height[entry]])
        lines = np.zeros(len(entry), SIGHTLINE)
        lines["entry"], lines["view"], lines["height_m"] = entry, number, height[entry]
        lines["is_large"] = large = _is_large(view, toward, size[entry], highest[entry] == 0)
        if len(view.points) and large.any():
            lines["is_blocked"][large] = _is_blocked(view.points - view.center, toward[large], rise[large])
        if len(view.detections):
            ground = rise - SIGHTLINES.mount_m
            points_at = _points_at(view, toward, ground + lowest[entry], ground + highest[entry])
            lines["has_detection"] = (points_at & (classes[entry, None] == view.detection_classes)).any(axis=1)
        parts.append(lines)
    return np.concatenate(parts)


def _is_large(view: View, toward: Array, size: Array, is_flat: Array) -> Array:
    distance = np.linalg.norm(toward, axis=1).clip(1e-3)
    aside = SIGHTLINES.frame_margin_m * toward[:, [1, 0, 2]] * (1, -1, 0) / distance[:, None]
    in_frame = view.camera.sees(view.camera.pixels(np.vstack([toward - aside, toward + aside]) @ view.rotation.T))
    foreshortening = np.where(is_flat, np.sqrt(np.abs(toward[:, 2]) / distance), 1)
    is_large = view.camera.focal * size * foreshortening / distance >= SIGHTLINES.min_size_px
    return np.asarray(in_frame.reshape(2, -1).all(axis=0) & is_large & (distance >= SIGHTLINES.min_range_m))


def _is_blocked(points: Array, toward: Array, rise: Array) -> Array:
    """`points` (P, 3) and `toward` (N, 3) start at the camera, and the street climbs by `rise` along each line."""
    depth, distance = np.linalg.norm(points, axis=1).clip(1e-3), np.linalg.norm(toward, axis=1)[:, None]
    angle = np.arccos((toward @ points.T / (depth * distance)).clip(-1, 1))
    is_nearer = depth < distance - SIGHTLINES.obstacle_gap_m
    is_road = points[:, 2] < rise[:, None] * depth / distance - SIGHTLINES.obstacle_drop_m
    angle[is_nearer & is_road] = np.inf
    in_beam = (is_nearer & (angle * distance < SIGHTLINES.beam_m)).sum(axis=1)
    rank = min(SIGHTLINES.cone_points, len(points)) - 1
    in_cone = angle <= np.minimum(np.partition(angle, rank, axis=1)[:, rank, None], SIGHTLINES.cone_rad)
    return np.asarray((in_beam >= 2) | (2 * (in_cone & is_nearer).sum(axis=1) > in_cone.sum(axis=1)))


def _points_at(view: View, toward: Array, lowest: Array, highest: Array) -> Array:
    """Return (N, D) whether each detection's ray passes near the vertical segment over each place."""
    rays = view.camera.rays(view.detections) @ view.rotation
    rays /= np.linalg.norm(rays[:, :2], axis=1, keepdims=True).clip(1e-6)
    along, across = toward[:, :2] @ rays[:, :2].T, toward[:, :2] @ (rays[:, [1, 0]] * (1, -1)).T
    height = along * rays[:, 2]
    # An error along the ray moves it up or down too, and the camera's own height is a guess.
    slack = SIGHTLINES.detection_m * np.abs(rays[:, 2]) + 0.5
    is_level = (height > lowest[:, None] - slack) & (height < highest[:, None] + slack)
    return np.asarray((along > 0) & (np.abs(across) < SIGHTLINES.detection_m) & is_level)


def is_blocked_by_surface(surface: Array, bare: Array, length_m: Array, height_m: Array) -> Array:
    """Test lines against a DSM. `surface` (N, S) samples it evenly along each, from the camera to the place.

    `bare` (N, 2) is the ground at both ends, and `height_m` that of the line's end above it. NaN blocks nothing.
    """
    start = bare[:, 0] + SIGHTLINES.mount_m
    end = np.fmin(bare[:, 1], bare[:, 0] + SIGHTLINES.max_slope * length_m) + height_m
    share = np.linspace(0, 1, surface.shape[1])
    is_between = np.minimum(share, 1 - share) * length_m[:, None] > SIGHTLINES.obstacle_gap_m
    line = start[:, None] + share * (end - start)[:, None]
    return np.asarray((is_between & (surface > line + SIGHTLINES.surface_margin_m)).any(axis=1))
