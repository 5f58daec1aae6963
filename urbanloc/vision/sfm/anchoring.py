"""Matches a reconstruction's walls to mapped ones, and turns the matches into landmarks.

A match is kept only if it holds over nearly all of the posterior of the model's placement. Where the walls leave a
direction open, as along a straight street, the matches that would fix it are thus dropped, and GPS keeps its say there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import wall_search
from urbanloc.vision.sfm.collocation import IN_PLAN, similarity_jacobian
from urbanloc.vision.sfm.landmarks import LANDMARK
from urbanloc.vision.sfm.walls import WALL, in_plan, wall_offsets


class AnchoringOptions(NamedTuple):
    min_sigma_m: float = 0.15  # A model that is already placed this well has nothing to gain.
    segment_m: float = 15.0  # A longer mapped wall votes in parts, since a turn moves its ends differently.
    view_m: float = 20.0  # A wall that is farther from the cameras is seldom reconstructed.
    seen_shares: tuple[float, float] = (0.5, 0.1)  # Reconstructed, of the mapped walls in plain view and of the others.
    min_odds: float = 50.0  # The least Bayes factor. Unrelated walls reach it at most once in as many tiles.
    gate_sigmas: float = 3.0  # Of a match.
    held_sigmas: float = 4.5  # A match holds for another placement within this, since both have an error.
    min_confidence: float = 0.85  # The posterior probability of a match that is used.
    min_matches: int = 3  # Of different mapped walls, since any two can be made to fit.
    max_hidden_ratio: float = 1.0  # Walls that stand behind mapped ones, such as upper floors, for each matched one.
    hidden_m: float = 1.5  # A wall that is nearer than this behind a mapped one may be a recess.
    near_miss_m: float = 2.0  # A wall that is farther from a mapped one is another wall.
    prior_walls: float = 3.0  # The usual sigma of mapped walls counts as so many measured ones.


OPTIONS = AnchoringOptions()


@dataclass(frozen=True)
class MappedWalls:
    ends: Array  # (W, 2), as x + yj, with the building on the left.
    sigma_m: float  # Of each, across it.
    origin: int  # As `LANDMARK` has it.

    def as_walls(self, max_length_m: float = np.inf) -> Array:
        """Returns a `WALL` for each, or for each of the equal parts of a longer one."""
        sides = self.ends[:, 1] - self.ends[:, 0]
        counts = np.ceil(abs(sides) / max_length_m).clip(1).astype(int)
        owner = np.arange(len(counts)).repeat(counts)
        parts, number = (sides / counts)[owner], np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        walls = np.zeros(len(owner), WALL)
        walls["center"] = self.ends[owner, 0] + parts * (number + 0.5)
        walls["normal"], walls["half_length"] = -1j * parts / abs(parts), abs(parts) / 2
        return walls


def search_matches(model: Reconstruction, covariances: Array, walls: Array, mapped: MappedWalls) -> tuple[Array, Array]:
    """Returns (M, 2) indices of `walls` and of the mapped walls that they lie on, and the similarity that puts them
    there, as the complex pivot, factor and shift. `covariances` are those of an `Alignment` of the model.
    """
    cameras, nothing = in_plan(model.centers), (np.zeros((0, 2), int), np.zeros(3, complex))
    if len(walls) < OPTIONS.min_matches or np.sqrt(covariances[:, :2, :2].max()) < OPTIONS.min_sigma_m:
        return nothing
    pivot = np.abs(cameras - cameras.mean()).argmin()
    prior = covariances[pivot][np.ix_(IN_PLAN, IN_PLAN)]
    whole, segments = mapped.as_walls(), mapped.as_walls(OPTIONS.segment_m)
    shares = np.where(_is_in_view(cameras, segments, whole), *OPTIONS.seen_shares)
    posterior = wall_search.search_similarity(cameras[pivot], prior, walls, segments, shares, mapped.sigma_m)
    if posterior.log_odds < np.log(OPTIONS.min_odds):
        return nothing

    placed = _moved_walls(walls, posterior.best)
    partners = _partners(placed, whole, mapped.sigma_m)
    found = np.flatnonzero(partners >= 0)
    sampled = np.array([_moved_walls(walls[found], sample) for sample in posterior.samples])
    holds = _squared_offsets(sampled, whole[partners[found]], mapped.sigma_m) < OPTIONS.held_sigmas**2
    found = found[holds.mean(axis=0) > OPTIONS.min_confidence]
    hidden = _is_hidden(moved(cameras[walls["image"]], posterior.best), placed["center"], whole)
    if len(set(partners[found])) < OPTIONS.min_matches or hidden.sum() > OPTIONS.max_hidden_ratio * len(found):
        return nothing
    return np.column_stack([found, partners[found]]), posterior.best


def moved(places: Array, similarity: Array) -> Array:
    pivot, factor, shift = similarity
    return np.asarray(pivot + shift + factor * (places - pivot))


def estimate_sigma(walls: Array, mapped: MappedWalls) -> float:
    """Returns the mapped walls' sigma, from the median offset of the walls of an anchored model that lie beside them.
    Near misses count too, so that a map that fits only in part is not taken for a good one.
    """
    whole = mapped.as_walls()
    is_beside = _squared_offsets(walls[:, None], whole, np.inf) < OPTIONS.gate_sigmas**2
    nearest = np.abs(wall_offsets(walls[:, None], whole)[0]).min(axis=0, where=is_beside, initial=np.inf)
    nearest = nearest[nearest < OPTIONS.near_miss_m]
    if (redundancy := len(nearest) - 4) <= 0:  # The similarity took up four.
        return mapped.sigma_m
    variance = (1.48 * np.median(nearest)) ** 2 * len(nearest) / redundancy
    return float(np.sqrt(np.average([variance, mapped.sigma_m**2], weights=[redundancy, OPTIONS.prior_walls])))


def nearest_matches(model: Reconstruction, covariances: Array, walls: Array, mapped: MappedWalls) -> Array:
    """Matches the walls of an anchored model, but only those across which its position is already known."""
    jacobians = similarity_jacobian(walls["center"] - in_plan(model.centers[walls["image"]]), walls["normal"])
    own = covariances[np.ix_(walls["image"], IN_PLAN, IN_PLAN)]
    sigmas = np.sqrt(np.einsum("ni,nij,nj->n", jacobians, own, jacobians) + mapped.sigma_m**2)
    partners = _partners(walls, mapped.as_walls(), sigmas[:, None])
    found = np.flatnonzero((OPTIONS.gate_sigmas * sigmas < OPTIONS.near_miss_m) & (partners >= 0))
    return np.column_stack([found, partners[found]])


def wall_landmarks(model: Reconstruction, walls: Array, mapped: MappedWalls, matches: Array) -> Array:
    """Returns a `LANDMARK` for each match. The pieces of one mapped wall share its error, and so its weight."""
    own, partner = walls[matches[:, 0]], matches[:, 1]
    landmarks, targets = np.zeros(len(own), LANDMARK), mapped.as_walls()[partner]
    landmarks["image"], landmarks["point"] = own["image"], mapped.origin
    arms = np.column_stack([own["center"].real, own["center"].imag, own["height"]]) - model.centers[own["image"]]
    landmarks["arm"] = np.einsum("nij,nj->ni", model.rotations[own["image"]], arms)
    landmarks["target"] = np.column_stack([targets["center"].real, targets["center"].imag, own["height"]])
    landmarks["normal"][:, :2] = np.column_stack([targets["normal"].real, targets["normal"].imag])
    shares = own["half_length"] / np.bincount(partner, own["half_length"])[partner]
    landmarks["sigma_m"], landmarks["weight"] = mapped.sigma_m, shares / mapped.sigma_m**2
    return landmarks


def _squared_offsets(walls: Array, mapped: Array, sigma_m: Array | float) -> Array:
    """Returns the squared offset and angle, in sigmas, or infinity unless a third of the shorter wall overlaps."""
    across, overlaps, turns = wall_offsets(walls, mapped)
    is_beside = overlaps > 2 * np.minimum(walls["half_length"], mapped["half_length"]) / 3
    return np.where(is_beside, (across / sigma_m) ** 2 + (turns / wall_search.OPTIONS.angle_rad) ** 2 / 2, np.inf)


def _partners(walls: Array, mapped: Array, sigma_m: Array | float) -> Array:
    """Returns the index of the mapped wall that each wall lies on, or -1."""
    squares = _squared_offsets(walls[:, None], mapped, sigma_m)
    return np.where(squares.min(axis=1) < OPTIONS.gate_sigmas**2, squares.argmin(axis=1), -1)


def _moved_walls(walls: Array, similarity: Array) -> Array:
    walls = walls.copy()
    walls["center"] = moved(walls["center"], similarity)
    walls["normal"] *= similarity[1] / abs(similarity[1])
    return walls


def _is_in_view(cameras: Array, segments: Array, mapped: Array) -> Array:
    """Masks the segments that face the nearest camera, within 60 degrees, with no mapped wall between."""
    tree = KDTree(np.column_stack([cameras.real, cameras.imag]))
    distances, nearest = tree.query(np.column_stack([segments["center"].real, segments["center"].imag]))
    before = ((cameras[nearest] - segments["center"]) / segments["normal"]).real
    in_view = (distances < OPTIONS.view_m) & (before > distances / 2)
    in_view[in_view] = ~_is_hidden(cameras[nearest[in_view]], segments["center"][in_view], mapped)
    return np.asarray(in_view)


def _is_hidden(cameras: Array, places: Array, mapped: Array) -> Array:
    """Masks the places that their cameras could only have seen through a mapped wall."""
    start, end = ((each[:, None] - mapped["center"]) / mapped["normal"] for each in (cameras, places))
    crosses = (start.real * end.real < 0) & (np.abs(end.real) > OPTIONS.hidden_m)
    crossing = start.imag + (end.imag - start.imag) * start.real / np.where(crosses, (start - end).real, 1)
    return np.asarray((crosses & (np.abs(crossing) < mapped["half_length"] - 1)).any(axis=1))
