"""Finds hypotheses among the rays that no drive's track holds. Where photos are far apart, those are most rays.

Two or three rays easily meet by chance, so it matters what else is known: how well the poses agree, and how large
each class is and how far off it is detected. All three are learned from the hypotheses themselves.
"""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.model import UNKNOWN
from urbanloc.vision.fusion.options import APPEARANCE, ASSOCIATION, TRACKING
from urbanloc.vision.fusion.tracks import find_tracks


def associate_remaining(objects: Hypotheses, rays: Array, free: Array, places: Array) -> tuple[Hypotheses, Array]:
    """Add the hypotheses that the `free` rays meet at. Also return the rays, with learned sigmas and priors."""
    rays = rays.copy()
    for _ in range(ASSOCIATION.learning_rounds):
        found = Hypotheses.fit(rays, *find_tracks(rays, free, places))
        for sigma in ("origin_m", "origin_z_m"):
            rays[sigma][free] *= _estimate_sigma_factor(found, rays, sigma)
        _learn_class_priors(objects.extend(rays, found.assignment, found.states), rays, free)
    found = Hypotheses.fit(rays, *find_tracks(rays, free, places))
    for _ in range(ASSOCIATION.auction_rounds):
        found = _reassign_by_auction(found, rays, free, places)
    return objects.extend(rays, found.assignment, found.states), rays


def _estimate_sigma_factor(objects: Hypotheses, rays: Array, sigma: str) -> float:
    """Estimate the scale of one of the rays' sigmas. Neighbouring poses often agree far better than stated."""

    def log_odds(factor: float) -> float:
        own = rays[objects.members]
        own[sigma] *= factor
        evidence = Hypotheses.fit(own, objects.member_of, objects.states).evidence.clip(0).sum()
        return float(evidence - (np.log(factor) / ASSOCIATION.factor_log_sigma) ** 2 / 2)

    return max(ASSOCIATION.sigma_factors, key=log_odds)


def _learn_class_priors(objects: Hypotheses, rays: Array, free: Array) -> None:
    """Give the free rays their classes' median size and detection range, in place."""
    class_count, own = rays["class_id"].max() + 1, rays["class_id"][free]
    reliable = (objects.ray_counts > 2) & (objects.sigma_m < TRACKING.max_sigma_m)
    is_common = np.bincount(objects.class_id[reliable], minlength=class_count) >= ASSOCIATION.min_class_count
    reach = np.where(is_common, objects.detection_ranges(rays), UNKNOWN)[own]
    # What unsure boxes meet at is mostly clutter, whose size and range say nothing of the class.
    is_sure = ~(rays["score"][free] < APPEARANCE.sure_score)
    rays["max_range"][free] = np.where(is_sure, reach, APPEARANCE.unsure_range_m)

    reliable &= objects.has_size(rays)
    class_id, log_sizes = objects.class_id[reliable], objects.states[reliable, 3]
    count = np.bincount(class_id, minlength=class_count)
    median = groups.quantiles(class_id, log_sizes, 0.5, class_count)
    deviation = groups.quantiles(class_id, np.abs(log_sizes - median[class_id]), 0.68, class_count)
    spread = np.hypot(deviation, ASSOCIATION.min_size_sigma)
    sigma = spread * np.sqrt(1 + ASSOCIATION.min_class_count / count.clip(1))
    rays["prior_log_size"][free] = np.nan_to_num(median)[own]
    rays["prior_sigma"][free] = np.where(count >= ASSOCIATION.min_class_count, sigma, UNKNOWN)[own]
    rays["prior_sigma"][np.flatnonzero(free)[~is_sure]] = UNKNOWN


def _reassign_by_auction(objects: Hypotheses, rays: Array, free: Array, places: Array) -> Hypotheses:
    """Run a round of an auction, in which a new proposal may take a ray for what its hypothesis would lose."""
    prices = np.zeros(len(rays))
    surplus = (objects.evidence - TRACKING.min_evidence)[objects.member_of]
    prices[objects.members] = np.minimum(objects.log_ratios, surplus).clip(0)
    objects = objects.extend(rays, *find_tracks(rays, free, places, prices))
    return objects.select((objects.ray_counts > 1) & (objects.evidence > TRACKING.min_evidence), rays)
