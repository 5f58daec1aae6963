"""Joins the things that are one object, and gives stray rays to the objects that they fit."""

import numpy as np
from scipy import sparse

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drift import TRACK_ERROR_M, misfits
from urbanloc.vision.fusion.drives import APART_M
from urbanloc.vision.fusion.things import Things, gains_of

_GATE = 16.0
_OTHER_CLASS = 2.0
_RESOLUTION_M = np.array([0.3, 0.3, 0.2])
"""Two things this near, and never detected in one image, are one."""


def merge(things: Things, states: Array, slack: Array, rays: Array, faced: Array, across_classes: bool = False) -> tuple[Array, Array]:
    """Each thing's group, and each group's state. `slack` is each thing's drift, in plan and in height.

    Mutually nearest groups join, round after round. Two detections in one image are two objects.
    """
    covariances = things.covariances + (TRACK_ERROR_M**2 + slack[:, [0, 0, 1], None] ** 2) * np.eye(3)
    information = np.linalg.inv(covariances)
    origin = states[:1, :3].sum(axis=0)
    pulls = np.einsum("nij,nj->ni", information, states[:, :3] - origin)
    view, label, sizes = rays["view"][things.members], rays["label"][things.members], things.sizes
    group = np.arange(len(things))
    while True:
        count, of_ray = group.max(initial=-1) + 1, group[things.thing]
        covariance = np.linalg.inv(groups.sums(group, information, count))
        position = np.einsum("nij,nj->ni", covariance, groups.sums(group, pulls, count))
        log_size = groups.means(group, states[:, 3], sizes, count)
        kind = groups.modes(group, things.kind, count)
        places = np.column_stack([position, kind * (0 if across_classes else APART_M)])
        a, b = groups.near(places, places, 8.0, 12)
        a, b = a[a != b], b[a != b]
        spread = covariance[a] + covariance[b] + np.diag(_RESOLUTION_M**2)
        cost = misfits(position[a] - position[b], np.linalg.inv(spread)) + ((log_size[a] - log_size[b]) / 0.25) ** 2
        a, b, cost, spread = (column[cost < _GATE] for column in (a, b, cost, spread))

        seen, named = (_incidence(of_ray, column, count) for column in (view, label))
        size = np.bincount(of_ray, minlength=count)
        fewer = np.minimum(size[a], size[b])
        alike = named[a].multiply(named[b]).sum(axis=1) / (size[a] * size[b])
        cost += np.where(faced[kind[a]], 4.0, 1.0) * np.minimum(fewer, 4) * (1 - 2 * alike).clip(0)
        cost[kind[a] != kind[b]] += 2 * _OTHER_CLASS
        allowed = (cost < _GATE) & (seen[a].multiply(seen[b]).sum(axis=1) <= 0.15 * fewer)
        a, b, cost = a[allowed], b[allowed], (cost + np.log(np.linalg.det(spread)))[allowed]
        if not len(a):
            return group, np.column_stack([position + origin, log_size])
        pairs, first = np.unique(np.minimum(a, b) * count + np.maximum(a, b), return_index=True)
        ends = np.column_stack(np.divmod(pairs, count))
        mutual = groups.best(ends.ravel(), -np.repeat(cost[first], 2)).reshape(-1, 2).all(axis=1)
        target = np.arange(count)
        target[ends[mutual, 1]] = ends[mutual, 0]
        group = groups.renumbered(target)[group]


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
