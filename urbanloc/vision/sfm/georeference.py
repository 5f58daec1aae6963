"""Puts a reconstruction on the map: upright, to scale, and on its GPS fixes."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.similarity import carried, place

MAX_SCALE_SIGMA = 0.75
HYPOTHESES = 200


def put_on_map(scene: Scene, up: Array, priors: Priors) -> Scene | None:
    """From any frame and scale. None if the fixes are too close together to give a scale."""
    level = Rotation.align_vectors([0, 0, 1], up)[0].as_matrix()
    centers = (scene.centers - scene.centers.mean(axis=0)) @ level.T
    plan, fixes = (points[:, 0] + 1j * points[:, 1] for points in (centers, priors.positions))
    weights = priors.position_weights[:, 0]
    factor, offset = _fit_plan(plan, fixes, weights)
    if not abs(factor) * np.sqrt(weights @ abs(plan) ** 2) > 1 / MAX_SCALE_SIGMA:
        return None
    turn = Rotation.from_euler("z", np.angle(factor)).as_matrix()
    centers = abs(factor) * centers @ turn.T + (offset.real, offset.imag, 0)
    if (has_height := priors.position_weights[:, 2] > 0).any():
        centers[:, 2] += np.median((priors.positions - centers)[has_height, 2])
    return settle(
        carried(scene, scene.rotations @ (turn @ level).T, centers, np.full(len(centers), abs(factor))), priors
    )


def settle(scene: Scene, priors: Priors) -> Scene:
    """The similarity that suits the priors best, which bundle adjustment approaches only slowly."""
    whole = np.ones(len(scene.image_ids))
    placed = place(scene.rotations, scene.centers, priors, whole, scene.image_ids, whole)
    return carried(scene, placed.rotations, placed.centers, placed.scales)


def discount_fixes(scene: Scene, priors: Priors) -> Priors:
    """GPS errors wander slowly, so many fixes are worth few. The residuals show how few, and if they were oversold."""
    weights = priors.position_weights.copy()
    for axes in (slice(0, 2), slice(2, 3)):
        known = weights[:, axes.start] > 0
        if known.sum() > 5:
            misfit = ((scene.centers - priors.positions) * np.sqrt(weights))[known, axes].clip(-4, 4)
            correlation = np.clip((misfit[1:] * misfit[:-1]).sum() / (misfit**2).sum().clip(1e-12), 0, 0.95)
            fixes_per_reading = min((1 + correlation) / (1 - correlation), known.sum() / 3)
            weights[:, axes] /= fixes_per_reading * max(1, (misfit**2).mean())
    return replace(priors, position_weights=weights)


def _fit_plan(plan: Array, fixes: Array, weights: Array) -> tuple[complex, complex]:
    """`factor * plan + offset` is near most fixes. Places are complex numbers."""
    a, b = np.random.default_rng(0).integers(len(plan), size=(2, HYPOTHESES))
    factors = (fixes[a] - fixes[b]) / np.where(plan[a] == plan[b], np.inf, plan[a] - plan[b])
    squares = abs(factors[:, None] * (plan - plan[a, None]) + fixes[a, None] - fixes) ** 2 * weights
    best = squares[np.log1p(squares / 9).sum(axis=1).argmin()]
    trusted = weights / (1 + best / 9)
    plan_mean, fix_mean = np.average(plan, weights=trusted), np.average(fixes, weights=trusted)
    factor = trusted @ ((plan - plan_mean).conj() * (fixes - fix_mean)) / (trusted @ abs(plan - plan_mean) ** 2 + 1e-30)
    return complex(factor), complex(fix_mean - factor * plan_mean)
