"""Ties a georeferenced sub-model to control points, and to mapped walls or an orthophoto, and adjusts it on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import anchoring, control, markings
from urbanloc.vision.sfm.anchoring import MappedWalls
from urbanloc.vision.sfm.bundle import SharedIntrinsics, bundle_adjust, reprojection_errors
from urbanloc.vision.sfm.calibration import is_far_from_stated
from urbanloc.vision.sfm.fixes import allow_for_drift, loosen_biases, without_drift
from urbanloc.vision.sfm.georeference import fit_to_priors
from urbanloc.vision.sfm.landmarks import ORTHOPHOTO
from urbanloc.vision.sfm.mapper import OPTIONS, ROUNDS, Submodel, subsample_points
from urbanloc.vision.sfm.markings import Orthophoto
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.similarity import apply_poses
from urbanloc.vision.sfm.tracks import Tracks
from urbanloc.vision.sfm.view_graph import View, ViewGraph
from urbanloc.vision.sfm.walls import find_walls, in_plan

ADJUSTS = (False, True, True)  # Whether each round adjusts the bundle before it measures the marks and walls again.
HELD_FOCAL_SIGMA = 3e-4
"""Of a calibrated focal length's logarithm. Left looser, it imitates distortion that the calibration omits, which
hardly moves the cameras but stretches the scene between them and the landmarks."""
MAX_HELD_SIGMAS = 10.0  # One that is further off is brought back before the landmarks are measured.
MAX_HELD_ERROR = 0.02  # A calibration that the photos moved further than this is wrong, and is not held.


def tie_down(submodel: Submodel, graph: ViewGraph, marks: Array, mapped: MappedWalls | Orthophoto | None) -> Submodel:
    """Returns the sub-model with its landmarks among its priors. `marks` are `control.MARK`s, in any images."""
    model, priors = submodel.model, submodel.priors
    if not mapped and not np.isin(marks["image_id"], model.image_ids).any():
        return submodel
    index = {view.image_id: number for number, view in enumerate(graph.views)}
    posed = [index[image_id] for image_id in model.image_ids.tolist()]
    lenses = _lens_priors(model, [graph.views[i] for i in posed])
    noise_px, step = np.array([graph.keypoints[i].noise_px for i in posed]), ROUNDS[-1]
    tracks, tolerances = Tracks.in_model(model), OPTIONS.max_error_px * noise_px / model.lenses[:, 0]

    def adjusted(model: Reconstruction, priors: Priors) -> Reconstruction:
        few = subsample_points(model, step.points_per_image)
        few = bundle_adjust(few, without_drift(model, priors), lenses, noise_px, step.loss_px)
        return tracks.triangulate(few, np.ones(len(posed), bool), tolerances)[0]

    if (lenses.corrections(model.lenses)[:, 0] ** 2 * lenses.weights[:, 0]).max() > MAX_HELD_SIGMAS**2:
        model = _aligned(adjusted(model, priors), priors)[0]
    priors = _with_marks(model, allow_for_drift(priors), marks)
    model, priors = _aligned(model, loosen_biases(priors))
    if anchored := mapped and _search(model, priors, mapped):
        model, priors = _anchored(model, priors, *anchored)
    for adjusts in ADJUSTS:
        if not priors.landmarks["weight"].any():
            break
        model = adjusted(model, priors) if adjusts else model
        found = priors.landmarks[priors.landmarks["point"] == ORTHOPHOTO]
        if anchored and isinstance(mapped, MappedWalls):
            walls = find_walls(model)
            judged = replace(mapped, sigma_m=anchoring.estimate_sigma(walls, mapped))
            matches = anchoring.nearest_matches(model, fit_to_priors(model, priors).covariances, walls, judged)
            found = anchoring.wall_landmarks(model, walls, judged, matches)
        priors = _with_marks(model, priors, marks)
        model, priors = _aligned(model, replace(priors, landmarks=np.concatenate([priors.landmarks, found])))
    if not priors.landmarks["weight"].any():
        return replace(submodel, priors=_with_marks(submodel.model, submodel.priors, marks))
    errors = np.bincount(model.seen_in, reprojection_errors(model, noise_px), len(posed))
    priors = replace(submodel.priors, landmarks=priors.landmarks)
    return Submodel(model, priors, errors / np.bincount(model.seen_in, minlength=len(posed)).clip(1))


def _with_marks(model: Reconstruction, priors: Priors, marks: Array) -> Priors:
    if len(landmarks := control.as_landmarks(model, marks)):
        placed = fit_to_priors(model, replace(priors, landmarks=landmarks[:0]))
        landmarks = control.weigh_marks(landmarks, placed, np.zeros(len(model.centers), int))[0]
    return replace(priors, landmarks=landmarks)


def _aligned(model: Reconstruction, priors: Priors) -> tuple[Reconstruction, Priors]:
    placed, landmarks = fit_to_priors(model, priors), priors.landmarks.copy()
    landmarks["arm"] *= placed.scales[0]
    return apply_poses(model, placed.rotations, placed.centers, placed.scales), replace(priors, landmarks=landmarks)


def _search(model: Reconstruction, priors: Priors, mapped: MappedWalls | Orthophoto) -> tuple[Array, Array] | None:
    """Returns landmarks, and the similarity that puts the model on them."""
    covariances = fit_to_priors(model, priors).covariances
    if isinstance(mapped, Orthophoto):
        return markings.search_landmarks(model, covariances, priors.receivers["drive"], mapped)
    walls = find_walls(model)
    matches, similarity = anchoring.search_matches(model, covariances, walls, mapped)
    return (anchoring.wall_landmarks(model, walls, mapped, matches), similarity) if len(matches) else None


def _anchored(model: Reconstruction, priors: Priors, found: Array, similarity: Array) -> tuple[Reconstruction, Priors]:
    landmarks = np.concatenate([priors.landmarks, found])
    factor, plan = similarity[1], anchoring.moved(in_plan(model.centers), similarity)
    landmarks["arm"] *= abs(factor)
    heights = model.centers[:, 2].mean() + abs(factor) * (model.centers[:, 2] - model.centers[:, 2].mean())
    cos, sin = factor.real / abs(factor), factor.imag / abs(factor)
    rotations = model.rotations @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    model = apply_poses(
        model, rotations, np.column_stack([plan.real, plan.imag, heights]), np.full(len(plan), abs(factor))
    )
    return _aligned(model, replace(priors, landmarks=landmarks))


def _lens_priors(model: Reconstruction, views: Sequence[View]) -> SharedIntrinsics:
    lenses = SharedIntrinsics.of(views)
    lenses.stated[:, 2:4] = model.lenses[:, 2:4]  # The mapper may have moved the principal points.
    is_overruled = is_far_from_stated(model.lenses[:, 0], lenses.stated[:, 0])
    errors = np.abs(np.log(model.lenses[:, 0] / lenses.stated[:, 0]))
    is_held = np.array([view.calibration == "given" for view in views]) & (errors < MAX_HELD_ERROR)
    lenses.weights[lenses.group[is_held], 0] = lenses.weights[lenses.group[is_held], 0].clip(HELD_FOCAL_SIGMA**-2)
    return replace(lenses, stated=np.where(is_overruled[:, None], model.lenses, lenses.stated))
