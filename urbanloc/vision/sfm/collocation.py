"""The horizontal error that is left where landmarks or exact fixes hold a map, by least-squares collocation (kriging).

The error field is a similarity, as uncertain as GPS alone leaves it, plus a smooth deformation of the reconstruction.
Each wall, mark or exact fix measures that field at one place and along one axis. The size of the deformation is
estimated from the residuals, and stays near its prior where those are few.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm.landmarks import world_arms
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.similarity import Alignment, group_means
from urbanloc.vision.sfm.walls import in_plan


class CollocationOptions(NamedTuple):
    drifts: tuple[tuple[float, float], ...] = ((0.12, 30.0), (0.5, 250.0))  # Metres that SfM bends over a distance.
    drift_factors: tuple[float, ...] = (0.1, 0.4, 1.0, 2.5)  # These are equally likely. A poor lens has the largest.
    exact_cell_m: float = 15.0  # One exact fix in each such square is enough, and keeps the covariance small.
    max_wall_residual_m: float = 2.0  # Beyond it, a tile matched the wrong wall, and its neighbours overruled it.
    held_m: float = 0.02  # Along each axis, of a camera that is held.


OPTIONS = CollocationOptions()

IN_PLAN = np.array([0, 1, 6, 5])  # Where x, y, the log scale and the heading are in an `Alignment`'s covariance.
OBSERVATION = np.dtype([("place", "c16"), ("axis", "c16"), ("residual", "f8"), ("variance", "f8")])


def drift_covariance(first: Array, second: Array) -> Array:
    """Returns the covariance of a reconstruction's deformation along one axis, between places given as x + yj. It is
    Matern's of order 3/2, since heading and scale take a random walk.
    """
    distances = np.sqrt(3) * np.abs(first[:, None] - second)
    return np.asarray(
        sum(sigma**2 * (1 + distances / over) * np.exp(-distances / over) for sigma, over in OPTIONS.drifts)
    )


def horizontal_variances(
    placed: Alignment, priors: Priors, image_ids: Array, free_covariances: Array, wanted: Array
) -> Array:
    """Returns the expected squared error in plan of the `wanted` cameras. All the cameras must be of one connected
    model, which is `placed` on the priors. `free_covariances` are those of its alignment without landmarks.
    """
    cameras, exact = in_plan(placed.centers), _exact_observations(placed, priors)
    seen = np.concatenate([exact, _landmark_observations(placed, priors.landmarks, image_ids)])
    pivot = np.abs(cameras - cameras.mean()).argmin()
    prior = free_covariances[pivot][np.ix_(IN_PLAN, IN_PLAN)]
    jacobian = similarity_jacobian(seen["place"] - cameras[pivot], seen["axis"])
    rigid = jacobian @ prior @ jacobian.T
    bends = drift_covariance(seen["place"], seen["place"]) * (seen["axis"][:, None] / seen["axis"]).real

    def factorized(drift: float) -> tuple[Array, Array]:
        root = cholesky(rigid + drift * bends + np.diag(seen["variance"]), lower=True)
        return root, solve_triangular(root, seen["residual"], lower=True)

    # Bundle adjustment has bent the model onto its exact fixes, so their residuals are left out of the likelihood.
    trials = (factorized(factor**2) for factor in OPTIONS.drift_factors)
    costs = np.array([(np.log(root.diagonal()) + whitened**2 / 2)[len(exact) :].sum() for root, whitened in trials])
    drift = np.average(OPTIONS.drift_factors, weights=np.exp(costs.min() - costs)) ** 2
    root, whitened = factorized(drift)

    places = cameras[wanted]
    shared = drift * drift_covariance(seen["place"], places)
    variances = np.full(len(places), 2 * drift * drift_covariance(places[:1], places[:1]).item())
    for axis in (1 + 0j, 1j):
        own = similarity_jacobian(places - cameras[pivot], np.full(len(places), axis))
        cross = jacobian @ prior @ own.T + shared * (seen["axis"] / axis).real[:, None]
        gains = solve_triangular(root, cross, lower=True)
        # The poses do not follow the residuals that are left, so the error that those predict counts too.
        variances += (own @ prior * own).sum(axis=1) - (gains**2).sum(axis=0) + (whitened @ gains) ** 2
    variances += 2 * OPTIONS.held_m**2
    # The exact fixes that were thinned out hold their own cameras all the same.
    is_exact, weights = priors.is_exact[wanted], priors.position_weights[wanted, 0]
    variances[is_exact] = np.minimum(variances[is_exact], 2 * (OPTIONS.held_m**2 + 1 / weights[is_exact]))
    return variances


def similarity_jacobian(arms: Array, axes: Array) -> Array:
    """Returns how far the ends of `arms` move along `axes`, by a shift in x and y, the log scale and the heading."""
    levers = arms.conj() * axes
    return np.column_stack([axes.real, axes.imag, levers.real, levers.imag])


def _exact_observations(placed: Alignment, priors: Priors) -> Array:
    exact = np.flatnonzero(priors.is_exact)
    exact = exact[np.unique(priors.positions[exact, :2] // OPTIONS.exact_cell_m, axis=0, return_index=True)[1]]
    offsets = (priors.antennas(placed.rotations, placed.centers) - priors.positions)[exact, :2]
    seen = np.zeros((len(exact), 2), OBSERVATION)
    seen["place"], seen["axis"] = in_plan(placed.centers[exact, None]), (1, 1j)
    seen["residual"], seen["variance"] = offsets, 1 / priors.position_weights[exact, :2]
    return seen.ravel()


def _landmark_observations(placed: Alignment, landmarks: Array, image_ids: Array) -> Array:
    """Returns one for each mark, and one for each mapped wall, however many pieces and tiles have seen it."""
    if not len(landmarks := landmarks[landmarks["weight"] > 0]):
        return np.zeros(0, OBSERVATION)
    image, is_wall, targets = landmarks["image"], landmarks["point"] < 0, in_plan(landmarks["target"])
    arms = in_plan(world_arms(landmarks, placed.rotations)) * placed.scales[image]
    places = in_plan(placed.centers[image]) + arms
    axes = np.where(is_wall, in_plan(landmarks["normal"]), 1j * np.exp(1j * np.angle(arms)))
    keys = np.column_stack([targets.real, targets.imag, np.where(is_wall, np.angle(axes), image_ids[image])])
    residuals = ((places - targets) / axes).real
    if (is_wrong := is_wall & (np.abs(residuals) > OPTIONS.max_wall_residual_m)).any():
        return _landmark_observations(placed, landmarks[~is_wrong], image_ids)
    _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    means = group_means(np.column_stack([places.real, places.imag, residuals]), group)
    seen = np.zeros(len(first), OBSERVATION)
    seen["place"], seen["axis"], seen["residual"] = in_plan(means), axes[first], means[:, 2]
    seen["variance"] = np.where(is_wall, landmarks["sigma_m"] ** 2, 1 / landmarks["weight"])[first]
    return seen
