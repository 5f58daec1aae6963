"""The posterior over a 2D similarity that lays a reconstruction's walls on mapped ones, evaluated on a grid.

Each mapped wall votes with its likelihood ratio: how much more of it the reconstructed walls cover than they would by
chance. Trees, hedges and houses that the map lacks thus have no vote.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm.walls import wall_offsets


class SearchOptions(NamedTuple):
    cell_m: float = 0.25  # About the error of a footprint.
    reach_m: tuple[float, float] = (7.0, 16.0)  # The least and the most that is searched around the fit to GPS.
    reach_sigmas: float = 3.5  # Of that fit, for its position, heading and scale.
    max_turn: float = 0.25  # In radians, and of the log scale. With more freedom, any walls would fit.
    max_steps: int = 14  # Of heading and of scale, to either side. Where GPS is poor, the steps grow.
    tail_dof: float = 3.0  # Of Student's t, since a drive's bias and a wall's offset are at times several sigmas.
    angle_rad: float = np.radians(3)  # Between a piece of wall and its footprint.
    aligned_share: float = 0.2  # The chance that unrelated walls would run the same way, and as near, as these do.
    clutter: float = 0.002  # The share of a mapped wall that pieces of trees and hedges cover by chance.
    samples: int = 200  # They give a probability to about 3%.


OPTIONS = SearchOptions()


class Posterior(NamedTuple):
    """A similarity is its complex pivot, factor and shift."""

    best: Array
    samples: Array
    log_odds: float  # The logarithm of the Bayes factor, against mapped walls that each stand anywhere nearby.


def search_similarity(
    pivot: complex, prior: Array, walls: Array, mapped: Array, seen_shares: Array, sigma_m: float
) -> Posterior:
    """`walls` and `mapped` are `WALL`s, and `seen_shares` the chances that each mapped one was reconstructed. `prior`
    is the covariance of the model's x and y at the `pivot`, its log scale and its heading.
    """
    sigmas = np.sqrt(prior.diagonal())
    half = round(float(np.clip(OPTIONS.reach_sigmas * sigmas[:2].max(), *OPTIONS.reach_m)) / OPTIONS.cell_m)
    reaches = np.minimum(OPTIONS.reach_sigmas * sigmas[2:], OPTIONS.max_turn)
    step = max(2 * OPTIONS.cell_m / np.quantile(abs(walls["center"] - pivot), 0.8), reaches.max() / OPTIONS.max_steps)
    counts = np.ceil(reaches / step).astype(int)
    logs = step * np.array([complex(*steps) for steps in product(*(range(-n, n + 1) for n in counts))])
    shifts, angle_rad = _grid(half), np.hypot(OPTIONS.angle_rad, min(sigmas[3], OPTIONS.max_turn))
    scores, size = _log_prior(prior, logs, shifts), len(shifts)
    prior_mass = np.exp(scores).sum()

    # A wall's votes are mapped once, over the model's displacement there. Each heading and scale reads a window.
    for wall, share, count in zip(mapped, seen_shares, _collinear_counts(mapped), strict=True):
        moves = (np.expm1(logs) * (wall["center"] - pivot) / OPTIONS.cell_m).round()
        margin = int(np.abs([moves.real, moves.imag]).max())
        if (covered := _coverage(wall, walls, half + margin, sigma_m, angle_rad)) is not None:
            on_average = covered[margin : margin + size, margin : margin + size].mean()
            gain = share / (1 - share) / (OPTIONS.aligned_share * on_average + OPTIONS.clutter)
            # The ratio averages 1 over the shifts, so a wall earns nothing for merely having a parallel one nearby.
            votes = (np.log((1 + gain * covered) / (1 + gain * on_average)) / np.sqrt(count)).astype(np.float32)
            corners = np.column_stack([moves.imag, moves.real]).astype(int) + margin
            for score, (row, column) in zip(scores, corners.tolist(), strict=True):
                score += votes[row : row + size, column : column + size]

    cumulative = np.exp(scores - scores.max()).cumsum(dtype=float)
    drawn = np.searchsorted(cumulative, cumulative[-1] * (np.arange(OPTIONS.samples) + 0.5) / OPTIONS.samples)
    turns, rows, columns = np.unravel_index([scores.argmax(), *drawn], scores.shape)
    similarities = np.column_stack([np.full(len(turns), pivot), np.exp(logs[turns]), shifts[rows, columns]])
    return Posterior(similarities[0], similarities[1:], scores.max() + np.log(cumulative[-1] / prior_mass))


def _grid(half: int) -> Array:
    steps = OPTIONS.cell_m * np.arange(-half, half + 1)
    return np.asarray(steps + 1j * steps[:, None])


def _log_prior(covariance: Array, logs: Array, shifts: Array) -> Array:
    """Student's t over the log scale and heading, and another over the shift that is left, given those."""
    step = np.abs(logs[logs != 0]).min(initial=1)
    covariance = covariance + np.diag(np.array([OPTIONS.cell_m, OPTIONS.cell_m, step, step]) ** 2 / 4)
    gain = covariance[:2, 2:] @ np.linalg.inv(covariance[2:, 2:])
    remaining = covariance[:2, :2] - gain @ covariance[2:, :2]

    def log_density(values: Array, scale: Array) -> Array:
        squares = (values @ np.linalg.inv(scale) * values).sum(axis=-1)
        return np.asarray(np.log1p(squares / OPTIONS.tail_dof) * -(OPTIONS.tail_dof + 2) / 2, np.float32)

    shifts, logs = (np.stack([each.real, each.imag], axis=-1) for each in (shifts, logs))
    return np.array(
        [log_density(log, covariance[2:, 2:]) + log_density(shifts - gain @ log, remaining) for log in logs]
    )


def _coverage(mapped: Array, walls: Array, half: int, sigma_m: float, angle_rad: float) -> Array | None:
    """Returns the share of one mapped wall that the walls cover at each displacement, or None if none can reach it."""
    reach = np.sqrt(2) * half * OPTIONS.cell_m + mapped["half_length"] + walls["half_length"]
    is_parallel = np.abs(np.angle(walls["normal"] / mapped["normal"])) < 3 * angle_rad
    if not len(near := walls[is_parallel & (abs(walls["center"] - mapped["center"]) < reach)]):
        return None
    displacements = _grid(half)
    lengths = np.zeros(displacements.shape)
    for wall in near:
        across, overlaps, turn = wall_offsets(wall, mapped, displacements)
        closeness = (1 + (across / sigma_m) ** 2 / OPTIONS.tail_dof) ** (-(OPTIONS.tail_dof + 1) / 2)
        lengths += overlaps * closeness * np.exp(-((turn / angle_rad) ** 2) / 2)
    return np.asarray(lengths / (2 * mapped["half_length"])).clip(max=1)


def _collinear_counts(walls: Array) -> Array:
    """The fronts along one building line would all match together by chance, so each has less than a whole vote."""
    local = (walls["center"][:, None] - walls["center"]) / walls["normal"]
    is_parallel = np.abs(np.angle(walls["normal"][:, None] / walls["normal"])) < 2 * OPTIONS.angle_rad
    is_adjacent = np.abs(local.imag) < 2 * (walls["half_length"][:, None] + walls["half_length"])
    return np.asarray((is_parallel & is_adjacent & (np.abs(local.real) < 2 * OPTIONS.cell_m)).sum(axis=1))
