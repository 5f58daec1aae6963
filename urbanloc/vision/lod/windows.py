"""Which poses to search, given a prior."""

import math

import numpy as np

from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR, Prior, Refusal
from urbanloc.vision.lod.search import Window
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.render import Renderer

MAX_ACCURACY_M = 200.0
MAX_REACH_M = 400.0
SIGMAS = 2.5
LEAST_M, LEAST_DEG = 15.0, 5.0
DOUBTED_M, DOUBTED_DEG = 100.0, 20.0
FIRST_HEIGHT_RATIO, DOUBTED_HEIGHT_RATIO = 1.3, 2.0
MIN_HEIGHT_M = 12.0
UNKNOWN_HEIGHTS_M = 40.0, 400.0
"""Like all heights here, over the roofs."""
_SURVEY_PX, _SURVEY_ALT = 128, 10_000.0


def reach_of(prior: Prior) -> float:
    """How far from the prior's position the camera is first sought."""
    accuracy = prior.search_sigma_m
    if prior.xy is None:
        raise Refusal("it has no position to search around; give one in cameras.csv or with --near")
    if accuracy > MAX_ACCURACY_M:
        raise Refusal(f"its position is known to {accuracy:.0f} m, and the search needs {MAX_ACCURACY_M:.0f} m or less")
    return float(np.clip(SIGMAS * accuracy, LEAST_M, MAX_REACH_M))


def windows(renderer: Renderer, prior: Prior) -> tuple[Window, Window]:
    """The window that the prior states, and a wider one in case it is false. No attitude means straight down."""
    reach = reach_of(prior)
    stated = SENSORS.gimbal_heading_deg if prior.accuracy_deg is None else prior.accuracy_deg
    turn = math.pi if prior.rotation is None else math.radians(np.clip(SIGMAS * stated, LEAST_DEG, 180))
    roofs = _roofs(renderer, prior, reach)
    if prior.z is None or (height := prior.z - roofs) < MIN_HEIGHT_M:
        first = doubted = UNKNOWN_HEIGHTS_M
    else:
        first = max(height - reach, height / FIRST_HEIGHT_RATIO), min(height + reach, height * FIRST_HEIGHT_RATIO)
        doubted = height / DOUBTED_HEIGHT_RATIO, height * DOUBTED_HEIGHT_RATIO
    rotation = NADIR if prior.rotation is None else prior.rotation
    window = Window(np.array(prior.xy), reach, roofs, first, rotation, turn)
    wider = max(reach, DOUBTED_M), max(turn, math.radians(DOUBTED_DEG))
    return window, window._replace(reach_m=wider[0], heights=doubted, turn=wider[1])


def _roofs(renderer: Renderer, prior: Prior, reach: float) -> float:
    """Their median height, in the smallest of a few squares around the prior that has any."""
    lens = [_SURVEY_PX * 8, _SURVEY_PX / 2, _SURVEY_PX / 2]
    camera = Camera.from_colmap("SIMPLE_PINHOLE", lens, _SURVEY_PX, _SURVEY_PX)
    view = renderer.render(camera, NADIR, np.append(np.array(prior.xy), _SURVEY_ALT), ("depth", "silhouette")).to_host()
    rows, columns = np.nonzero(view.silhouette[0])
    points = camera.rays(np.column_stack([columns, rows]) + 0.5) * view.depth[0][rows, columns, None]
    for side in (reach + 100, reach + 300, np.inf):
        if (near := abs(points[:, :2]).max(axis=1) < side).any():
            return _SURVEY_ALT - float(np.median(points[near, 2]))
    raise Refusal("the model has no buildings near its position")
