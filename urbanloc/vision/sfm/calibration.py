"""Tests stated focal lengths against the photos, by a score test on the adjusted reconstruction.

A focal length that is several times off still fits a straight drive to a fraction of a pixel, in a world that is
stretched along the road. Its tight prior holds it there, but one Gauss-Newton step without that prior shows the error.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.priors import LENS_SIGMAS
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.bundle import SharedIntrinsics, focal_steps
from urbanloc.vision.sfm.priors import OUTLIER_SIGMAS, Priors
from urbanloc.vision.sfm.view_graph import View


class CalibrationOptions(NamedTuple):
    max_error: float = 0.3  # Of the log focal length. A tag that is off by a factor of two has 0.7.
    max_step: float = 0.1  # Likewise, for a guess, which adjustment is free to move.
    max_sigma: float = 0.15  # Of an unusual or a replaced log focal length. Objects' sizes err by as much.
    min_images: int = 3  # Of one lens. The many lenses that have fewer would fail the test by chance.
    free_sigma: float = 10.0  # Of the log focal length, which amounts to no prior.
    max_factor: float = 4.0  # By which one step may change a focal length, since the step is only linear.
    usual_focals: tuple[float, float] = (0.3, 1.3)  # Over the image's diagonal: lenses from 13 to 56 mm.


OPTIONS = CalibrationOptions()


class FocalTest(NamedTuple):
    """Each array has an entry for each image of the reconstruction."""

    focals: Array  # In pixels, as the photos alone give them.
    is_rejected: Array
    is_doubtful: Array  # The photos can neither confirm an unusual tag, nor replace one that they rejected.


def check_focal_lengths(
    model: Reconstruction, priors: Priors, views: Sequence[View], noise_px: Array, was_stated: Array
) -> FocalTest:
    """Tests the lenses of the model's images. `was_stated` masks those that were not guesses from the start."""
    lenses = SharedIntrinsics.of(views)
    is_tested = np.array([view.camera.projection != SPHERICAL for view in views])
    lenses.weights[lenses.group[is_tested]] = np.array([OPTIONS.free_sigma, *LENS_SIGMAS["guess"][1:]]) ** -2
    steps, sigmas = (each[lenses.group] for each in focal_steps(model, priors, lenses, noise_px, 1.0))
    is_tested &= np.bincount(lenses.group)[lenses.group] >= OPTIONS.min_images
    sources, adjusted = np.array([view.calibration for view in views]), model.lenses[:, 0]

    is_guess = sources == "guess"
    is_replacement = is_guess & was_stated  # It owes nothing to its prior, so any step counts.
    errors = np.where(is_guess, steps, steps + np.log(adjusted / lenses.stated[:, 0]))
    noise = np.where(is_replacement, 1, OUTLIER_SIGMAS) * sigmas
    is_rejected = np.abs(errors) > np.maximum(np.where(is_guess, OPTIONS.max_step, OPTIONS.max_error), noise)
    # The residuals of a small turn are linear in the inverse square of the focal length, not in its logarithm.
    focals = adjusted / np.sqrt((1 - 2 * steps).clip(OPTIONS.max_factor**-2, OPTIONS.max_factor**2))
    relative = adjusted / np.hypot(*model.sizes.T)
    is_unusual = (sources == "exif") & (relative != relative.clip(*OPTIONS.usual_focals))
    is_doubtful = (is_unusual | is_replacement) & (sigmas > OPTIONS.max_sigma)
    return FocalTest(focals, is_tested & is_rejected, is_tested & is_doubtful)


def with_guessed_focals(views: Sequence[View], indices: Array, focals: Array) -> list[View]:
    """Gives these focal lengths in pixels, as guesses, to the views at `indices` and to all that share their lenses."""
    lenses = SharedIntrinsics.of(views)
    factors = np.ones(len(lenses.weights))
    factors[lenses.group[indices]] = focals / lenses.stated[indices, 0]

    def guessed(view: View, factor: float) -> View:
        fx, fy, *rest = view.camera.lens
        return replace(view, camera=replace(view.camera, lens=(fx * factor, fy * factor, *rest)), calibration="guess")

    each = zip(views, factors[lenses.group].tolist(), strict=True)
    return [view if factor == 1 else guessed(view, factor) for view, factor in each]


def with_shared_focals(views: Sequence[View], models: Sequence[Reconstruction]) -> list[View] | None:
    """Hands a focal length that overruled a stated one to the photos of that lens in other models, or in none.

    Returns None if there are no such photos.
    """
    number, lenses = {view.image_id: index for index, view in enumerate(views)}, SharedIntrinsics.of(views)
    focals, sizes = lenses.stated[:, 0].copy(), np.zeros(len(views))
    for model in models:
        held = [number[image_id] for image_id in model.image_ids.tolist()]
        focals[held], sizes[held] = model.lenses[:, 0], len(held)
    is_overruled = is_far_from_stated(focals, lenses.stated[:, 0]) & [view.calibration != "guess" for view in views]
    if np.sum(np.isin(lenses.group, lenses.group[is_overruled]) & ~is_overruled) < OPTIONS.min_images:
        return None
    largest_last = np.flatnonzero(is_overruled)[np.argsort(sizes[is_overruled], kind="stable")]
    return with_guessed_focals(views, largest_last, focals[largest_last])


def is_far_from_stated(focals: Array, stated: Array) -> Array:
    return np.asarray(np.abs(np.log(focals / stated)) > OPTIONS.max_error)
