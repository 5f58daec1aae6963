"""Finds things among the rays that no drive's track holds. Where photos are far apart, those are most of the rays.

Two or three rays easily meet by chance, so it matters what else is known: how well the poses agree, and how large
each class is and how far off it is detected. All three are learned from the things themselves.
"""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.model import UNKNOWN
from urbanloc.vision.fusion.things import MAX_SPREAD_M, Things
from urbanloc.vision.fusion.tracks import MIN_EVIDENCE, find_tracks

_LESSONS, _TRADES = 2, 2
_FACTORS = (1.0, 0.7, 1.4, 0.5, 0.35)
_FACTOR_LOG_SIGMA = 0.3  # A few things do not overrule a stated accuracy.
_ENOUGH_OF_A_CLASS = 5
_LEAST_SIZE_SPREAD = 0.12


def add_loose(things: Things, rays: Array, free: Array, places: Array) -> tuple[Things, Array]:
    """With the things that the `free` rays meet at; and the rays, with what was learned."""
    rays = rays.copy()
    for _ in range(_LESSONS):
        found = Things.fitted(rays, *find_tracks(rays, free, places))
        for error in ("origin_m", "origin_z_m"):
            rays[error][free] *= _likeliest_factor(found, rays, error)
        _learn_classes(things.plus(rays, found.owner, found.states), rays, free)
    found = Things.fitted(rays, *find_tracks(rays, free, places))
    for _ in range(_TRADES):
        found = _traded(found, rays, free, places)
    return things.plus(rays, found.owner, found.states), rays


def _likeliest_factor(things: Things, rays: Array, error: str) -> float:
    """On one of the rays' errors. Neighbouring poses often agree far better than their stated accuracy."""

    def log_odds(factor: float) -> float:
        own = rays[things.members]
        own[error] *= factor
        evidence = Things.fitted(own, things.thing, things.states).evidence.clip(0).sum()
        return float(evidence - (np.log(factor) / _FACTOR_LOG_SIGMA) ** 2 / 2)

    return max(_FACTORS, key=log_odds)


def _learn_classes(things: Things, rays: Array, free: Array) -> None:
    """Tell the free rays what is usual for their classes."""
    kinds, own = rays["kind"].max() + 1, rays["kind"][free]
    sure = (things.sizes > 2) & (things.spread_m < MAX_SPREAD_M)
    is_common = np.bincount(things.kind[sure], minlength=kinds) >= _ENOUGH_OF_A_CLASS
    rays["reach"][free] = np.where(is_common, things.reaches(rays), UNKNOWN)[own]

    sure &= things.is_sized(rays)
    kind, log_sizes = things.kind[sure], things.states[sure, 3]
    count, usual = np.bincount(kind, minlength=kinds), groups.quantiles(kind, log_sizes, 0.5, kinds)
    spread = np.hypot(groups.quantiles(kind, np.abs(log_sizes - usual[kind]), 0.68, kinds), _LEAST_SIZE_SPREAD)
    error = spread * np.sqrt(1 + _ENOUGH_OF_A_CLASS / count.clip(1))
    rays["usual_log_size"][free] = np.nan_to_num(usual)[own]
    rays["usual_error"][free] = np.where(count >= _ENOUGH_OF_A_CLASS, error, UNKNOWN)[own]


def _traded(things: Things, rays: Array, free: Array, places: Array) -> Things:
    """The strongest proposal took every ray that fitted. A new one may buy a ray for what its owner would lose."""
    prices = np.zeros(len(rays))
    prices[things.members] = np.minimum(things.gains, (things.evidence - MIN_EVIDENCE)[things.thing]).clip(0)
    things = things.plus(rays, *find_tracks(rays, free, places, prices))
    return things.only((things.sizes > 1) & (things.evidence > MIN_EVIDENCE), rays)
