"""Chains matches into tracks, and triangulates them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.view_graph import Keypoints, Pair

MIN_PARALLAX_RAD = np.radians(0.5)  # With less, the noise of keypoints leaves the depth unknown.


@dataclass
class Tracks:
    """Observations, ordered by track and then by image."""

    track: Array
    image: Array
    keypoint: Array
    pixels: Array
    colors: Array

    @classmethod
    def of(cls, pairs: Sequence[Pair], keypoints: Sequence[Keypoints]) -> Self:
        starts = np.cumsum([0, *(len(each.pixels) for each in keypoints)])
        strongest_first = sorted(pairs, key=lambda pair: -len(pair.matches))
        links = np.vstack([pair.matches + starts[[pair.first, pair.second]] for pair in strongest_first])
        image = np.repeat(np.arange(len(keypoints), dtype=np.int32), np.diff(starts))
        labels = _union_tracks(links, image)
        nodes = np.flatnonzero(np.bincount(labels)[labels] > 1)
        nodes = nodes[np.argsort(labels[nodes], kind="stable")]
        return cls(
            track=np.unique(labels[nodes], return_inverse=True)[1].astype(np.int32),
            image=image[nodes],
            keypoint=(nodes - starts[image[nodes]]).astype(np.int32),
            pixels=np.vstack([each.pixels for each in keypoints])[nodes].astype(np.float32),
            colors=np.vstack([each.colors for each in keypoints])[nodes],
        )

    @classmethod
    def in_model(cls, model: Reconstruction) -> Self:
        return cls(model.seen_point, model.seen_in, model.keypoints, model.pixels, model.colors[model.seen_point])

    def rays(self, model: Reconstruction) -> Array:
        """Returns each observation's unit ray in its camera's frame, with the model's lenses."""
        rays = np.empty((len(self.image), 3))
        order = np.argsort(self.image, kind="stable")
        for image, part in enumerate(np.split(order, np.cumsum(np.bincount(self.image))[:-1])):
            rays[part] = model.camera(image).rays(self.pixels[part])
        return rays

    def triangulate(self, model: Reconstruction, posed: Array, tolerance_rad: Array) -> tuple[Reconstruction, Array]:
        """Triangulates by the weighted midpoint method. Returns the model with the inlier observations of the posed
        images, and (T, 3) points for all tracks, which are NaN where that failed.
        """
        directions = np.einsum("nji,nj->ni", model.rotations[self.image], self.rays(model))
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.track))])
        inliers = posed[self.image]
        origin = model.centers[posed.argmax()]  # Nearly parallel rays need every digit.
        origins = (model.centers - origin)[self.image]
        points = origin + triangulate_rays(starts, origins, directions, tolerance_rad[self.image], inliers)
        everything = replace(model, points=points, colors=self.colors[starts[:-1]], pixels=self.pixels)
        everything.seen_in, everything.seen_point, everything.keypoints = self.image, self.track, self.keypoint
        return everything.with_observations(inliers), points


@compiled
def _union_tracks(links: Array, image: Array) -> Array:
    """A label for each keypoint. A link that would put two keypoints of one image in a track is left out."""
    label, following = np.arange(len(image)), np.arange(len(image))
    stamp = np.full(image[-1] + 1, -1)
    for link in range(len(links)):
        a, b = links[link, 0], links[link, 1]
        if label[a] == label[b]:
            continue
        stamp[image[a]], node = link, following[a]
        while node != a:
            stamp[image[node]], node = link, following[node]
        clash, node = stamp[image[b]] == link, following[b]
        while node != b:
            clash, node = clash or stamp[image[node]] == link, following[node]
        if not clash:
            label[b], node = label[a], following[b]
            while node != b:
                label[node], node = label[a], following[node]
            following[a], following[b] = following[b], following[a]
    return label


@compiled
def invert_symmetric_3x3(m: Array, out: Array) -> None:
    for i in range(3):
        for j in range(3):
            a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
            out[i, j] = m[a, c] * m[b, d] - m[a, d] * m[b, c]
    determinant = m[0, 0] * out[0, 0] + m[0, 1] * out[0, 1] + m[0, 2] * out[0, 2]
    for i in range(3):
        for j in range(3):
            out[i, j] /= determinant


@compiled
def triangulate_rays(starts: Array, origins: Array, rays: Array, tolerances: Array, inliers: Array) -> Array:
    """The point nearest each track's rays, or NaN. Clears `inliers`, the worst first, until the rest fit."""
    points = np.full((len(starts) - 1, 3), np.nan)
    normal, inverse, rhs, point = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3), np.zeros(3)
    weights = np.ones(len(rays))
    for track in range(len(points)):
        is_weighted = False
        while True:
            normal.fill(0)
            rhs.fill(0)
            first, least_cosine = -1, 1.0
            for k in range(starts[track], starts[track + 1]):
                if inliers[k]:
                    first = k if first < 0 else first
                    cosine = 0.0
                    for i in range(3):
                        cosine += rays[k, i] * rays[first, i]
                        for j in range(3):
                            across = weights[k] * ((i == j) - rays[k, i] * rays[k, j])
                            normal[i, j] += across
                            rhs[i] += across * origins[k, j]
                    least_cosine = min(least_cosine, abs(cosine))
            if least_cosine > np.cos(MIN_PARALLAX_RAD):
                inliers[starts[track] : starts[track + 1]] = False
                break
            invert_symmetric_3x3(normal, inverse)
            for i in range(3):
                point[i] = inverse[i, 0] * rhs[0] + inverse[i, 1] * rhs[1] + inverse[i, 2] * rhs[2]
            worst, worst_residual = -1, 1.0
            for k in range(starts[track], starts[track + 1]):
                if inliers[k]:
                    x, y, z = point[0] - origins[k, 0], point[1] - origins[k, 1], point[2] - origins[k, 2]
                    weights[k] = 1 / (x * x + y * y + z * z + 1e-12)
                    cosine = (x * rays[k, 0] + y * rays[k, 1] + z * rays[k, 2]) * np.sqrt(weights[k])
                    residual = 2 * (1 - cosine) / tolerances[k] ** 2
                    if residual > worst_residual:
                        worst, worst_residual = k, residual
            if is_weighted and worst < 0:
                points[track, 0], points[track, 1], points[track, 2] = point[0], point[1], point[2]
                break
            if is_weighted:
                inliers[worst] = False
            is_weighted = True
    return points
