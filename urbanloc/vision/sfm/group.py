"""Photos to reconstruct together."""

from dataclasses import dataclass, replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm.two_view import Pair
from urbanloc.vision.sfm.view import Keypoints, View


@dataclass
class Group:
    views: list[View]
    keypoints: list[Keypoints]
    pairs: list[Pair]

    @classmethod
    def among(cls, indices: Array, views: list[View], keypoints: list[Keypoints], pairs: list[Pair]) -> "Group":
        """Some views of a larger set, whose `indices` in it are given, with those of its pairs that join two."""
        number = {index: place for place, index in enumerate(indices.tolist())}
        inside = (pair for pair in pairs if pair.first in number and pair.second in number)
        return cls(views, keypoints, [replace(p, first=number[p.first], second=number[p.second]) for p in inside])

    def only(self, keep: Array) -> "Group":
        indices = np.flatnonzero(keep)
        return Group.among(indices, [self.views[i] for i in indices], [self.keypoints[i] for i in indices], self.pairs)
