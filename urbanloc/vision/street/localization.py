"""A street photo's pose, or the reason that it cannot be told."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision import threads
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.street import search
from urbanloc.vision.street.features import XFEAT_FEATURES
from urbanloc.vision.street.photo import Photo
from urbanloc.vision.street.refinement import Registration
from urbanloc.vision.street.retrieval import Area, Shortlist, retrieve
from urbanloc.vision.street.verification import PLACE, WHOLE_VIEW, gather_evidence


@dataclass(frozen=True)
class LocalizationOptions:
    min_keypoints: int = 25
    min_probability: float = 0.5
    """Of a pose that is given. No real poster or other place that the scores were fitted on reached it."""
    part_inliers: int = 40
    """With so many distinct inliers, a refusal says that a part matched. Photos of other places seldom have them."""
    sure_probability: float = 0.85
    """A step of the search ends at a pose that is so surely of the right place."""
    sure_sigma_m: float = 0.2
    """A pose from XFeat alone that is less precise than this is refined with SfM's features."""
    rival_share: float = 0.5
    """A photo is ambiguous if what only another pose explains is this share of what only the best one does."""
    max_sigma_m: float = 1.5
    """Relative to the map. A few such sigmas reach the other side of a street."""
    max_spread: float = 2.0
    """Rival poses are merged if they spread by less than so many sigmas of the map, which can then be at fault."""
    prior_margin_m: float = 15.0
    """Added to three sigmas of a prior, since the map has an error of its own."""
    map_tilt_deg: float = 0.5
    """One sigma of the map's tilt about each level axis."""
    map_baseline_m: float = 150.0
    """About how long a stretch of fixes gives the map its heading."""
    min_building_inliers: int = 3
    """Of a building that is reported."""


OPTIONS = LocalizationOptions()


class StreetMap(Protocol):
    def shortlist(self, photo: Photo, area: Area | None) -> Shortlist:
        """The tiles near the prior, and those anywhere that may show the photo, since a prior may be false."""


class Hypothesis(NamedTuple):
    registration: Registration
    is_place: float
    is_whole_view: float
    """The probabilities that its matches are not chance, and that they are not those of a poster."""

    @classmethod
    def of(cls, registration: Registration) -> Self:
        evidence = gather_evidence(registration)
        return cls(registration, PLACE.probability(evidence), WHOLE_VIEW.probability(evidence))

    @property
    def probability(self) -> float:
        return self.is_place * self.is_whole_view


def localize(street_map: StreetMap, photo: Photo, prior: Prior) -> Pose:
    return pose_of(accept(find_hypotheses(street_map, photo, prior)))


def find_hypotheses(street_map: StreetMap, photo: Photo, prior: Prior) -> list[Hypothesis]:
    """Returns the poses that were found, the likeliest place first, with any that its keypoints give elsewhere.

    XFeat's nearest neighbours place most photos. SfM's features are added for those that they leave in doubt, and
    LighterGlue matches those that still have no pose.
    """
    if len(photo.pixels) < OPTIONS.min_keypoints:
        raise Refusal("it is too dark, blurred or plain to have features")
    area = Area(prior.xy, 3 * prior.search_sigma_m + OPTIONS.prior_margin_m) if prior.xy else None
    # Only the networks gain from threads. They slow down the search, whose arrays are small.
    with threads.spread():
        shortlist = street_map.shortlist(photo, area)
        retrieval = retrieve(photo.layout, photo.patches, shortlist, area)
        found = _until_sure(search.poses_by_neighbours(photo, retrieval))
    is_sure = _is_placed(found) and _is_acceptable(found) and found[0].registration.sigma_m < OPTIONS.sure_sigma_m
    if XFEAT_FEATURES in photo.features and not is_sure:
        with threads.spread():
            photo = photo.with_sfm_features()
            if shortlist.is_partial:
                retrieval = retrieve(photo.layout, photo.patches, street_map.shortlist(photo, area), area)
            again = (search.refine_again(photo, each.registration, retrieval.tiles) for each in found[:1])
            found = _until_sure(chain(*again, search.poses_by_neighbours(photo, retrieval)))
        if not _is_placed(found) and not _is_acceptable(found):
            found = _best_first([*found, *_until_sure(search.poses_by_lighterglue(photo, retrieval))])
    if _is_acceptable(found):
        with threads.spread():
            found += map(Hypothesis.of, search.rivals(found[0].registration, retrieval))
    return _best_first(found)


def accept(hypotheses: Sequence[Hypothesis], min_probability: float = OPTIONS.min_probability) -> Registration:
    """Returns the first of the hypotheses, or raises a `Refusal`."""
    if not hypotheses:
        raise Refusal("it matches no place on the street map")
    first, *others = hypotheses
    best = first.registration
    if first.probability < min_probability:
        if first.is_whole_view > 0.5 or best.is_distinct.sum() < OPTIONS.part_inliers:
            raise Refusal("it matches no place on the street map well enough")
        raise Refusal("only a small part of it matches the street map")
    if best.sigma_m > OPTIONS.max_sigma_m:
        raise Refusal(f"what it shows fixes its position only to {best.sigma_m:.1f} m")
    rivals = [each.registration for each in others if each.is_place > OPTIONS.min_probability]
    return _merge(best, [each for each in rivals if _is_rival(each, best)])


def _is_rival(other: Registration, best: Registration) -> bool:
    apart = np.linalg.norm(other.estimate.center - best.estimate.center)
    is_apart = apart > search.OPTIONS.same_place_m + 2 * math.hypot(best.sigma_m, other.sigma_m)
    return bool(is_apart) and other.unexplained_by(best) >= OPTIONS.rival_share * best.unexplained_by(other)


def _merge(best: Registration, rivals: Sequence[Registration]) -> Registration:
    """Returns the mean of rival poses, with a covariance that covers them all, or raises a `Refusal`.

    Where SfM has misplaced a few references, or two drives share no points, the map has one facade twice.
    """
    if not rivals:
        return best
    at, poses = best.estimate, [each.estimate for each in (best, *rivals)]
    turns = Rotation.from_matrix([each.rotation.T @ at.rotation for each in poses]).as_rotvec()
    offsets = np.column_stack([turns, [each.center - at.center for each in poses]])
    if (apart := np.linalg.norm(offsets[:, 3:], axis=1).max()) / 2 > OPTIONS.max_spread * best.map_sigma_m:
        raise Refusal(f"it matches two places that are {apart:.0f} m apart")
    mean = offsets.mean(axis=0)
    merged = replace(at, rotation=rotate_cameras(at.rotation, mean[:3]), center=at.center + mean[3:])
    return replace(best, estimate=merged, covariance=best.covariance + np.cov(offsets.T, bias=True))


def pose_of(registration: Registration) -> Pose:
    """Its covariance includes the map's own error, of which half is in height, as that of GPS is."""
    sigma, estimate, points = registration.map_sigma_m, registration.estimate, registration.points
    tilt = math.radians(OPTIONS.map_tilt_deg)
    of_map = np.array([tilt, tilt, sigma / OPTIONS.map_baseline_m, sigma / 2, sigma / 2, sigma / 2**0.5])
    ids, counts = np.unique(points.buildings[points.buildings > 0], return_counts=True)
    buildings = ids[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= OPTIONS.min_building_inliers)]]
    camera, matched = estimate.camera if estimate.lens.sigmas else None, (points.xyz, points.buildings)
    covariance = registration.covariance + np.diag(of_map**2)
    return Pose(estimate.rotation, estimate.center, covariance, camera, tuple(buildings.tolist()), matched)


def _until_sure(registrations: Iterable[Registration]) -> list[Hypothesis]:
    found: list[Hypothesis] = []
    for registration in registrations:
        if _is_placed(found := _best_first([*found, Hypothesis.of(registration)])):
            break
    return found


def _best_first(hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.is_place)


def _is_placed(hypotheses: Sequence[Hypothesis]) -> bool:
    return bool(hypotheses) and hypotheses[0].is_place >= OPTIONS.sure_probability


def _is_acceptable(hypotheses: Sequence[Hypothesis]) -> bool:
    return bool(hypotheses) and hypotheses[0].probability >= OPTIONS.min_probability
