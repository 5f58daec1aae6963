"""Matches a reconstruction's walls to mapped ones, by the posterior over a 2D similarity of the whole model.

Each wall votes with its likelihood ratio: how much better it lies on a mapped wall than it would by chance. A match is
kept only if it holds over nearly all of the posterior. Where the walls leave a direction open, as along a straight
street, the matches that would fix it are thus dropped, and GPS keeps its say there.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.landmarks import LANDMARK
from urbanloc.vision.sfm.walls import in_plan


class AnchoringOptions(NamedTuple):
    cell_m: float = 0.25  # Of the search, about the error of a footprint.
    reach_m: tuple[float, float] = (7.0, 16.0)  # The least and the most that is searched around the fit to GPS.
    reach_sigmas: float = 3.5  # Of that fit, for its position, heading and scale.
    max_steps: int = 12  # Of heading and of scale, to either side.
    tail_dof: float = 3.0  # Of the Student's t prior, since a drive's bias is at times several sigmas.
    shift_ratio: float = 2.0  # The prior of the shift is wider still, since nothing has measured that bias.
    min_sigma_m: float = 0.15  # A model that is already placed this well has nothing to gain.
    bend_m: float = 0.15  # What a rigid fit leaves of a wall's offset, besides the map's own error.
    angle_rad: float = np.radians(3)  # Between a piece of wall and its footprint.
    mapped_share: float = 0.5  # Of the reconstructed walls. The rest are hedges, hoardings and unmapped houses.
    aligned_share: float = 0.3  # The chance that the walls of another place would run the same way as these.
    min_odds: float = 3000.0  # The least Bayes factor. It overstates the evidence, since walls are not independent.
    min_confidence: float = 0.85  # The posterior probability of a match that is used.
    min_matches: int = 3  # Of different mapped walls, since any two can be made to fit.
    max_hidden_share: float = 0.5  # Of the matched, that may lie behind mapped walls, where houses were pulled down.
    hidden_m: float = 1.5  # A wall that is nearer than this behind a mapped one may be a recess.
    gate_sigmas: float = 2.5  # Of a match, once the model is anchored.


OPTIONS = AnchoringOptions()


@dataclass(frozen=True)
class MappedWalls:
    ends: Array  # (W, 2), as x + yj, with the building on the left.
    sigma_m: float  # Of each, across it.
    origin: int  # As `LANDMARK` has it.

    @property
    def normals(self) -> Array:
        sides = self.ends[:, 1] - self.ends[:, 0]
        return np.asarray(-1j * sides / abs(sides))


def search_matches(model: Reconstruction, covariances: Array, walls: Array, mapped: MappedWalls) -> tuple[Array, Array]:
    """Returns (M, 2) indices of `walls` and of the mapped walls that they lie on, and the similarity that puts them
    there, as the complex pivot, factor and shift. `covariances` are those of an `Alignment` of the model.
    """
    cameras, nothing = in_plan(model.centers), (np.zeros((0, 2), int), np.zeros(3, complex))
    pivot = np.abs(cameras - cameras.mean()).argmin()
    prior = covariances[pivot][np.ix_([0, 1, 6, 5], [0, 1, 6, 5])]
    if len(walls) < OPTIONS.min_matches or np.sqrt(covariances[:, :2, :2].max()) < OPTIONS.min_sigma_m:
        return nothing
    arms, sigmas = walls["center"] - cameras[pivot], np.sqrt(prior.diagonal())
    half = round(float(np.clip(OPTIONS.reach_sigmas * sigmas[:2].max(), *OPTIONS.reach_m)) / OPTIONS.cell_m)
    step = 2 * OPTIONS.cell_m / np.quantile(abs(arms), 0.8)
    counts = np.minimum(np.ceil(OPTIONS.reach_sigmas * sigmas[2:] / step), OPTIONS.max_steps).astype(int)
    logs = step * np.array([complex(*steps) for steps in product(*(range(-n, n + 1) for n in counts))])
    moves = (np.expm1(logs)[:, None] * arms / OPTIONS.cell_m).round()
    shifts, angle = _grid(half), np.hypot(OPTIONS.angle_rad, min(sigmas[3], step * counts[1]))

    # A wall's votes are mapped once, over its own displacement. Each heading and scale reads a window of that map.
    voters = []
    for index, wall in enumerate(walls):
        margin = int(np.abs([moves[:, index].real, moves[:, index].imag]).max())
        if votes := _likelihood_ratios(wall, mapped, half + margin, angle):
            corners = np.column_stack([moves[:, index].imag, moves[:, index].real]).astype(int) + margin
            windows = [
                np.s_[row : row + len(shifts), column : column + len(shifts)] for row, column in corners.tolist()
            ]
            voters.append((index, windows, *votes))
    if len(voters) < OPTIONS.min_matches:
        return nothing
    log_prior = _log_prior(prior, logs, shifts)
    scores, shares = log_prior.copy(), _collinear_counts(walls) ** -0.5
    for index, windows, ratios, _ in voters:
        votes = (shares[index] * np.log(1 - OPTIONS.mapped_share + OPTIONS.mapped_share * ratios)).astype(np.float32)
        for score, window in zip(scores, windows, strict=True):
            score += votes[window]
    best, *cell = np.unravel_index(scores.argmax(), scores.shape)
    posterior = np.exp(scores - scores.max())
    log_odds = scores.max() + np.log(posterior.sum() / np.exp(log_prior).sum())
    if log_odds < np.log(OPTIONS.min_odds):
        return nothing

    matches, masses = [], posterior.sum(axis=(1, 2))
    likely = np.flatnonzero(masses > 1e-4 * masses.max())
    for index, windows, ratios, nearest in voters:
        partner = nearest[windows[best]][tuple(cell)]
        on_partner = (nearest == partner) & (ratios > 1)
        if sum(posterior[k][on_partner[windows[k]]].sum() for k in likely) > OPTIONS.min_confidence * masses.sum():
            matches.append((index, partner))
    similarity = np.array([cameras[pivot], np.exp(logs[best]), shifts[tuple(cell)]])
    seen_from, centers = (moved(places, similarity) for places in (cameras[walls["image"]], walls["center"]))
    is_trusted = len({partner for _, partner in matches}) >= OPTIONS.min_matches and _is_hidden(
        seen_from, centers, mapped
    ).sum() <= OPTIONS.max_hidden_share * len(matches)
    return (np.array(matches), similarity) if is_trusted else nothing


def moved(places: Array, similarity: Array) -> Array:
    pivot, factor, shift = similarity
    return np.asarray(pivot + shift + factor * (places - pivot))


def nearest_matches(model: Reconstruction, covariances: Array, walls: Array, mapped: MappedWalls) -> Array:
    """Matches the walls of an anchored model, but only those across which its position is already known."""
    across, along, turns = _offsets(walls["center"][:, None], walls[:, None], mapped)
    arms, normals = walls["center"] - in_plan(model.centers[walls["image"]]), walls["normal"]
    jacobians, lever = np.zeros((len(walls), 7)), arms.conj() * normals
    jacobians[:, [0, 1, 5, 6]] = np.column_stack([normals.real, normals.imag, lever.imag, lever.real])
    sigma = np.hypot(mapped.sigma_m, OPTIONS.bend_m)
    is_known = np.einsum("ni,nij,nj->n", jacobians, covariances[walls["image"]], jacobians) < (2 * sigma) ** 2
    squares = np.where(along > 0, np.inf, (across / sigma) ** 2 + (turns / OPTIONS.angle_rad) ** 2 / 2)
    found = np.flatnonzero(is_known & (squares.min(axis=1) < OPTIONS.gate_sigmas**2))
    return np.column_stack([found, squares[found].argmin(axis=1)])


def wall_landmarks(model: Reconstruction, walls: Array, mapped: MappedWalls, matches: Array) -> Array:
    """Returns a `LANDMARK` for each match. The pieces of one mapped wall share its error, and so its weight."""
    own, partner = walls[matches[:, 0]], matches[:, 1]
    landmarks, normals = np.zeros(len(own), LANDMARK), mapped.normals[partner]
    landmarks["image"], landmarks["point"] = own["image"], mapped.origin
    arms = np.column_stack([own["center"].real, own["center"].imag, own["height"]]) - model.centers[own["image"]]
    landmarks["arm"] = np.einsum("nij,nj->ni", model.rotations[own["image"]], arms)
    middles = mapped.ends[partner].mean(axis=1)
    landmarks["target"] = np.column_stack([middles.real, middles.imag, own["height"]])
    landmarks["normal"][:, :2] = np.column_stack([normals.real, normals.imag])
    landmarks["weight"] = 1 / (mapped.sigma_m**2 * np.bincount(partner)[partner])
    return landmarks


def _grid(half: int) -> Array:
    steps = OPTIONS.cell_m * np.arange(-half, half + 1)
    return np.asarray(steps + 1j * steps[:, None])


def _log_prior(covariance: Array, logs: Array, shifts: Array) -> Array:
    """Student's t over the log scale and heading, and another over the shift that is left, given those."""
    step = np.abs(logs[logs != 0]).min(initial=1)
    covariance = covariance + np.diag(np.array([OPTIONS.cell_m, OPTIONS.cell_m, step, step]) ** 2 / 4)
    gain = covariance[:2, 2:] @ np.linalg.inv(covariance[2:, 2:])
    remaining = OPTIONS.shift_ratio**2 * (covariance[:2, :2] - gain @ covariance[2:, :2])

    def log_density(values: Array, scale: Array) -> Array:
        squares = (values @ np.linalg.inv(scale) * values).sum(axis=-1)
        return np.asarray(np.log1p(squares / OPTIONS.tail_dof) * -(OPTIONS.tail_dof + 2) / 2, np.float32)

    shifts, logs = (np.stack([each.real, each.imag], axis=-1) for each in (shifts, logs))
    return np.array(
        [log_density(log, covariance[2:, 2:]) + log_density(shifts - gain @ log, remaining) for log in logs]
    )


def _offsets(places: Array, walls: Array, mapped: MappedWalls) -> tuple[Array, Array, Array]:
    """With walls at `places`, returns how far they lie before each mapped one, how far from overlapping it by most of
    the shorter's length, and the angle between them.
    """
    local, halves = (places - mapped.ends.mean(axis=1)) / mapped.normals, abs(np.diff(mapped.ends)[:, 0]) / 2
    slack = np.abs(halves - walls["half_length"]) + np.minimum(halves, walls["half_length"])
    return local.real, (np.abs(local.imag) - slack).clip(0), np.angle(walls["normal"] / mapped.normals)


def _likelihood_ratios(wall: Array, mapped: MappedWalls, half: int, angle_rad: float) -> tuple[Array, Array] | None:
    """Returns, for each displacement of a wall, its likelihood ratio and the mapped wall that gives it."""
    across, along, turns = _offsets(wall["center"], wall, mapped)
    is_near = np.hypot(across, along) < np.sqrt(2) * half * OPTIONS.cell_m
    if not len(partners := np.flatnonzero(is_near & (np.abs(turns) < 3 * angle_rad))):
        return None
    sigma = np.hypot(mapped.sigma_m, OPTIONS.bend_m)
    places, candidates = wall["center"] + _grid(half)[..., None], MappedWalls(mapped.ends[partners], 0, 0)
    across, along, turns = _offsets(places, wall, candidates)
    densities = np.exp(-((across / sigma) ** 2 + along**2 + (turns / angle_rad) ** 2).astype(np.float32) / 2)
    density = densities.max(axis=2)
    # By chance, the walls around would face any way, or else the same way as they do.
    lengths = np.minimum(abs(np.diff(mapped.ends[is_near])), 2 * half * OPTIONS.cell_m).sum()
    at_random = lengths * sigma * angle_rad / (2 * np.pi * (half * OPTIONS.cell_m) ** 2)
    chance = OPTIONS.aligned_share * density.mean() + (1 - OPTIONS.aligned_share) * at_random
    return density / chance, partners[densities.argmax(axis=2)]


def _collinear_counts(walls: Array) -> Array:
    """Pieces of one facade would all match together by chance, so each has less than a whole vote."""
    local = (walls["center"][:, None] - walls["center"]) / walls["normal"]
    is_parallel = np.abs(np.angle(walls["normal"][:, None] / walls["normal"])) < 2 * OPTIONS.angle_rad
    is_adjacent = np.abs(local.imag) < 2 * (walls["half_length"][:, None] + walls["half_length"])
    return np.asarray((is_parallel & is_adjacent & (np.abs(local.real) < 2 * OPTIONS.cell_m)).sum(axis=1))


def _is_hidden(cameras: Array, places: Array, mapped: MappedWalls) -> Array:
    """Masks the places that their cameras could only have seen through a mapped wall."""
    start, end = ((each[:, None] - mapped.ends.mean(axis=1)) / mapped.normals for each in (cameras, places))
    crosses = (start.real * end.real < 0) & (np.abs(end.real) > OPTIONS.hidden_m)
    crossing = start.imag + (end.imag - start.imag) * start.real / np.where(crosses, (start - end).real, 1)
    return np.asarray((crosses & (np.abs(crossing) < abs(np.diff(mapped.ends)[:, 0]) / 2 - 1)).any(axis=1))
