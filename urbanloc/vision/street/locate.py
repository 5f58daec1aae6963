"""A street photo's pose, or the reason that it cannot be told."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.street.photo import Photo
from urbanloc.vision.street.recognition import Area, Shortlist
from urbanloc.vision.street.refine import SAME_POSE_M, Registration
from urbanloc.vision.street.search import Search
from urbanloc.vision.street.spread import is_confined

MIN_SUPPORT, MIN_DISTINCT = 25, 15
RIVAL_SHARE = 0.5
MAX_SIGMA_M = 1.5
"""Relative to the map."""
SEARCH_MARGIN_M = 15.0  # The map has an error of its own.

_CORRELATED = 3.0
"""Neighbouring points share their errors, so sigmas are this many times those of independent ones."""
_MAP_TILT_RAD = math.radians(0.5)
_MAP_BASELINE_M = 150.0
"""About how long a stretch of fixes gives the map its heading."""


class StreetMap(Protocol):
    def shortlists(self, area: Area, descriptors: Array) -> Iterator[Shortlist]:
        """Where in the area to seek a photo that has these local features, in the order to try."""


def locate(street_map: StreetMap, photo: Photo, prior: Prior) -> Pose:
    return pose_of(find(street_map, photo, prior))


def find(street_map: StreetMap, photo: Photo, prior: Prior, search: type[Search] = Search) -> Registration:
    """Near the prior, and if that fails anywhere, since a prior may be false."""
    if len(photo.pixels) < MIN_SUPPORT:
        raise Refusal("it is too dark, blurred or plain to have features")
    near = [Area(prior.xy, 3 * prior.search_sigma_m + SEARCH_MARGIN_M)] if prior.xy else []
    reason = "it matches no place on the street map"
    for area in (*near, Area()):
        for shortlist in street_map.shortlists(area, photo.descriptors):
            found = search(photo, shortlist, area).results() if shortlist.tiles else []
            if not (results := [result for result in found if area.holds(result.estimate.center)]):
                continue
            if weakness := _weakness(results):
                reason = weakness
            elif ambiguity := _ambiguity(results[0], results[1:]):
                raise Refusal(ambiguity)
            else:
                return results[0]
    raise Refusal(reason)


def _weakness(results: Sequence[Registration]) -> str | None:
    result = results[0]
    if result.support < MIN_SUPPORT or len(result.distinct) < MIN_DISTINCT:
        return "it matches no place on the street map well enough"
    if is_confined(results):
        return "only a small part of it matches the street map"
    if (sigma := _sigma(result)) > MAX_SIGMA_M:
        return f"what it shows fixes its position only to {sigma:.1f} m"
    return None


def _ambiguity(best: Registration, others: Sequence[Registration]) -> str | None:
    for other in others:
        apart = other.distance_to(best)
        # Two drives that share no points may have mapped one facade twice, each with its own error.
        is_linked = other.tile is best.tile and np.intersect1d(other.references, best.references).size
        slack = 2 * _sigma(other) + (0.0 if is_linked else 2 * _map_sigma(best))
        if other.support >= RIVAL_SHARE * best.support and apart > SAME_POSE_M + slack:
            return f"it matches two places that are {apart:.0f} m apart"
    return None


def relative_covariance(result: Registration) -> Array:
    return _CORRELATED**2 * result.covariance


def pose_of(result: Registration) -> Pose:
    """Its covariance includes the map's own error, of which half is in height, as that of GPS is."""
    sigma, estimate = _map_sigma(result), result.estimate
    covariance = relative_covariance(result) + np.diag([0, 0, 0, 0.25, 0.25, 0.5]) * sigma**2
    covariance[:3, :3] += np.diag([_MAP_TILT_RAD, _MAP_TILT_RAD, sigma / _MAP_BASELINE_M]) ** 2
    ids, counts = np.unique(result.points.buildings[result.points.buildings > 0], return_counts=True)
    buildings = ids[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= 3)]]
    camera = estimate.camera if estimate.lens.sigmas else None
    matched = result.points.xyz, result.points.buildings
    return Pose(estimate.rotation, estimate.center, covariance, camera, tuple(buildings.tolist()), matched)


def _sigma(result: Registration) -> float:
    return math.sqrt(np.trace(relative_covariance(result)[3:, 3:]))


def _map_sigma(result: Registration) -> float:
    return float(np.median(result.tile.landmarks.sigmas[result.references]))
