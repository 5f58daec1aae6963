"""Drift correction: a translation-only pose graph along the drives, constrained by the tracks that they share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import APART_M, Drives
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.model import MAX_RANGE_M
from urbanloc.vision.fusion.options import DRIFT


class Constraints(NamedTuple):
    """Each says by how much (N, 3) the correction at the `first` chainage should exceed that at the `second`."""

    first: Array
    second: Array
    offsets: Array
    information: Array


@dataclass(frozen=True)
class Tracks:
    """Hypotheses of single drives, each with its chainage and one of its views."""

    objects: Hypotheses
    chainage: Array
    view: Array

    def constraints(self, a: Array, b: Array) -> Constraints:
        offsets = self.objects.positions[b] - self.objects.positions[a]
        covariances = self.objects.covariances[a] + self.objects.covariances[b] + 2 * DRIFT.track_sigma_m**2 * np.eye(3)
        return Constraints(self.chainage[a], self.chainage[b], offsets, np.linalg.inv(covariances))


class Drift:
    """A correction that is linear between knots along each drive."""

    def __init__(self, views: Views, drives: Drives) -> None:
        self._views, self._drives = views, drives
        cells = np.unique(np.floor(drives.chainage / DRIFT.knot_spacing_m))
        self._knots = np.union1d(cells, cells + 1) * DRIFT.knot_spacing_m
        self._view = groups.knn_pairs(self._knots[:, None], drives.chainage[:, None], np.inf, 1)[1]
        self._shifts = np.zeros((len(self._knots), 3))
        self._prior, self._heights = self._prior_information(), self._height_constraints()
        self.solve(Constraints(*(column[:0] for column in self._heights)))

    def at(self, chainage: Array) -> Array:
        """Interpolate the correction (N, 3), in metres, at each chainage."""
        return np.asarray(self._basis(chainage) @ self._shifts)

    def solve(self, constraints: Constraints) -> None:
        """Fit the knots by iteratively reweighted sparse least squares, with a Cauchy loss."""
        first, second, offsets, information = map(np.concatenate, zip(constraints, self._heights, strict=True))
        jacobian = sparse.kron(self._basis(first) - self._basis(second), sparse.eye(3), "csr")
        weights, rows = np.ones(len(first)), np.arange(len(first) + 1)
        for _ in range(3 if len(first) else 0):
            blocks = sparse.bsr_array((information * weights[:, None, None], rows[:-1], rows)).tocsr()
            weighted = jacobian.T @ blocks
            factor = splu((weighted @ jacobian + self._prior).tocsc(), "MMD_AT_PLUS_A", 0)
            self._shifts = factor.solve(weighted @ offsets.ravel()).reshape(-1, 3)
            residuals = offsets - (jacobian @ self._shifts.ravel()).reshape(-1, 3)
            weights = 1 / (1 + squared_mahalanobis(residuals, information) / 6)

    def remaining_sigmas(self, constrained: Array) -> Array:
        """Return each view's remaining sigma (V, 2) against other drives, in plan and in height, in metres."""
        row, nearest = groups.knn_pairs(self._drives.chainage[:, None], constrained[:, None], 1000, 1)
        knots_away = np.full(len(self._drives.chainage), np.inf)
        knots_away[row] = np.abs(self._drives.chainage[row] - constrained[nearest]) / DRIFT.knot_spacing_m
        plan = self._views.drift_m * np.minimum(1, DRIFT.walk_fraction * np.sqrt(knots_away))
        height = np.minimum(DRIFT.mount_sigma_m, DRIFT.walk_z_m * np.sqrt(knots_away))
        return np.where(self._views.rigid[:, None], 0, np.column_stack([plan, height]))

    def _basis(self, chainage: Array) -> sparse.csr_array:
        before = np.searchsorted(self._knots, chainage, "right") - 1
        share = (chainage - self._knots[before]) / DRIFT.knot_spacing_m
        entries = np.column_stack([1 - share, share]).ravel(), np.column_stack([before, before + 1]).ravel()
        return sparse.csr_array((*entries, 2 * np.arange(len(chainage) + 1)), (len(chainage), len(self._knots)))

    def _prior_information(self) -> sparse.csr_array:
        """Build the information matrix of a random walk, held loosely to zero. Heights may be wrong by any amount."""
        drift, rigid = self._views.drift_m[self._view].clip(0.02), self._views.rigid[self._view]
        walk = drift * np.where(rigid, DRIFT.sfm_walk_fraction, DRIFT.walk_fraction)
        steps = np.column_stack([walk, walk, np.where(rigid, walk, DRIFT.walk_z_m)])[1:] ** -2
        steps[np.diff(self._knots) > APART_M / 2] = 0
        anchors = np.column_stack([3 * drift, 3 * drift, np.where(rigid, 3 * drift, 300)]) ** -2
        count = len(self._knots)
        change = sparse.kron(sparse.eye(count - 1, count, 1) - sparse.eye(count - 1, count), sparse.eye(3), "csr")
        return sparse.csr_array(change.T @ sparse.diags(steps.ravel()) @ change + sparse.diags(anchors.ravel()))

    def _height_constraints(self) -> Constraints:
        """Cameras that pass one place are at about one height, whatever their altitudes say."""
        drives, views = self._drives, np.unique(self._view)
        views = views[drives.is_keyframe[views]]
        a, b = (views[side] for side in groups.knn_pairs(drives.centers[views, :2], drives.centers[views, :2], 15, 5))
        keep = (drives.drive[a] != drives.drive[b]) & ~(self._views.rigid[a] & self._views.rigid[b])
        a, b = a[keep], b[keep]
        offsets = drives.centers[b] - drives.centers[a]
        variances = 4 * DRIFT.mount_sigma_m**2 + (0.1 * np.hypot(*offsets[:, :2].T)) ** 2
        variances += 4 * (self._views.jitter_m[a] ** 2 + self._views.jitter_m[b] ** 2)
        information = np.diag([0, 0, 1.0]) / variances[:, None, None]
        return Constraints(drives.chainage[a], drives.chainage[b], offsets, information)


def squared_mahalanobis(residuals: Array, information: Array) -> Array:
    """Return the squared Mahalanobis length of residuals (N, 3), given information matrices (N, 3, 3)."""
    return np.asarray(np.einsum("ni,nij,nj->n", residuals, information, residuals))


def match_tracks(tracks: Tracks, drift: Drift, views: Views, drives: Drives) -> tuple[Array, Array]:
    """Return index pairs of tracks that are one object, by voting among nearby pairs for a common offset."""
    objects = tracks.objects
    precise = np.flatnonzero((objects.sigma_m < 1.5) & (objects.evidence > 4))
    radius = min(15.0, 2 + 5 * float(views.drift_m[tracks.view].max(initial=0)))
    places = np.column_stack([objects.positions[precise, :2], objects.class_id[precise] * APART_M])
    a, b = (precise[side] for side in groups.knn_pairs(places, places, radius, 24))
    keep = tracks.chainage[b] - tracks.chainage[a] > MAX_RANGE_M
    a, b = a[keep], b[keep]
    constraints = tracks.constraints(a, b)
    offsets = constraints.offsets + drift.at(constraints.second) - drift.at(constraints.first)
    covariances = np.linalg.inv(constraints.information)

    both_rigid = views.rigid[tracks.view[a]] & views.rigid[tracks.view[b]]
    plan = views.drift_m[tracks.view[a]] ** 2 + views.drift_m[tracks.view[b]] ** 2
    allowed = np.column_stack([plan, plan, np.where(both_rigid, 2 * plan, DRIFT.mount_sigma_m**2)])
    unary = -squared_mahalanobis(offsets, np.linalg.inv(covariances + allowed[:, :, None] * np.eye(3))) / 2
    unary -= 2.0 * ((objects.label[a] != objects.label[b]) & (objects.label[a] * objects.label[b] > 0))
    unary -= (objects.states[a, 3] - objects.states[b, 3]) ** 2 / 0.18
    keep = unary > -10
    a, b, unary, both_rigid = a[keep], b[keep], unary[keep], both_rigid[keep]
    offsets, covariances = offsets[keep], covariances[keep]

    stretches = np.column_stack([tracks.chainage[a], tracks.chainage[b]])
    pair, other = groups.knn_pairs(stretches, stretches, DRIFT.vote_radius_m, 24)
    distinct = (a[pair] != a[other]) & (b[pair] != b[other])
    pair, other = pair[distinct], other[distinct]
    variances = np.diagonal(covariances, axis1=1, axis2=2) + 0.2**2
    disagreement = ((offsets[pair] - offsets[other]) ** 2 / (variances[pair] + variances[other])).sum(axis=1)
    score = unary + 3 * groups.sums(pair, np.exp(-disagreement / 2), len(a))

    count = drives.count
    chosen = groups.is_max(a * count + drives.drive[tracks.view[b]], score)
    chosen &= groups.is_max(b * count + drives.drive[tracks.view[a]], score)
    chosen &= score > np.where(both_rigid, 2, -3)
    return a[chosen], b[chosen]
