"""Rays grouped into things, each with its fitted state. A thing is a track of one drive, or an object."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups, model

MAX_SPREAD_M = 2.5
"""A thing whose own rays place it no better than this is left out."""


@dataclass(frozen=True)
class Things:
    owner: Array
    """For each ray, its thing or -1."""
    states: Array
    covariances: Array
    """Of the positions, were the rays' errors independent."""
    kind: Array
    label: Array
    freedom: Array
    gains: Array
    """Of each ray in `members`."""

    @classmethod
    def fitted(cls, rays: Array, owner: Array, guesses: Array) -> Self:
        """`guesses` has a state for each number in `owner`. Numbers that own no ray are dropped."""
        states = guesses[np.unique(owner[owner >= 0])]
        owner, count = groups.renumbered(owner), len(states)
        members = np.flatnonzero(owner >= 0)
        thing = owner[members]
        order = np.argsort(thing, kind="stable")
        systems, freedom = np.empty((count, 4, 5)), np.empty(count)
        starts = np.searchsorted(thing[order], np.arange(count + 1))
        model.fit_each(rays, members[order], starts, states, systems, freedom)
        kind, labels = groups.modes(thing, rays["kind"][members], count), rays["label"][members]
        named = (labels > 0) & (rays["kind"][members] == kind[thing])
        label = groups.modes(thing[named], labels[named], count)
        gains = gains_of(rays, members, states, label, thing)
        return cls(owner, states, systems[:, :3, :3], kind, label, freedom, gains)

    def __len__(self) -> int:
        return len(self.states)

    @property
    def positions(self) -> Array:
        return self.states[:, :3]

    @property
    def members(self) -> Array:
        return np.flatnonzero(self.owner >= 0)

    @property
    def thing(self) -> Array:
        """Of each ray in `members`."""
        return np.asarray(self.owner[self.owner >= 0])

    @property
    def sizes(self) -> Array:
        return np.bincount(self.thing, minlength=len(self))

    @property
    def evidence(self) -> Array:
        """The log odds that its rays meet by more than chance."""
        return np.asarray(groups.sums(self.thing, self.gains.clip(0), len(self)) - self.freedom)

    @property
    def spread_m(self) -> Array:
        return np.asarray(np.sqrt(self.covariances[:, 0, 0] + self.covariances[:, 1, 1]))

    def ranges(self, rays: Array) -> Array:
        """Along each ray in `members`."""
        return np.asarray(np.linalg.norm(self.positions[self.thing] - rays["origin"][self.members], axis=1))

    def reaches(self, rays: Array) -> Array:
        """For each class, the range within which most of its things were sighted. NaN if it has none."""
        return groups.quantiles(self.kind[self.thing], self.ranges(rays), 0.8, rays["kind"].max() + 1)

    def is_sized(self, rays: Array) -> Array:
        """Whether any of its rays measures a size."""
        return groups.sums(self.thing, rays["size_error"][self.members] < 1, len(self)) > 0

    def mean(self, values: Array, rays: Array) -> Array:
        """Of a value for each ray, with more weight on the nearer rays."""
        return groups.means(self.thing, values[self.members], 1 / (25 + self.ranges(rays) ** 2), len(self))

    def only(self, keep: Array, rays: Array) -> Self:
        return self.fitted(rays, np.where(np.append(keep, False)[self.owner], self.owner, -1), self.states)

    def plus(self, rays: Array, owner: Array, guesses: Array) -> Self:
        """With more things, which take their rays from any that had them."""
        owners = np.where(owner >= 0, owner + len(self), self.owner)
        return self.fitted(rays, owners, np.concatenate([self.states, guesses]))


def gains_of(rays: Array, ray: Array, states: Array, labels: Array, thing: Array) -> Array:
    gains = np.empty(len(ray))
    model.gain_each(rays, np.ascontiguousarray(ray), states, labels, np.ascontiguousarray(thing), gains)
    return gains
