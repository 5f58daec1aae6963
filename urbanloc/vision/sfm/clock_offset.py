"""Estimates by how much a GPS track's clock differs from the camera's, and corrects the fixes that came from it.

A fix that is late lies where the camera was a moment earlier. The reconstruction says where that was, so the offset is
the one at which its trajectory fits the fixes best. Only turns and changes of speed can tell it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.georeference import align_to_priors
from urbanloc.vision.sfm.priors import OUTLIER_SIGMAS, Priors
from urbanloc.vision.sfm.view_graph import View


class ClockOffsetOptions(NamedTuple):
    min_images: int = 8  # A similarity and an offset are five unknowns, and the noise must be measured too.
    prior_s: float = 1.0  # The scale of a Cauchy prior. Clocks are set to the second, and a few are far off.
    max_offset_s: float = 30.0  # Beyond it, a car's photos are in the wrong tile.
    max_share: float = 0.35  # Of the drive's duration, since the trajectory is extrapolated by as much.
    steps: int = 150  # Of the search, on each side of zero. They are finest there.
    correlation_s: float = 2.0  # Fixes that are closer in time share most of their error.
    min_noise: float = 0.1  # In stated sigmas. A track that is smoother than this still drifts.


OPTIONS = ClockOffsetOptions()


def correct_clock_offsets(
    model: Reconstruction, priors: Priors, views: Sequence[View]
) -> tuple[Reconstruction, Priors]:
    """Moves each tracked fix to the moment of its photo, and fits the georeferenced model to the result."""
    if not (offsets := estimate_clock_offsets(model.centers, priors.positions, views)):
        return model, priors
    aligned = model
    # The correction is a piece of the trajectory, whose scale and heading improve with the first pass.
    for _ in range(2):
        corrected = replace(priors, positions=priors.positions + _corrections(aligned.centers, views, offsets))
        aligned = align_to_priors(aligned, corrected)
    return aligned, corrected


def estimate_clock_offsets(centers: Array, fixes: Array, views: Sequence[View]) -> dict[str, float]:
    """Returns by how many seconds each sequence's track is late, as the maximum of its posterior.

    `centers` and `fixes` are (N, 3), and the model need only be level. Other sequences in it help to hold it in place.
    """
    if not (drives := _drives(views)):
        return {}
    plan, targets = _complex(centers - centers.mean(axis=0)), _complex(fixes - fixes.mean(axis=0))
    weights, readings = np.array([view.accuracy_m for view in views]) ** -2.0, np.ones(len(views))
    for members, seconds in drives.values():
        readings[members] = np.minimum(1, np.gradient(seconds) / OPTIONS.correlation_s)
    offsets, shifted = {}, plan.copy()
    for sequence, (members, seconds) in [*drives.items()] * (1 if len(drives) == 1 else 2):
        reach = min(OPTIONS.max_offset_s, OPTIONS.max_share * seconds[-1])
        trials = reach * np.sinh(np.linspace(-4, 4, 2 * OPTIONS.steps + 1)) / np.sinh(4)
        candidates = np.tile(shifted, (len(trials), 1))
        candidates[:, members] = _complex(_trajectory(seconds, centers[members], seconds - trials[:, None]))
        candidates[:, members] -= _complex(centers.mean(axis=0))
        variances = _residual_variances(candidates, targets, weights, readings) + OPTIONS.min_noise**2
        # The noise is unknown, so it is integrated out. The similarity uses up two readings.
        cost = max(0, readings.sum() - 2) * np.log(variances) + np.log1p((trials / OPTIONS.prior_s) ** 2)
        offsets[sequence], shifted = float(trials[cost.argmin()]), candidates[cost.argmin()]
    return offsets


def _drives(views: Sequence[View]) -> dict[str, tuple[Array, Array]]:
    """For each sequence that has a track, the indices of its views and their seconds from the first, in order."""
    times, sequences = np.array([view.track_time_s for view in views]), np.array([view.sequence for view in views])
    drives = {}
    for sequence in np.unique(sequences[np.isfinite(times)]).tolist():
        members = np.flatnonzero((sequences == sequence) & np.isfinite(times))
        seconds, first = np.unique(times[members], return_index=True)
        if len(first) >= OPTIONS.min_images:
            drives[sequence] = members[first], seconds - seconds[0]
    return drives


def _corrections(centers: Array, views: Sequence[View], offsets: dict[str, float]) -> Array:
    corrections = np.zeros_like(centers)
    for sequence, (members, seconds) in _drives(views).items():
        corrections[members] = centers[members] - _trajectory(seconds, centers[members], seconds - offsets[sequence])
    return corrections


def _trajectory(seconds: Array, centers: Array, at: Array) -> Array:
    """Interpolates with no overshoot at a stop, and goes straight on beyond either end."""
    inside = at.clip(seconds[0], seconds[-1])
    first, last = ((centers[i] - centers[j]) / (seconds[i] - seconds[j]) for i, j in ((2, 0), (-1, -3)))
    beyond = (at - inside)[..., None]
    return np.asarray(PchipInterpolator(seconds, centers)(inside) + beyond * np.where(beyond < 0, first, last))


def _residual_variances(plans: Array, targets: Array, weights: Array, readings: Array) -> Array:
    """Fits a 2D similarity to each row of `plans` by IRLS. Returns its mean Cauchy loss on an axis, in variances."""
    robust = np.broadcast_to(weights * readings, plans.shape)
    for _ in range(3):
        shares = robust / robust.sum(axis=1, keepdims=True)
        a, b = (points - (shares * points).sum(axis=1, keepdims=True) for points in (plans, targets))
        factors = (shares * a.conj() * b).sum(axis=1) / ((shares * abs(a) ** 2).sum(axis=1) + 1e-30)
        squares = abs(factors[:, None] * a - b) ** 2 * weights / OUTLIER_SIGMAS**2
        robust = weights * readings / (1 + squares)
    return np.asarray(OUTLIER_SIGMAS**2 / 2 * np.log1p(squares) @ readings / readings.sum())


def _complex(points: Array) -> Array:
    return np.asarray(points[..., 0] + 1j * points[..., 1])
