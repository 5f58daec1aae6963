"""Turns a pose prior into the bounds of the coarse search."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR, Prior, Refusal
from urbanloc.vision.lod.options import BOUNDS
from urbanloc.vision.lod.search import SearchBounds
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.render import Renderer

_SURVEY_PX, _SURVEY_ALT = 128, 10_000.0


def search_radius(prior: Prior) -> float:
    """Return the radius in metres that is searched first, or refuse a prior that is too vague."""
    accuracy = prior.search_sigma_m
    if prior.xy is None:
        raise Refusal("it has no position to search around; give one in cameras.csv or with --near")
    if accuracy > BOUNDS.max_accuracy_m:
        raise Refusal(
            f"its position is known to {accuracy:.0f} m, and the search needs {BOUNDS.max_accuracy_m:.0f} m or less"
        )
    return float(np.clip(BOUNDS.sigmas * accuracy, BOUNDS.min_radius_m, BOUNDS.max_radius_m))


def make_search_bounds(renderer: Renderer, prior: Prior) -> tuple[SearchBounds, SearchBounds]:
    """Return the bounds that the prior states, and wider ones in case it is false. No attitude means straight down."""
    radius = search_radius(prior)
    stated = SENSORS.gimbal_heading_deg if prior.accuracy_deg is None else prior.accuracy_deg
    turn_deg = np.clip(BOUNDS.sigmas * stated, BOUNDS.min_heading_deg, 180)
    turn = math.pi if prior.rotation is None and prior.heading_deg is None else math.radians(turn_deg)
    roofs = _median_roof_height(renderer, prior, radius)
    if prior.z is None or (height := prior.z - roofs) < BOUNDS.min_height_m:
        first = wide = BOUNDS.default_heights_m
    else:
        first = max(height - radius, height / BOUNDS.height_ratio), min(height + radius, height * BOUNDS.height_ratio)
        wide = height / BOUNDS.wide_height_ratio, height * BOUNDS.wide_height_ratio
    down = NADIR @ Rotation.from_euler("z", prior.heading_deg or 0, degrees=True).as_matrix()
    rotation = down if prior.rotation is None else prior.rotation
    bounds = SearchBounds(np.array(prior.xy), radius, roofs, first, rotation, turn)
    wider = max(radius, BOUNDS.wide_radius_m), max(turn, math.radians(BOUNDS.wide_heading_deg))
    return bounds, bounds._replace(radius_m=wider[0], heights=wide, turn=wider[1])


def _median_roof_height(renderer: Renderer, prior: Prior, radius: float) -> float:
    """Return the median height of the roofs, in the smallest of a few squares around the prior that has any."""
    lens = [_SURVEY_PX * 8, _SURVEY_PX / 2, _SURVEY_PX / 2]
    camera = Camera.from_colmap("SIMPLE_PINHOLE", lens, _SURVEY_PX, _SURVEY_PX)
    view = renderer.render(camera, NADIR, np.append(np.array(prior.xy), _SURVEY_ALT), ("depth", "silhouette")).to_host()
    rows, columns = np.nonzero(view.silhouette[0])
    points = camera.rays(np.column_stack([columns, rows]) + 0.5) * view.depth[0][rows, columns, None]
    for side in (radius + 100, radius + 300, np.inf):
        if (near := abs(points[:, :2]).max(axis=1) < side).any():
            return _SURVEY_ALT - float(np.median(points[near, 2]))
    raise Refusal("the model has no buildings near its position")
