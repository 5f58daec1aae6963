"""Joins the things that are one object, and gives stray rays to the objects that they fit."""

import numpy as np
from scipy import sparse

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drift import TRACK_ERROR_M, misfits
from urbanloc.vision.fusion.drives import APART_M
from urbanloc.vision.fusion.things import Things, gains_of

_GATE = 16.0
_OTHER_CLASS = 4.0
_RESOLUTION_M = np.array([0.3, 0.3, 0.2])
"""Two things this near, and never detected in one image, are one."""


def merge(
    things: Things, states: Array, slack: Array, rays: Array, faced: Array, across_classes: bool = False
) -> tuple[Array, Array]:
    """Each thing's group, and each group's state. `slack` is each thing's drift, in plan and in height.

    Mutually nearest groups join, round after round.
    """
    covariances = things.covariances + (TRACK_ERROR_M**2 + slack[:, [0, 0, 1], None] ** 2) * np.eye(3)
    information = np.linalg.inv(covariances)
    origin = states[:1, :3].sum(axis=0)
    pulls = np.einsum("nij,nj->ni", information, states[:, :3] - origin)
    group, own = np.arange(len(things)), rays[things.members]
    while True:
        count = group.max(initial=-1) + 1
        covariance = np.linalg.inv(groups.sums(group, information, count))
        position = np.einsum("nij,nj->ni", covariance, groups.sums(group, pulls, count))
        log_size = groups.means(group, states[:, 3], things.sizes, count)
        kind = groups.modes(group[things.thing], own["kind"], count)
        places = np.column_stack([position, kind * (0 if across_classes else APART_M)])
        a, b = groups.near(places, places, 8.0, 12)
        a, b = np.divmod(np.unique((np.minimum(a, b) * count + np.maximum(a, b))[a != b]), count)
        spread = covariance[a] + covariance[b] + np.diag(_RESOLUTION_M**2)
        cost = misfits(position[a] - position[b], np.linalg.inv(spread)) + ((log_size[a] - log_size[b]) / 0.25) ** 2
        a, b, cost, spread = (column[cost < _GATE] for column in (a, b, cost, spread))
        cost += _objections(a, b, own, group[things.thing], kind, faced)
        a, b, cost = (column[cost < _GATE] for column in (a, b, cost + np.log(np.linalg.det(spread))))
        if not len(a):
            return group, np.column_stack([position + origin, log_size])
        mutual = groups.best(np.column_stack([a, b]).ravel(), -np.repeat(cost, 2)).reshape(-1, 2).all(axis=1)
        target = np.arange(count)
        target[b[mutual]] = a[mutual]
        group = groups.renumbered(target)[group]


def _objections(a: Array, b: Array, rays: Array, group: Array, kind: Array, faced: Array) -> Array:
    """What speaks against joining groups, other than distance. Two detections in one image are two objects."""
    count, named = len(kind), rays["label"] > 0
    seen, labels = _incidence(group, rays["view"], count), _incidence(group[named], rays["label"][named], count)
    sightings, votes = seen.sum(axis=1), labels.sum(axis=1)
    together = seen[a].multiply(seen[b]).sum(axis=1) > 0.15 * np.minimum(sightings[a], sightings[b])
    alike = labels[a].multiply(labels[b]).sum(axis=1) / (votes[a] * votes[b]).clip(1)
    unlike = np.minimum(votes[a], votes[b]).clip(0, 4) * (1 - 2 * alike).clip(0)
    backs = groups.sums(group, rays["ahead"] * rays["side"][:, None], count)
    back_to_back = (backs[a] * backs[b]).sum(axis=1) < 0
    cost = np.where(kind[a] == kind[b], unlike * (1 + faced[kind[a]] * (1 + 2 * back_to_back)), _OTHER_CLASS)
    return np.where(together, np.inf, cost)


def _incidence(rows: Array, columns: Array, count: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (count, columns.max(initial=0) + 1))


def adopt(things: Things, takers: Array, rays: Array, free: Array) -> Array:
    """New owners: each free ray goes to the taker that it fits best, of those with no ray in its view yet."""
    takers, candidates = np.flatnonzero(takers), np.flatnonzero(free)
    ahead = rays["origin"][candidates, :2] + 25 * rays["ahead"][candidates, :2]
    ray, thing = groups.within(ahead, things.positions[takers, :2], 25)
    ray, thing = candidates[ray], takers[thing]
    gains = gains_of(rays, ray, things.states, things.label, thing)
    gains[rays["kind"][ray] != things.kind[thing]] -= _OTHER_CLASS
    ray, thing, gains = ray[gains > 0], thing[gains > 0], gains[gains > 0]
    owner, span = things.owner.copy(), rays["view"].max() + 1
    slot = thing * span + rays["view"][ray]
    kept = (owner >= 0) & ~free
    still_open = ~np.isin(slot, owner[kept] * span + rays["view"][kept])
    while still_open.any():
        ray, thing, gains, slot = (column[still_open] for column in (ray, thing, gains, slot))
        won = groups.best(ray, gains) & groups.best(slot, gains)
        owner[ray[won]] = thing[won]
        still_open = ~np.isin(ray, ray[won]) & ~np.isin(slot, slot[won])
    return owner


def without_misfits(things: Things, rays: Array) -> Array:
    """New owners, without the rays that do not fit, and with one ray at most from each view."""
    members = things.members
    slot = things.thing * (rays["view"].max() + 1) + rays["view"][members]
    owner = things.owner.copy()
    owner[members[~(groups.best(slot, things.gains) & (things.gains > -2))]] = -1
    return owner
