"""Chains matches into tracks, and triangulates them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm.two_view import Pair
from urbanloc.vision.sfm.view import Keypoints

MIN_PARALLAX_RAD = np.radians(0.5)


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
        labels = _chain(links, image)
        nodes = np.flatnonzero(np.bincount(labels)[labels] > 1)
        nodes = nodes[np.argsort(labels[nodes], kind="stable")]
        return cls(
            track=np.unique(labels[nodes], return_inverse=True)[1].astype(np.int32),
            image=image[nodes],
            keypoint=(nodes - starts[image[nodes]]).astype(np.int32),
            pixels=np.vstack([each.pixels for each in keypoints])[nodes].astype(np.float32),
            colors=np.vstack([each.colors for each in keypoints])[nodes],
        )

    def rays(self, scene: Scene) -> Array:
        """In each camera's frame, with the scene's lenses."""
        rays = np.empty((len(self.image), 3))
        order = np.argsort(self.image, kind="stable")
        for image, part in enumerate(np.split(order, np.cumsum(np.bincount(self.image))[:-1])):
            rays[part] = scene.camera(image).rays(self.pixels[part])
        return rays

    def triangulate(self, scene: Scene, posed: Array, tolerance_rad: Array) -> tuple[Scene, Array]:
        """The scene with new points, seen by the posed images within their tolerances; and every track's point."""
        directions = np.einsum("nji,nj->ni", scene.rotations[self.image], self.rays(scene))
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.track))])
        inliers = posed[self.image]
        origin = scene.centers[posed.argmax()]  # Nearly parallel rays need every digit.
        origins = (scene.centers - origin)[self.image]
        points = origin + _triangulate(starts, origins, directions, tolerance_rad[self.image], inliers)
        observations = {
            "seen_in": self.image,
            "seen_point": self.track,
            "keypoints": self.keypoint,
            "pixels": self.pixels,
        }
        everything = replace(scene, points=points, colors=self.colors[starts[:-1]], **observations)
        return everything.with_observations(inliers), points


@compiled
def _chain(links: Array, image: Array) -> Array:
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
def invert_symmetric(m: Array, out: Array) -> None:
    """Of a 3 x 3 matrix."""
    for i in range(3):
        for j in range(3):
            a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
            out[i, j] = m[a, c] * m[b, d] - m[a, d] * m[b, c]
    determinant = m[0, 0] * out[0, 0] + m[0, 1] * out[0, 1] + m[0, 2] * out[0, 2]
    for i in range(3):
        for j in range(3):
            out[i, j] /= determinant


@compiled
def _triangulate(starts: Array, origins: Array, rays: Array, tolerances: Array, inliers: Array) -> Array:
    """The point nearest each track's rays, or NaN. Clears `inliers`, the worst first, until the rest fit."""
    points = np.full((len(starts) - 1, 3), np.nan)
    normal, inverse, pull, point = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3), np.zeros(3)
    weights = np.ones(len(rays))
    for track in range(len(points)):
        is_weighted = False
        while True:
            normal.fill(0)
            pull.fill(0)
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
                            pull[i] += across * origins[k, j]
                    least_cosine = min(least_cosine, abs(cosine))
            if least_cosine > np.cos(MIN_PARALLAX_RAD):
                for k in range(starts[track], starts[track + 1]):
                    inliers[k] = False
                break
            invert_symmetric(normal, inverse)
            for i in range(3):
                point[i] = inverse[i, 0] * pull[0] + inverse[i, 1] * pull[1] + inverse[i, 2] * pull[2]
            worst = -1
            worst_misfit = 1.0
            for k in range(starts[track], starts[track + 1]):
                if inliers[k]:
                    x, y, z = point[0] - origins[k, 0], point[1] - origins[k, 1], point[2] - origins[k, 2]
                    weights[k] = 1 / (x * x + y * y + z * z + 1e-12)
                    cosine = (x * rays[k, 0] + y * rays[k, 1] + z * rays[k, 2]) * np.sqrt(weights[k])
                    misfit = 2 * (1 - cosine) / tolerances[k] ** 2
                    if misfit > worst_misfit:
                        worst = k
                        worst_misfit = misfit
            if is_weighted and worst < 0:
                points[track, 0], points[track, 1], points[track, 2] = point[0], point[1], point[2]
                break
            if is_weighted:
                inliers[worst] = False
            is_weighted = True
    return points
