"""The error model of GPS fixes: each drive has a bias, and a scatter about it that is learned from the residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.walls import in_plan


class FixOptions(NamedTuple):
    min_fixes: int = 6  # Fewer residuals tell less of a receiver than its stated accuracy does.
    min_scatter_m: float = 1.0  # A receiver that smooths its track hides its errors from the residuals.
    min_readings: int = 3  # However correlated a drive's fixes are, they give its place, heading and scale.
    wild_sigmas: float = 6.0  # A fix that is this far out is an outlier.
    wild_weight: float = 1e-3  # It keeps so much of its weight, since a weight of 0 means that there is no fix.
    bias_over_scatter: float = 0.7  # No fit sees the bias, but receivers that scatter more also drift more.
    bias_over_stated: float = 0.8  # This is the least, since a smooth track may be as far off as it says.
    max_stated_bias_m: float = 1.5  # Larger stated accuracies are mostly a default, or a bound.
    bias_length_m: float = 400.0  # A receiver's errors last for about a minute, in which a car drives this far in town.
    loose_bias_ratio: float = 2.0  # Against landmarks, a bias may be this much larger, since nothing has measured it.
    max_exact_residual_m: float = 0.4  # Fixes that the photos cannot follow this closely are not exact after all.


OPTIONS = FixOptions()
_PLAN, _HEIGHT = slice(0, 2), slice(2, 3)


def weigh_fixes(model: Reconstruction, priors: Priors) -> Priors:
    """Replaces the stated accuracies by variance component estimation, with the effective sample size from the
    residuals' autocorrelation. Exact fixes keep theirs.
    """
    weights, receivers = priors.position_weights.copy(), priors.receivers.copy()
    residuals = priors.antennas(model.rotations, model.centers) - priors.positions
    for drive in np.unique(receivers["drive"]):
        for axes, ratio in ((_PLAN, 1.0), (_HEIGHT, SENSORS.gnss_vertical_ratio)):
            if not len(own := np.flatnonzero((receivers["drive"] == drive) & (weights[:, axes.start] > 0))):
                continue
            sigmas = weights[own, axes.start] ** -0.5
            stated = float(np.median(sigmas))
            bias = min(OPTIONS.bias_over_stated * stated, ratio * OPTIONS.max_stated_bias_m)
            is_held = stated <= ratio * SENSORS.exact_m
            is_held &= np.median(np.linalg.norm(residuals[own, axes], axis=1)) < OPTIONS.max_exact_residual_m
            scatter = stated
            if len(own) >= OPTIONS.min_fixes and not is_held:
                centred = residuals[own, axes] - np.median(residuals[own, axes], axis=0)
                factor, fixes_per_reading = _variance_factor(centred / sigmas[:, None])
                scatter = max(factor * stated, min(stated, ratio * OPTIONS.min_scatter_m))
                weights[own, axes] *= (stated / scatter) ** 2 / fixes_per_reading
                # The robust loss sees only the lowered weights, by which a wild fix would look tame.
                is_wild = np.linalg.norm(centred, axis=1) > OPTIONS.wild_sigmas * scatter * sigmas / stated
                weights[own[is_wild], axes] *= OPTIONS.wild_weight
            receivers["bias_m"][own, axes] = max(bias, OPTIONS.bias_over_scatter * scatter)
    return replace(priors, position_weights=weights, receivers=receivers)


def _variance_factor(residuals: Array) -> tuple[float, float]:
    """Returns the true sigma over the stated, and how many fixes make one independent reading, from (N, K) residuals
    in stated sigmas and in the order of capture.
    """
    limit = 6 * np.median(np.abs(residuals)) + 1e-9  # This is four sigmas of a normal distribution.
    residuals = residuals.clip(-limit, limit)
    correlation = np.clip((residuals[1:] * residuals[:-1]).sum() / (residuals**2).sum().clip(1e-18), 0, 0.95)
    fixes_per_reading = min((1 + correlation) / (1 - correlation), len(residuals) / OPTIONS.min_readings)
    readings = residuals.size / fixes_per_reading
    factor = np.sqrt((residuals**2).mean() * len(residuals) / (len(residuals) - 2))  # The fit took up two.
    # The stated accuracy counts as one more reading, but never against a scatter that is plainly larger.
    return float(max(factor, factor ** (readings / (readings + 1)))), float(fixes_per_reading)


def allow_for_drift(priors: Priors) -> Priors:
    """Caps each drive's total weight in plan, so that its fixes yield to landmarks in heading and scale too.

    A bias that wanders turns and stretches the track, and the residuals do not show it. The cap is the white noise that
    would do the same as a Gauss-Markov process: a random walk over a short drive, and independent parts of a long one.
    """
    weights = priors.position_weights.copy()
    for drive in np.unique(priors.receivers["drive"]):
        own = np.flatnonzero((priors.receivers["drive"] == drive) & ~priors.is_exact)
        places, first = np.unique(priors.positions[own, :2], axis=0, return_index=True)  # Tiles share their halos.
        if len(places) > 1:
            lengths = np.sqrt(12 * places.var(axis=0).sum()) / OPTIONS.bias_length_m
            variance = priors.receivers["bias_m"][own, 0].max() ** 2 / (5 / lengths + lengths / 2)
            weights[own, _PLAN] /= max(1, variance * weights[own[first], 0].sum())
    return replace(priors, position_weights=weights)


def loosen_biases(priors: Priors) -> Priors:
    """Widens the biases in plan, so that a large one does not stretch a model between its fixes and its landmarks."""
    receivers = priors.receivers.copy()
    receivers["bias_m"][~priors.is_exact, _PLAN] *= OPTIONS.loose_bias_ratio
    return replace(priors, receivers=receivers)


def without_drift(model: Reconstruction, priors: Priors) -> Priors:
    """Turns, scales and shifts the inexact fixes onto a model that landmarks have placed. In bundle adjustment they
    then hold its shape, but do not pull it off the landmarks.
    """
    priors = without_biases(model, priors)
    own = ~priors.is_exact & (priors.position_weights[:, 0] > 0)
    fixes, antennas = (
        in_plan(each[own]) for each in (priors.positions, priors.antennas(model.rotations, model.centers))
    )
    design, roots = (
        np.column_stack([np.ones(own.sum()), antennas - antennas[:1]]),
        priors.position_weights[own, :1] ** 0.5,
    )
    moves = design @ np.linalg.lstsq(roots * design, roots[:, 0] * (antennas - fixes))[0]
    priors.positions[own, _PLAN] += np.column_stack([moves.real, moves.imag])
    return priors


def without_biases(model: Reconstruction, priors: Priors) -> Priors:
    """Takes each drive's bias off its fixes, for bundle adjustment, which has no unknown for it."""
    residuals = priors.antennas(model.rotations, model.centers) - priors.positions
    positions = priors.positions.copy()
    for drive in np.unique(priors.receivers["drive"]):
        for axis in range(3):
            own = (priors.receivers["drive"] == drive) & (priors.position_weights[:, axis] > 0)
            if own.any():
                ratio = priors.position_weights[own, axis] @ priors.receivers["bias_m"][own, axis] ** 2
                offset = np.median(residuals[own, axis])
                # A bias has heavy tails, so one that is far beyond its sigma is taken off whole.
                ratio *= 1 + (offset / priors.receivers["bias_m"][own, axis].max().clip(SENSORS.exact_m)) ** 2
                positions[own, axis] += offset * ratio / (1 + ratio) * (not priors.is_exact[own].any())
    return replace(priors, positions=positions)
