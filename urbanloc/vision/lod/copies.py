"""Finds the other places, anywhere in the model and at any heading, that look like the one in view.

A copy of a place has copies of its walls. So each pair of a wall in view and another of its length says where one might
be, and these moves are weeded out on the ground plan, with ever more of the mask.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.agreement import correlation
from urbanloc.vision.lod.model import CELL_M, Model, roofed
from urbanloc.vision.lod.outline import shrunk
from urbanloc.vision.lod.refine import Fit
from urbanloc.vision.lod.search import Start, sample

WALLS_IN_VIEW = 16
LENGTH_RATIO = 1.2
FEW_RAYS, MANY_RAYS = 24, 192
"""Of buildings, and as many of the ground."""
KEPT_MOVES, KEPT_PLACES = 600, 48
SAME_PLACE_M = 8.0
NUDGES_M = 3.0, 2.0, 1.0
PLAN_RATIO = 0.75
"""A place is rendered if its score on the plan is at least this share of that of the place in view."""
SHRINK = 8


class _Moves(NamedTuple):
    """Each turns and scales the view about its middle, puts that middle at a place, and lifts it."""

    turns: Array
    places: Array
    lifts: Array

    def at(self, chosen: Array) -> "_Moves":
        return _Moves(*(part[chosen] for part in self))


class _View:
    """The mask's rays, where they pass the feet and the tops of the walls that are near them at the pose."""

    def __init__(self, model: Model, mask: Array, fit: Fit) -> None:
        self._plan, walls, (x, y, z) = model.plan, model.walls, fit.center
        samples, random = sample(mask, fit.camera, fit.rotation), np.random.default_rng(0)
        sides = np.split(samples.spots, [samples.buildings])
        spots = np.stack([np.resize(random.permutation(side), MANY_RAYS) for side in sides])
        self.foot = float(np.median(walls.feet[model.walls_near(np.array([complex(x, y)]), 64)]))
        near = model.walls_near(complex(x, y) + spots.ravel() * (z - self.foot), 1).reshape(spots.shape)
        places = complex(x, y) + spots[..., None] * (z - np.stack([walls.feet[near], walls.tops[near]], axis=-1))
        self.middle = complex(np.median(places.real), np.median(places.imag))
        self.radius = float(np.median(abs(places - self.middle)))
        # The longest near each of a few of the mask's buildings.
        self.walls = np.unique(model.walls_near(places[0, :WALLS_IN_VIEW, 1], 8).max(axis=1))
        self._rays = (places - self.middle) / CELL_M

    def scores(self, turns: Array, places: Array, rays: int) -> Array:
        """The share of the mask's buildings that are under a roof, less that of its ground."""
        buildings, ground = (roofed(self._plan, side[:rays], turns, places / CELL_M) for side in self._rays)
        return np.asarray(buildings - ground)


def copies(model: Model, mask: Array, fit: Fit) -> list[Start]:
    """The best first. A score is the mask's correlation with the model there, as a share of that at `fit`."""
    view = _View(model, mask, fit)
    moves = _wall_onto_wall(model, view)
    moves = moves.at(np.argsort(-view.scores(moves.turns, moves.places, FEW_RAYS), kind="stable")[:KEPT_MOVES])
    moves = moves.at(np.argsort(-view.scores(moves.turns, moves.places, MANY_RAYS), kind="stable"))
    moves, scores = _nudged(view, _distinct(view, moves))
    moves = _distinct(view, moves.at(scores >= PLAN_RATIO * scores[0]))

    spots = moves.places + moves.turns * (complex(*fit.center[:2]) - view.middle)
    heights = view.foot + moves.lifts + abs(moves.turns) * (fit.center[2] - view.foot)
    centers = np.column_stack([spots.real, spots.imag, heights])
    rotations = fit.rotation @ Rotation.from_euler("z", -np.angle(moves.turns)[:, None]).as_matrix()
    size = fit.camera.width // SHRINK, fit.camera.height // SHRINK
    small = shrunk(mask, size)
    seen = model.renderer.render(fit.camera.resized(*size), rotations, centers, ["silhouette"]).to_host().silhouette
    own, *others = (correlation(small, silhouette) for silhouette in seen)
    starts = (Start(score / own, *pose) for score, *pose in zip(others, rotations[1:], centers[1:], strict=True))
    return sorted(starts, key=lambda start: -start.score)


def _wall_onto_wall(model: Model, view: _View) -> _Moves:
    walls = model.walls
    firsts, ends = np.searchsorted(walls.lengths, walls.lengths[view.walls] * [[1 / LENGTH_RATIO], [LENGTH_RATIO]])
    ours = np.repeat(view.walls, ends - firsts)
    theirs = np.concatenate(list(map(np.arange, firsts, ends)))
    turns = walls.directions[theirs] / walls.directions[ours] * [[1], [-1]]
    places = walls.middles[theirs] + turns * (view.middle - walls.middles[ours])
    return _Moves(turns.ravel(), places.ravel(), np.tile(walls.feet[theirs] - walls.feet[ours], 2))


def _distinct(view: _View, moves: _Moves) -> _Moves:
    """Staying put, and then the first of each group of like moves."""
    moves = _Moves(*map(np.append, (1, view.middle, 0), moves))
    left, kept = np.arange(len(moves.turns)), list[int]()
    while len(left) and len(kept) <= KEPT_PLACES:
        kept.append(first := left[0])
        shifts, turns = (abs(part[left] - part[first]) for part in (moves.places, moves.turns))
        left = left[shifts + view.radius * turns > SAME_PLACE_M]
    return moves.at(np.array(kept))


def _nudged(view: _View, moves: _Moves) -> tuple[_Moves, Array]:
    """Each takes the best of a few small shifts, turns and zooms, since a look-alike's walls are not quite the same."""
    steps, rows = np.array([0, 1, -1, 1j, -1j]), np.arange(len(moves.turns))
    for metres in NUDGES_M:
        turns = moves.turns[:, None] * np.exp(np.append(0 * steps, steps[1:]) * metres / view.radius)
        places = moves.places[:, None] + np.append(steps, 0 * steps[1:]) * metres
        scores = view.scores(turns.ravel(), places.ravel(), MANY_RAYS).reshape(turns.shape)
        best = rows, scores.argmax(axis=1)
        moves = _Moves(turns[best], places[best], moves.lifts)
    return moves, scores[best]
