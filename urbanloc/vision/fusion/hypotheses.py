"""Object hypotheses: groups of rays, each with its triangulated state. One is a drive's track, or a whole object."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups, model


@dataclass(frozen=True)
class Hypotheses:
    assignment: Array  # Each ray's hypothesis (R,), or -1.
    states: Array  # The centre in metres and the logarithm of the size (H, 4).
    covariances: Array  # The centres' covariances (H, 3, 3), if the rays' errors were independent.
    class_id: Array
    label: Array
    penalty: Array  # The log ratio that a fit would win from clutter too: the Occam factor.
    log_ratios: Array  # The log-likelihood ratio of each ray in `members`.

    @classmethod
    def fit(cls, rays: Array, assignment: Array, initial: Array) -> Self:
        """Triangulate each hypothesis from its `initial` state (H, 4). Those with no ray are dropped."""
        states = initial[np.unique(assignment[assignment >= 0])]
        assignment, count = groups.renumber(assignment), len(states)
        members = np.flatnonzero(assignment >= 0)
        member_of = assignment[members]
        order = np.argsort(member_of, kind="stable")
        systems, penalty = np.empty((count, 4, 5)), np.empty(count)
        starts = np.searchsorted(member_of[order], np.arange(count + 1))
        model.triangulate_each(rays, members[order], starts, states, systems, penalty)
        class_id, labels = groups.modes(member_of, rays["class_id"][members], count), rays["label"][members]
        named = (labels > 0) & (rays["class_id"][members] == class_id[member_of])
        label = groups.modes(member_of[named], labels[named], count)
        log_ratios = compute_log_ratios(rays, members, states, label, member_of)
        return cls(assignment, states, systems[:, :3, :3], class_id, label, penalty, log_ratios)

    def __len__(self) -> int:
        return len(self.states)

    @property
    def positions(self) -> Array:
        return self.states[:, :3]

    @property
    def members(self) -> Array:
        return np.flatnonzero(self.assignment >= 0)

    @property
    def member_of(self) -> Array:
        """The hypothesis of each ray in `members`."""
        return np.asarray(self.assignment[self.assignment >= 0])

    @property
    def ray_counts(self) -> Array:
        return np.bincount(self.member_of, minlength=len(self))

    @property
    def evidence(self) -> Array:
        """The log odds that its rays meet by more than chance."""
        return np.asarray(groups.sums(self.member_of, self.log_ratios.clip(0), len(self)) - self.penalty)

    @property
    def sigma_m(self) -> Array:
        return np.asarray(np.sqrt(self.covariances[:, 0, 0] + self.covariances[:, 1, 1]))

    def ranges(self, rays: Array) -> Array:
        """Return the distance in metres along each ray in `members`."""
        return np.asarray(np.linalg.norm(self.positions[self.member_of] - rays["origin"][self.members], axis=1))

    def detection_ranges(self, rays: Array) -> Array:
        """Return for each class the range in metres within which 80% of its sightings lie, or NaN."""
        return groups.quantiles(self.class_id[self.member_of], self.ranges(rays), 0.8, rays["class_id"].max() + 1)

    def has_size(self, rays: Array) -> Array:
        """Mask the hypotheses that have a ray which measures a size."""
        return groups.sums(self.member_of, rays["size_sigma"][self.members] < 1, len(self)) > 0

    def weighted_mean(self, values: Array, rays: Array) -> Array:
        """Average a value of each ray over each hypothesis, with more weight on the nearer rays."""
        return groups.means(self.member_of, values[self.members], 1 / (25 + self.ranges(rays) ** 2), len(self))

    def select(self, keep: Array, rays: Array) -> Self:
        return self.fit(rays, np.where(np.append(keep, False)[self.assignment], self.assignment, -1), self.states)

    def extend(self, rays: Array, assignment: Array, initial: Array) -> Self:
        """Add hypotheses, which take their rays from any that had them."""
        combined = np.where(assignment >= 0, assignment + len(self), self.assignment)
        return self.fit(rays, combined, np.concatenate([self.states, initial]))


def compute_log_ratios(rays: Array, ray: Array, states: Array, labels: Array, obj: Array) -> Array:
    """Return the log-likelihood ratio of each pair of `ray` and `obj`, which are both indices."""
    log_ratios = np.empty(len(ray))
    model.log_ratio_each(rays, np.ascontiguousarray(ray), states, labels, np.ascontiguousarray(obj), log_ratios)
    return log_ratios
