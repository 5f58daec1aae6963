"""Corrects each stretch of each drive by the things that it shares with other stretches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import APART_M, Drives
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.model import MAX_RANGE_M
from urbanloc.vision.fusion.things import Things

TRACK_ERROR_M = 0.15
"""What no shift of a stretch removes from its tracks: errors of heading and scale, and the side that was seen."""
_KNOT_M = 20.0
_WANDER, _RIGID_WANDER = 0.25, 0.05  # The change from one knot to the next, as a fraction of the drift.
_WANDER_Z_M = 0.25
_MOUNT_SPREAD_M = 0.8
_STRETCH_M = 56.0


class Ties(NamedTuple):
    """Pairs of places on drives, and by how much the first's correction should exceed the second's."""

    first: Array
    second: Array
    offsets: Array
    information: Array


@dataclass(frozen=True)
class Tracks:
    """Tracks with their places along the drives."""

    things: Things
    along: Array
    view: Array

    def ties(self, a: Array, b: Array) -> Ties:
        offsets = self.things.positions[b] - self.things.positions[a]
        covariances = self.things.covariances[a] + self.things.covariances[b] + 2 * TRACK_ERROR_M**2 * np.eye(3)
        return Ties(self.along[a], self.along[b], offsets, np.linalg.inv(covariances))


class Drift:
    """A correction that is linear between knots along each drive."""

    def __init__(self, views: Views, drives: Drives) -> None:
        self._views, self._drives = views, drives
        cells = np.unique(np.floor(drives.along / _KNOT_M))
        self._knots = np.union1d(cells, cells + 1) * _KNOT_M
        self._view = groups.near(self._knots[:, None], drives.along[:, None], np.inf, 1)[1]
        self._shifts = np.zeros((len(self._knots), 3))
        self._prior, self._levels = self._smoothness(), self._level_ties()
        self.solve(Ties(*(column[:0] for column in self._levels)))

    def at(self, along: Array) -> Array:
        return np.asarray(self._blend(along) @ self._shifts)

    def solve(self, ties: Ties) -> None:
        first, second, offsets, information = map(np.concatenate, zip(ties, self._levels, strict=True))
        design = sparse.kron(self._blend(first) - self._blend(second), sparse.eye(3), "csr")
        weights, rows = np.ones(len(first)), np.arange(len(first) + 1)
        for _ in range(3 if len(first) else 0):
            blocks = sparse.bsr_array((information * weights[:, None, None], rows[:-1], rows)).tocsr()
            weighted = design.T @ blocks
            factor = splu((weighted @ design + self._prior).tocsc(), "MMD_AT_PLUS_A", 0)
            self._shifts = factor.solve(weighted @ offsets.ravel()).reshape(-1, 3)
            weights = 1 / (1 + misfits(offsets - (design @ self._shifts.ravel()).reshape(-1, 3), information) / 6)

    def slack(self, tied: Array) -> Array:
        """For each view, how far it may still be from the other drives, in plan and in height."""
        row, tie = groups.near(self._drives.along[:, None], tied[:, None], 1000, 1)
        knots_away = np.full(len(self._drives.along), np.inf)
        knots_away[row] = np.abs(self._drives.along[row] - tied[tie]) / _KNOT_M
        plan = self._views.drift_m * np.minimum(1, _WANDER * np.sqrt(knots_away))
        height = np.minimum(_MOUNT_SPREAD_M, _WANDER_Z_M * np.sqrt(knots_away))
        return np.where(self._views.rigid[:, None], 0, np.column_stack([plan, height]))

    def _blend(self, along: Array) -> sparse.csr_array:
        before = np.searchsorted(self._knots, along, "right") - 1
        share = (along - self._knots[before]) / _KNOT_M
        entries = np.column_stack([1 - share, share]).ravel(), np.column_stack([before, before + 1]).ravel()
        return sparse.csr_array((*entries, 2 * np.arange(len(along) + 1)), (len(along), len(self._knots)))

    def _smoothness(self) -> sparse.csr_array:
        """A random walk, held loosely to no correction. Heights can be wrong by any amount."""
        drift, rigid = self._views.drift_m[self._view].clip(0.02), self._views.rigid[self._view]
        wander = drift * np.where(rigid, _RIGID_WANDER, _WANDER)
        steps = np.column_stack([wander, wander, np.where(rigid, wander, _WANDER_Z_M)])[1:] ** -2
        steps[np.diff(self._knots) > APART_M / 2] = 0
        holds = np.column_stack([3 * drift, 3 * drift, np.where(rigid, 3 * drift, 300)]) ** -2
        count = len(self._knots)
        change = sparse.kron(sparse.eye(count - 1, count, 1) - sparse.eye(count - 1, count), sparse.eye(3), "csr")
        return sparse.csr_array(change.T @ sparse.diags(steps.ravel()) @ change + sparse.diags(holds.ravel()))

    def _level_ties(self) -> Ties:
        """Cameras that pass one place are at about one height, whatever their altitudes say."""
        drives, views = self._drives, np.unique(self._view)
        views = views[drives.key[views]]
        a, b = (views[side] for side in groups.near(drives.centers[views, :2], drives.centers[views, :2], 15, 5))
        keep = (drives.drive[a] != drives.drive[b]) & ~(self._views.rigid[a] & self._views.rigid[b])
        a, b = a[keep], b[keep]
        offsets = drives.centers[b] - drives.centers[a]
        variances = 4 * _MOUNT_SPREAD_M**2 + (0.1 * np.hypot(*offsets[:, :2].T)) ** 2
        variances += 4 * (self._views.jitter_m[a] ** 2 + self._views.jitter_m[b] ** 2)
        return Ties(drives.along[a], drives.along[b], offsets, np.diag([0, 0, 1.0]) / variances[:, None, None])


def misfits(offsets: Array, information: Array) -> Array:
    return np.asarray(np.einsum("ni,nij,nj->n", offsets, information, offsets))


def match_stretches(tracks: Tracks, drift: Drift, views: Views, drives: Drives) -> tuple[Array, Array]:
    """Pairs of tracks that are one object, judged by how many other pairs of the two stretches have their offset."""
    things = tracks.things
    sharp = np.flatnonzero((things.spread_m < 1.5) & (things.evidence > 4))
    reach = min(15.0, 2 + 5 * float(views.drift_m[tracks.view].max(initial=0)))
    places = np.column_stack([things.positions[sharp, :2], things.kind[sharp] * APART_M])
    a, b = (sharp[side] for side in groups.near(places, places, reach, 24))
    keep = tracks.along[b] - tracks.along[a] > MAX_RANGE_M
    a, b = a[keep], b[keep]
    ties = tracks.ties(a, b)
    offsets = ties.offsets + drift.at(ties.second) - drift.at(ties.first)
    covariances = np.linalg.inv(ties.information)

    both_rigid = views.rigid[tracks.view[a]] & views.rigid[tracks.view[b]]
    plan = views.drift_m[tracks.view[a]] ** 2 + views.drift_m[tracks.view[b]] ** 2
    allowed = np.column_stack([plan, plan, np.where(both_rigid, 2 * plan, _MOUNT_SPREAD_M**2)])
    own = -misfits(offsets, np.linalg.inv(covariances + allowed[:, :, None] * np.eye(3))) / 2
    own -= 2.0 * ((things.label[a] != things.label[b]) & (things.label[a] * things.label[b] > 0))
    own -= (things.states[a, 3] - things.states[b, 3]) ** 2 / 0.18
    keep = own > -10
    a, b, own, both_rigid = a[keep], b[keep], own[keep], both_rigid[keep]
    offsets, covariances = offsets[keep], covariances[keep]

    stretches = np.column_stack([tracks.along[a], tracks.along[b]])
    pair, other = groups.near(stretches, stretches, _STRETCH_M, 24)
    distinct = (a[pair] != a[other]) & (b[pair] != b[other])
    pair, other = pair[distinct], other[distinct]
    variances = np.diagonal(covariances, axis1=1, axis2=2) + 0.2**2
    disagreement = ((offsets[pair] - offsets[other]) ** 2 / (variances[pair] + variances[other])).sum(axis=1)
    score = own + 3 * groups.sums(pair, np.exp(-disagreement / 2), len(a))

    count = drives.count
    chosen = groups.best(a * count + drives.drive[tracks.view[b]], score)
    chosen &= groups.best(b * count + drives.drive[tracks.view[a]], score)
    chosen &= score > np.where(both_rigid, 2, -3)
    return a[chosen], b[chosen]
