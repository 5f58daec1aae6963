"""What is taken from a query: its patches, its keypoints, and their nearest neighbours among 3D points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.features import DESCRIPTOR_LENGTH, Extractor
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.matching import nearest_neighbours
from urbanloc.vision.pose import Lens
from urbanloc.vision.street.features import (
    SFM_FEATURES,
    XFEAT_FEATURES,
    FeatureOptions,
    extract_features,
    extract_xfeat,
)
from urbanloc.vision.street.landmarks import Points
from urbanloc.vision.street.outline import Edges
from urbanloc.vision.street.patches import Layout, describe

if TYPE_CHECKING:
    from urbanloc.vision.models.backbone import Backbone

SAME_POINT_M = 0.5
"""A corner that was triangulated twice must not fail the ratio test against itself."""


class Correspondences(NamedTuple):
    """2D-3D matches, as indices of a query's keypoints and of points."""

    keypoints: Array
    points: Array


class Neighbours(NamedTuple):
    """The few nearest points of each keypoint, as matches with the most similar descriptors of each kind first."""

    keypoints: Array
    points: Array
    is_distinct: Array
    """Whether the match is the keypoint's nearest, and passes the ratio test."""
    ratios: Array
    """The squared ratio of that test, for the match's keypoint."""


@dataclass(frozen=True)
class Photo:
    rgb: Array
    lens: Lens
    layout: Layout
    patches: Array
    features: dict[FeatureOptions, Keypoints]
    """The keypoints are numbered through these in order, XFeat's first."""
    sfm_extractor: Extractor

    @classmethod
    def of(
        cls, rgb: Array, camera: Camera, source: str, backbone: "Backbone", sfm_extractor: Extractor, use_xfeat: bool
    ) -> Self:
        """It has one kind of features at first, since most photos need no more."""
        options, extractor = (XFEAT_FEATURES, extract_xfeat) if use_xfeat else (SFM_FEATURES, sfm_extractor)
        layout, lens = Layout.of(camera), Lens.of(camera, source, count=3 if source == "guess" else 2)
        with threads.spread():  # The backbone and the extractor run side by side, each on a core of its own.
            keypoints = threads.pool(1).submit(extract_features, rgb, camera, extractor, options)
            patches = describe(backbone, layout, layout.cut(rgb))
            return cls(rgb, lens, layout, patches, {options: keypoints.result()}, sfm_extractor)

    def with_sfm_features(self) -> Self:
        found = extract_features(self.rgb, self.lens.stated, self.sfm_extractor, SFM_FEATURES)
        return replace(self, features=self.features | {SFM_FEATURES: found})

    @property
    def size(self) -> Array:
        return np.array(self.rgb.shape[1::-1])

    @cached_property
    def pixels(self) -> Array:
        """(N, 2), of all keypoints, in the pixels of `rgb`."""
        return np.vstack([found.pixels * self.size / found.size for found in self.features.values()])

    @cached_property
    def noise_px(self) -> Array:
        """(N,), one sigma of each."""
        sigmas = [options.noise_px * self.size[0] / found.size[0] for options, found in self.features.items()]
        return np.repeat(sigmas, list(map(len, self.features.values())))

    @cached_property
    def edges(self) -> Edges:
        return Edges.of(self.rgb)

    def has_features_of(self, points: Points) -> Array:
        return np.isin(points.is_xfeat, [options.is_xfeat for options in self.features])

    def neighbours(self, points: Points) -> Neighbours:
        parts, first = [Neighbours(np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool), np.zeros(0))], 0
        for options, found in self.features.items():
            if len(found) and len(columns := np.flatnonzero(points.is_xfeat == options.is_xfeat)):
                near = find_neighbours(found.descriptors, points[columns], options)
                parts.append(Neighbours(first + near.keypoints, columns[near.points], *near[2:]))
            first += len(found)
        return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))


def find_neighbours(descriptors: Array, points: Points, options: FeatureOptions) -> Neighbours:
    found, products = nearest_neighbours(descriptors, points.descriptors[:, : descriptors.shape[1]])
    cosines = products / DESCRIPTOR_LENGTH**2
    squares = (2 - 2 * cosines).clip(1e-3)
    is_apart = ((points.xyz[found] - points.xyz[found[:, :1]]) ** 2).sum(axis=2) > SAME_POINT_M**2
    ratios = squares[:, 0] / np.where(is_apart, squares, squares[:, -1:]).min(axis=1)
    rows, ranks = np.nonzero(cosines > options.min_cosine)
    order = np.argsort(squares[rows, ranks], kind="stable")
    rows, ranks = rows[order], ranks[order]
    return Neighbours(rows, found[rows, ranks], (ratios[rows] < options.max_ratio**2) & (ranks == 0), ratios[rows])
