"""Lines of sight from photos to the places where a register says that something stands."""

from collections.abc import Callable, Collection, Sequence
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
    view, entry = _pairs_in_range(views, centers, places, classes)
    rise = np.nan_to_num(level[entry] - centers[view, 2])
    ground = rise - SIGHTLINES.mount_m
    toward = np.column_stack([places[entry] - centers[view, :2], ground + height[entry]])
    lines = np.zeros(len(entry), SIGHTLINE)
    lines["entry"], lines["view"], lines["height_m"] = entry, view, height[entry]
    lines["is_large"] = _is_large(views, view, toward, size[entry], highest[entry] == 0)
    large = np.flatnonzero(lines["is_large"])
    for each, own in zip(views, np.split(large, np.searchsorted(view[large], range(1, len(views)))), strict=True):
        if len(each.points) and len(own):
            lines["is_blocked"][own] = _is_blocked(each.points - each.center, toward[own], rise[own])
    line, rays = _detection_rays(views, view, classes[entry])
    points_at = _points_at(rays, toward[line], (ground + lowest[entry])[line], (ground + highest[entry])[line])
    lines["has_detection"][line[points_at]] = True
    return lines


def _pairs_in_range(views: Sequence[View], centers: Array, places: Array, classes: Array) -> tuple[Array, Array]:
    """Return the view and the place of each line, in the order of the views."""
    near = KDTree(centers[:, :2]).sparse_distance_matrix(KDTree(places), SIGHT_M, output_type="ndarray")
    near = near[np.lexsort((near["j"], near["i"]))]
    names, kind = np.unique(classes, return_inverse=True)
    is_searched = np.array([[name in view.classes for name in names.tolist()] for view in views])
    near = near[is_searched[near["i"], kind[near["j"]]]]
    return near["i"], near["j"]


def _by_camera(views: Sequence[View], view: Array, out: Array, function: Callable[[Camera, Array], Array]) -> Array:
    """Fill `out` by calling `function` once for each distinct camera, with a mask of the rows whose `view` has it."""
    numbers: dict[Camera, int] = {}
    number = np.array([numbers.setdefault(each.camera, len(numbers)) for each in views])[view]
    for camera, index in numbers.items():
        if (own := number == index).any():
            out[own] = function(camera, own)
    return out


def _is_large(views: Sequence[View], view: Array, toward: Array, size: Array, is_flat: Array) -> Array:
    distance = np.linalg.norm(toward, axis=1).clip(1e-3)
    aside = SIGHTLINES.frame_margin_m * toward[:, [1, 0, 2]] * (1, -1, 0) / distance[:, None]
    rotations = np.array([each.rotation for each in views])[view]
    edges = np.stack([toward - aside, toward + aside], axis=1) @ rotations.transpose(0, 2, 1)
    apparent_size = size * np.where(is_flat, np.sqrt(np.abs(toward[:, 2]) / distance), 1) / distance

    def is_large(camera: Camera, own: Array) -> Array:
        in_frame = camera.sees(camera.pixels(edges[own])).reshape(-1, 2).all(axis=1)
        return np.asarray(in_frame & (camera.focal * apparent_size[own] >= SIGHTLINES.min_size_px))

    return np.asarray(
        _by_camera(views, view, np.zeros(len(view), bool), is_large) & (distance >= SIGHTLINES.min_range_m)
    )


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


def _detection_rays(views: Sequence[View], view: Array, classes: Array) -> tuple[Array, Array]:
    """Pair each line with the detections of its view and class. Return each pair's line, and its ray in the world."""
    counts = np.array([len(each.detections) for each in views])
    if not counts.any():
        return np.zeros(0, int), np.zeros((0, 3))
    owner, showing = np.repeat(np.arange(len(views)), counts), [each for each in views if len(each.detections)]
    pixels = np.concatenate([each.detections for each in showing])
    rays = _by_camera(views, owner, np.zeros((len(owner), 3)), lambda camera, own: camera.rays(pixels[own]))
    rays = np.einsum("ni,nij->nj", rays, np.array([each.rotation for each in views])[owner])
    line, rank = np.nonzero(np.arange(counts.max()) < counts[view, None])
    detection = (np.cumsum(counts) - counts)[view[line]] + rank
    kinds = np.unique(np.concatenate([classes, *(each.detection_classes for each in showing)]), return_inverse=True)[1]
    is_alike = kinds[len(classes) + detection] == kinds[line]
    return line[is_alike], rays[detection[is_alike]]


def _points_at(rays: Array, toward: Array, lowest: Array, highest: Array) -> Array:
    """Return whether each of the (N, 3) rays passes near the vertical segment over its place."""
    east, north, up = (rays / np.linalg.norm(rays[:, :2], axis=1, keepdims=True).clip(1e-6)).T
    along, across = toward[:, 0] * east + toward[:, 1] * north, toward[:, 0] * north - toward[:, 1] * east
    # An error along the ray moves it up or down too, and the camera's own height is a guess.
    slack = SIGHTLINES.detection_m * np.abs(up) + 0.5
    is_level = (along * up > lowest - slack) & (along * up < highest + slack)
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
