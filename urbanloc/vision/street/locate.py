"""A street photo's pose, or the reason that it cannot be told."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.street.photo import Photo
from urbanloc.vision.street.recognition import Area, Shortlist
from urbanloc.vision.street.refine import SAME_POSE_M, Fix
from urbanloc.vision.street.search import Search
from urbanloc.vision.street.spread import is_confined

MIN_SUPPORT, MIN_DISTINCT = 25, 15
RIVAL_SHARE = 0.5
MAX_SIGMA_M = 1.5
"""Relative to the map."""
DEFAULT_ACCURACY_M = 15.0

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


def find(street_map: StreetMap, photo: Photo, prior: Prior, search: type[Search] = Search) -> Fix:
    """Near the prior, and if that fails anywhere, since a prior may be false."""
    if len(photo.pixels) < MIN_SUPPORT:
        raise Refusal("it is too dark, blurred or plain to have features")
    near = [Area(prior.xy, 3 * (prior.accuracy_m or DEFAULT_ACCURACY_M) + DEFAULT_ACCURACY_M)] if prior.xy else []
    reason = "it matches no place on the street map"
    for area in (*near, Area()):
        for shortlist in street_map.shortlists(area, photo.descriptors):
            found = search(photo, shortlist, area).fixes() if shortlist.tiles else []
            if not (fixes := [fix for fix in found if area.holds(fix.estimate.center)]):
                continue
            if weakness := _weakness(fixes):
                reason = weakness
            elif ambiguity := _ambiguity(fixes[0], fixes[1:]):
                raise Refusal(ambiguity)
            else:
                return fixes[0]
    raise Refusal(reason)


def _weakness(fixes: Sequence[Fix]) -> str | None:
    fix = fixes[0]
    if fix.support < MIN_SUPPORT or len(fix.distinct) < MIN_DISTINCT:
        return "it matches no place on the street map well enough"
    if is_confined(fixes):
        return "only a small part of it matches the street map"
    if (sigma := _sigma(fix)) > MAX_SIGMA_M:
        return f"what it shows fixes its position only to {sigma:.1f} m"
    return None


def _ambiguity(best: Fix, others: Sequence[Fix]) -> str | None:
    for other in others:
        apart = other.distance_to(best)
        # Two drives that share no points may have mapped one facade twice, each with its own error.
        is_linked = other.tile is best.tile and np.intersect1d(other.references, best.references).size
        slack = 2 * _sigma(other) + (0.0 if is_linked else 2 * _map_sigma(best))
        if other.support >= RIVAL_SHARE * best.support and apart > SAME_POSE_M + slack:
            return f"it matches two places that are {apart:.0f} m apart"
    return None


def relative_covariance(fix: Fix) -> Array:
    return _CORRELATED**2 * fix.covariance


def pose_of(fix: Fix) -> Pose:
    """Its covariance includes the map's own error, of which half is in height, as that of GPS is."""
    sigma, estimate = _map_sigma(fix), fix.estimate
    covariance = relative_covariance(fix) + np.diag([0, 0, 0, 0.25, 0.25, 0.5]) * sigma**2
    turns = np.diag([_MAP_TILT_RAD, _MAP_TILT_RAD, sigma / _MAP_BASELINE_M]) ** 2
    covariance[:3, :3] += estimate.rotation @ turns @ estimate.rotation.T
    ids, counts = np.unique(fix.points.buildings[fix.points.buildings > 0], return_counts=True)
    buildings = ids[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= 3)]]
    camera = estimate.camera if len(estimate.departures) else None
    matched = fix.points.xyz, fix.points.buildings
    return Pose(estimate.rotation, estimate.center, covariance, camera, tuple(buildings.tolist()), matched)


def _sigma(fix: Fix) -> float:
    return math.sqrt(np.trace(relative_covariance(fix)[3:, 3:]))


def _map_sigma(fix: Fix) -> float:
    return float(np.median(fix.tile.landmarks.sigmas[fix.references]))
