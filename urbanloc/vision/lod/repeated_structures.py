"""Finds repeated structures: other places in the model, at any heading, that look like the one in view.

Each pair of a wall in view and another of its length gives a similarity transform. These are pruned on the ground plan,
with ever more of the mask.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.model import CELL_M, CityModel, roof_fraction
from urbanloc.vision.lod.options import REPEATS
from urbanloc.vision.lod.outline import resize_mask
from urbanloc.vision.lod.refine import Alignment
from urbanloc.vision.lod.scoring import correlation
from urbanloc.vision.lod.search import InitialPose, sample_mask


class _Transforms(NamedTuple):
    """Each rotates and scales the view about its middle (as a complex factor), puts that at a place, and lifts it."""

    turns: Array
    places: Array
    lifts: Array

    def at(self, chosen: Array) -> "_Transforms":
        return _Transforms(*(part[chosen] for part in self))


class _View:
    """The mask's rays, where they pass the feet and the tops of the walls that are near them at the pose."""

    def __init__(self, model: CityModel, mask: Array, fit: Alignment) -> None:
        self._plan, walls, (x, y, z) = model.plan, model.walls, fit.center
        samples, random = sample_mask(mask, fit.camera, fit.rotation), np.random.default_rng(0)
        sides = np.split(samples.spots, [samples.buildings])
        spots = np.stack([np.resize(random.permutation(side), REPEATS.fine_rays) for side in sides])
        self.foot = float(np.median(walls.feet[model.walls_near(np.array([complex(x, y)]), 64)]))
        near = model.walls_near(complex(x, y) + spots.ravel() * (z - self.foot), 1).reshape(spots.shape)
        places = complex(x, y) + spots[..., None] * (z - np.stack([walls.feet[near], walls.tops[near]], axis=-1))
        self.middle = complex(np.median(places.real), np.median(places.imag))
        self.radius = float(np.median(abs(places - self.middle)))
        # The longest near each of a few of the mask's buildings.
        self.walls = np.unique(model.walls_near(places[0, : REPEATS.walls_in_view, 1], 8).max(axis=1))
        self._rays = (places - self.middle) / CELL_M

    def scores(self, turns: Array, places: Array, rays: int) -> Array:
        """Return the fraction of the mask's buildings that are under a roof, less that of its ground."""
        buildings, ground = (roof_fraction(self._plan, side[:rays], turns, places / CELL_M) for side in self._rays)
        return np.asarray(buildings - ground)


def find_repeated_structures(model: CityModel, mask: Array, fit: Alignment) -> list[InitialPose]:
    """Return poses at repeated structures, the best first. Scores are correlations relative to that at `fit`."""
    view = _View(model, mask, fit)
    transforms = _match_walls(model, view)
    for rays in (REPEATS.coarse_rays, REPEATS.fine_rays):
        scores = view.scores(transforms.turns, transforms.places, rays)
        transforms = transforms.at(np.argsort(-scores, kind="stable")[: REPEATS.max_transforms])
    transforms, scores = _search_locally(view, _deduplicate(view, transforms))
    transforms = _deduplicate(view, transforms.at(scores >= REPEATS.plan_ratio * scores[0]))

    spots = transforms.places + transforms.turns * (complex(*fit.center[:2]) - view.middle)
    heights = view.foot + transforms.lifts + abs(transforms.turns) * (fit.center[2] - view.foot)
    centers = np.column_stack([spots.real, spots.imag, heights])
    rotations = fit.rotation @ Rotation.from_euler("z", -np.angle(transforms.turns)[:, None]).as_matrix()
    size = fit.camera.width // REPEATS.downscale, fit.camera.height // REPEATS.downscale
    small = resize_mask(mask, size)
    seen = model.renderer.render(fit.camera.resized(*size), rotations, centers, ["silhouette"]).to_host().silhouette
    own, *others = (correlation(small, silhouette) for silhouette in seen)
    poses = (InitialPose(score / own, *pose) for score, *pose in zip(others, rotations[1:], centers[1:], strict=True))
    return sorted(poses, key=lambda pose: -pose.score)


def _match_walls(model: CityModel, view: _View) -> _Transforms:
    walls = model.walls
    limits = walls.lengths[view.walls] * [[1 / REPEATS.length_ratio], [REPEATS.length_ratio]]
    firsts, ends = np.searchsorted(walls.lengths, limits)
    ours = np.repeat(view.walls, ends - firsts)
    theirs = np.concatenate(list(map(np.arange, firsts, ends)))
    turns = walls.directions[theirs] / walls.directions[ours] * [[1], [-1]]
    places = walls.middles[theirs] + turns * (view.middle - walls.middles[ours])
    return _Transforms(turns.ravel(), places.ravel(), np.tile(walls.feet[theirs] - walls.feet[ours], 2))


def _deduplicate(view: _View, transforms: _Transforms) -> _Transforms:
    """Return the identity, and then the first of each group of similar transforms."""
    transforms = _Transforms(*map(np.append, (1, view.middle, 0), transforms))
    left, kept = np.arange(len(transforms.turns)), list[int]()
    while len(left) and len(kept) <= REPEATS.max_places:
        kept.append(first := left[0])
        shifts, turns = (abs(part[left] - part[first]) for part in (transforms.places, transforms.turns))
        left = left[shifts + view.radius * turns > REPEATS.same_place_m]
    return transforms.at(np.array(kept))


def _search_locally(view: _View, transforms: _Transforms) -> tuple[_Transforms, Array]:
    """Refine each by a local search over shifts, rotations and scales, since repeated walls are not quite the same."""
    steps, rows = np.array([0, 1, -1, 1j, -1j]), np.arange(len(transforms.turns))
    for metres in REPEATS.steps_m:
        turns = transforms.turns[:, None] * np.exp(np.append(0 * steps, steps[1:]) * metres / view.radius)
        places = transforms.places[:, None] + np.append(steps, 0 * steps[1:]) * metres
        scores = view.scores(turns.ravel(), places.ravel(), REPEATS.fine_rays).reshape(turns.shape)
        best = rows, scores.argmax(axis=1)
        transforms = _Transforms(turns[best], places[best], transforms.lifts)
    return transforms, scores[best]
