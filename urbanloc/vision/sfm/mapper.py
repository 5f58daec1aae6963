"""Global structure from motion: one georeferenced sub-model for each connected component of the view graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.pose import Lens, estimate_absolute_pose
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import averaging, outliers
from urbanloc.vision.sfm.attitudes import check_attitudes
from urbanloc.vision.sfm.bundle import SharedIntrinsics, adjust_principal_points, bundle_adjust, reprojection_errors
from urbanloc.vision.sfm.calibration import check_focal_lengths, with_guessed_focals, with_shared_focals
from urbanloc.vision.sfm.clock_offset import correct_clock_offsets
from urbanloc.vision.sfm.fixes import weigh_fixes, without_biases
from urbanloc.vision.sfm.georeference import Ground, align_to_priors, georeference, tie_to_ground
from urbanloc.vision.sfm.gravity import estimate_gravity
from urbanloc.vision.sfm.initialization import Initialization, initialize_poses
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.tracks import Tracks
from urbanloc.vision.sfm.two_view import verify_matches
from urbanloc.vision.sfm.view_graph import Pair, View, ViewGraph


class MapperOptions(NamedTuple):
    min_images: int = 3  # In a sub-model. With two, nothing checks the matches along their epipolar lines.
    min_points: int = 15  # That an image must observe. Fewer inliers may occur by chance.
    max_error_px: float = 3.0  # Of an observation that is kept: about three sigmas of a keypoint.
    max_pnp_error_px: float = 6.0  # Twice that, since a new image's lens is not yet adjusted.
    max_lens_correction: float = 0.08  # Of log focal length or k1. Beyond it, pairs are verified again.
    max_shift: float = 0.005  # Likewise, of a principal point in focal lengths. It turns rays by 0.3 degrees.
    max_focal_restarts: int = 3  # One is enough for a focal length that is twice off, and two for four times.


OPTIONS = MapperOptions()


class Round(NamedTuple):
    tolerance_px: float  # Of triangulation. It tightens from round to round as the poses improve.
    loss_px: float  # The scale of the Cauchy loss in bundle adjustment.
    points_per_image: int  # More would slow the adjustment and hardly move the poses.


COARSE = Round(30.0, 4.0, 80)
ROUNDS = (COARSE, Round(8.0, 1.5, 150), Round(4.0, 1.0, 400))
FEW_FEATURES = "it has too few features"
NO_MATCHES = "it matches no photo nearby"
NO_MOTION = "the camera did not move between the photos that match it"
TOO_FEW = f"it is in a group of fewer than {OPTIONS.min_images} matching photos"
NO_SCALE = "the GPS fixes of its group are too close together to give a scale"
NO_LENS = "its tagged focal length is in doubt, and the lens cannot be told from the photos"
NO_FIT = "its matches do not fit the reconstruction"


@dataclass
class Submodel:
    model: Reconstruction
    priors: Priors
    errors_px: Array  # Each image's mean reprojection error.


LeaveOut = Callable[[Sequence[View], str], None]


def reconstruct(graph: ViewGraph, ground: Ground | None = None) -> tuple[list[Submodel], dict[int, str]]:
    """Returns the sub-models, in the metric frame of the fixes, and by image id why each other image was left out."""
    reasons = {
        view.image_id: FEW_FEATURES if len(found.pixels) < 3 * OPTIONS.min_points else NO_MATCHES
        for view, found in zip(graph.views, graph.keypoints, strict=True)
    }

    def leave_out(views: Sequence[View], reason: str) -> None:
        reasons.update((view.image_id, reason) for view in views)

    submodels = list(_submodels(graph, ground, leave_out, may_retry=True))
    views = with_shared_focals(graph.views, [submodel.model for submodel in submodels]) if submodels else None
    if views and (again := _with_views(graph, views)):
        submodels = list(_submodels(again, ground, leave_out, may_retry=True))
    posed = {image_id for submodel in submodels for image_id in submodel.model.image_ids.tolist()}
    return submodels, {image_id: reason for image_id, reason in reasons.items() if image_id not in posed}


def _submodels(whole: ViewGraph, ground: Ground | None, leave_out: LeaveOut, may_retry: bool) -> Iterator[Submodel]:
    labels = averaging.connected_components(len(whole.views), *averaging.pair_indices(whole.pairs))
    for label in np.flatnonzero(np.bincount(labels) > 1):
        graph = whole.subgraph(labels == label)
        if len(graph.views) < OPTIONS.min_images:
            leave_out(graph.views, TOO_FEW)
            continue
        graph, submodel, is_in_doubt = _self_calibrated(graph, ground, leave_out)
        if is_in_doubt.any():
            leave_out(graph.subgraph(is_in_doubt).views, NO_LENS)
            yield from _submodels(graph.subgraph(~is_in_doubt), ground, leave_out, may_retry)
        elif submodel and may_retry and (retried := _without_false_pairs(graph, submodel.model, ground)):
            yield from retried
        elif submodel:
            yield submodel
            rest = ~np.isin([view.image_id for view in graph.views], submodel.model.image_ids)
            yield from _submodels(graph.subgraph(rest), ground, lambda *_: None, may_retry)


def _self_calibrated(
    stated: ViewGraph, ground: Ground | None, leave_out: LeaveOut
) -> tuple[ViewGraph, Submodel | None, Array]:
    """Solves a connected graph, and starts again from any focal lengths that the photos put in place of stated ones.

    Returns the graph with those lenses, its largest sub-model, and the mask of the views whose lens stays in doubt.
    """
    graph, submodel, ids = stated, None, np.array([view.image_id for view in stated.views])
    is_in_doubt, is_stated = np.zeros(len(ids), bool), np.array([view.calibration != "guess" for view in stated.views])
    attempt: ViewGraph | None = stated
    for _ in range(1 + OPTIONS.max_focal_restarts):
        if not (attempt and (found := _largest_submodel(attempt, ground, leave_out))):
            break
        graph, submodel, posed = attempt, found, np.flatnonzero(np.isin(ids, found.model.image_ids))
        model, noise_px = subsample_points(found.model, ROUNDS[-1].points_per_image), _noise_px(graph)[posed]
        test = check_focal_lengths(model, found.priors, [graph.views[i] for i in posed], noise_px, is_stated[posed])
        groups = SharedIntrinsics.of(graph.views).group
        is_in_doubt = is_stated & np.isin(groups, groups[posed][test.is_rejected | test.is_doubtful])
        if not test.is_rejected.any():
            break
        attempt = _with_views(
            stated, with_guessed_focals(graph.views, posed[test.is_rejected], test.focals[test.is_rejected])
        )
    if submodel and not is_in_doubt.any() and (recalibrated := _recalibrated(graph, submodel.model)):
        submodel = _largest_submodel(recalibrated, ground, leave_out) or submodel
    return graph, submodel, is_in_doubt


def _with_views(graph: ViewGraph, views: list[View]) -> ViewGraph | None:
    return _verified_again(replace(graph, views=views), np.array([view.camera.lens for view in views]))


def _noise_px(graph: ViewGraph) -> Array:
    return np.array([found.noise_px for found in graph.keypoints])


def _without_false_pairs(graph: ViewGraph, model: Reconstruction, ground: Ground | None) -> list[Submodel] | None:
    """Solves again without the pairs that contradict each drive's own poses, if that mends most GPS outliers."""
    limits, residuals = outliers.gps_thresholds(graph, model), outliers.gps_residuals(graph, [model])
    drives, outlier_count = outliers.sequential_pairs(graph), (residuals > limits).sum()
    if outlier_count < OPTIONS.min_images or not 0 < len(drives.pairs) < len(graph.pairs):
        return None
    apart = [submodel.model for submodel in _submodels(drives, ground, lambda *_: None, may_retry=False)]
    if len((vetted := outliers.consistent_pairs(graph, apart)).pairs) in (0, len(graph.pairs)):
        return None
    submodels = list(_submodels(vetted, ground, lambda *_: None, may_retry=False))
    is_inlier = outliers.gps_residuals(graph, [submodel.model for submodel in submodels]) <= limits
    return submodels if is_inlier.sum() - (residuals <= limits).sum() >= outlier_count / 2 else None


def _largest_submodel(graph: ViewGraph, ground: Ground | None, leave_out: LeaveOut) -> Submodel | None:
    initial = initialize_poses(graph)
    if initial is None or initial.posed.sum() < OPTIONS.min_images:
        leave_out(graph.views, NO_MOTION if initial is None else TOO_FEW)
        return None
    leave_out(graph.views, NO_FIT)
    return refine_submodel(graph, initial, ground, leave_out)


def refine_submodel(
    graph: ViewGraph, initial: Initialization, ground: Ground | None, leave_out: LeaveOut
) -> Submodel | None:
    """Alternates triangulation, registration, georeferencing and bundle adjustment on a connected graph."""
    model, posed, lenses = initial.model, initial.posed, SharedIntrinsics.of(graph.views)
    lenses.stated[:, 2:4] = model.lenses[:, 2:4]  # An earlier solution may have moved the principal points.
    noise_px = _noise_px(graph)
    # Coarse poses cannot tell false matches from true, so the first round uses only their inlier pairs.
    inlier_tracks, all_tracks = (Tracks.of(pairs, graph.keypoints) for pairs in (initial.pairs, graph.pairs))
    for step in ROUNDS:
        tracks = inlier_tracks if step is COARSE else all_tracks
        tolerances = step.tolerance_px * noise_px / model.lenses[:, 0]
        model, points = tracks.triangulate(model, posed, tolerances)
        while step is not COARSE and _register_images(model, posed, tracks, points, noise_px):
            model, points = tracks.triangulate(model, posed, tolerances)
        model, posed = _filter_images(model, graph.views)
        if posed.sum() < OPTIONS.min_images:
            return None
        part = graph.subgraph(posed)
        if (placed := _georeference(model.with_images(posed), part, ground, is_coarse=step is COARSE)) is None:
            leave_out(part.views, NO_SCALE)
            return None
        own, priors = placed
        own = subsample_points(own, step.points_per_image)
        unbiased = without_biases(own, priors)
        if step is not COARSE:
            is_guess = np.array([view.calibration == "guess" for view in part.views])
            own, shifts = adjust_principal_points(own, unbiased, lenses[posed], is_guess, noise_px[posed], step.loss_px)
            lenses = lenses.shifted(shifts)
        own = align_to_priors(bundle_adjust(own, unbiased, lenses[posed], noise_px[posed], step.loss_px), priors)
        model.rotations[posed], model.centers[posed] = own.rotations, own.centers
        model.lenses = lenses.corrected(lenses[posed].corrections(own.lenses))

    model = all_tracks.triangulate(model, posed, OPTIONS.max_error_px * noise_px / model.lenses[:, 0])[0]
    lost = outliers.unsupported_outliers(graph, model.with_images(posed), OPTIONS.min_points)
    is_lost = np.isin(model.image_ids, lost)
    inliers = (reprojection_errors(model, noise_px) < OPTIONS.max_error_px) & ~is_lost[model.seen_in]
    model, kept = _filter_images(model.with_observations(inliers), graph.views)
    if kept.sum() < OPTIONS.min_images:
        return None
    model = model.with_images(kept)
    errors = np.bincount(model.seen_in, reprojection_errors(model, noise_px[kept]), kept.sum())
    return Submodel(model, priors[kept[posed]], errors / np.bincount(model.seen_in, minlength=kept.sum()).clip(1))


def _georeference(
    model: Reconstruction, graph: ViewGraph, ground: Ground | None, is_coarse: bool
) -> tuple[Reconstruction, Priors] | None:
    views = check_attitudes(model, graph.views, graph.keypoints)
    up, tilt_forms = estimate_gravity(model, views, graph.keypoints)
    if (found := georeference(model, up, Priors.of(views, tilt_forms))) is None:
        return None
    placed, priors = correct_clock_offsets(*found, views)
    if is_coarse:  # Its residuals are still its own errors, not those of the fixes.
        return placed, priors
    priors = weigh_fixes(placed, priors)
    return tie_to_ground(placed, priors, ground) if ground else (placed, priors)


def _filter_images(model: Reconstruction, views: Sequence[View]) -> tuple[Reconstruction, Array]:
    """Drops the observations of images that have too few, and returns the mask of the images that remain.

    Those of a rig's frame count together, so a camera that faces a blank wall is posed by the others.
    """
    frames = np.array([view.rig_slot.frame for view in views])
    frames = np.where(frames > 0, len(views) + frames, np.arange(len(views)))
    while True:
        enough = np.bincount(frames[model.seen_in], minlength=frames.max() + 1)[frames] >= OPTIONS.min_points
        if enough[model.seen_in].all():
            return model, enough
        model = model.with_observations(enough[model.seen_in])


def subsample_points(model: Reconstruction, quota: int) -> Reconstruction:
    """Keeps enough points to give each image its quota, the longest tracks first."""
    lengths = np.bincount(model.seen_point)
    priority = np.minimum(lengths, 6) + 2 * np.random.default_rng(0).random(len(lengths))
    order = np.lexsort((-priority[model.seen_point], model.seen_in))
    rank = np.arange(len(order)) - np.searchsorted(model.seen_in[order], model.seen_in[order])
    wanted = np.zeros(len(lengths), bool)
    wanted[model.seen_point[order[rank < quota]]] = True
    return model.with_observations(wanted[model.seen_point])


def _register_images(model: Reconstruction, posed: Array, tracks: Tracks, points: Array, noise_px: Array) -> bool:
    """Registers in place, by PnP, the unposed images that observe enough points. Returns whether there were any."""
    usable = ~posed[tracks.image] & np.isfinite(points[tracks.track, 0])
    before = posed.sum()
    for image in np.flatnonzero(np.bincount(tracks.image[usable]) >= OPTIONS.min_points).tolist():
        seen = usable & (tracks.image == image)
        lens, max_error_px = Lens(model.camera(image)), OPTIONS.max_pnp_error_px * noise_px[image]
        found = estimate_absolute_pose(lens, tracks.pixels[seen], points[tracks.track[seen]], max_error_px, 1000)
        if found and found[1].sum() >= max(OPTIONS.min_points, 0.3 * seen.sum()):
            model.rotations[image], model.centers[image] = found[0].rotation, found[0].center
            posed[image] = True
    return bool(posed.sum() > before)


def adjusted_lenses(views: Sequence[View], model: Reconstruction) -> Array:
    """Returns each view's lens, with the corrections that the model found for the photos which share it."""
    lenses, number = SharedIntrinsics.of(views), {view.image_id: index for index, view in enumerate(views)}
    posed = lenses[np.array([number[image_id] for image_id in model.image_ids.tolist()])]
    shifts = np.zeros((len(lenses.weights), 2))
    shifts[posed.group] = (model.lenses - posed.stated)[:, 2:4] / posed.stated[:, :1]
    return lenses.shifted(shifts).corrected(posed.corrections(model.lenses))


def _recalibrated(graph: ViewGraph, model: Reconstruction) -> ViewGraph | None:
    """Verifies the pairs again with the adjusted lenses, if those turned out far from what was assumed."""
    lenses, adjusted = SharedIntrinsics.of(graph.views), adjusted_lenses(graph.views, model)
    corrections, shifts = lenses.corrections(adjusted), (adjusted - lenses.stated)[:, 2:4] / lenses.stated[:, :1]
    if np.abs(corrections[:, :2]).max() < OPTIONS.max_lens_correction and np.abs(shifts).max() < OPTIONS.max_shift:
        return None
    return _verified_again(graph, adjusted)


def _verified_again(graph: ViewGraph, lenses: Array) -> ViewGraph | None:
    keypoints = [
        replace(found, camera=replace(found.camera, lens=tuple(lens.tolist())))
        for found, lens in zip(graph.keypoints, lenses, strict=True)
    ]
    max_px = OPTIONS.max_error_px
    again = (verify_matches(keypoints[p.first], keypoints[p.second], p.matches, max_px) for p in graph.pairs)
    pairs = [Pair(pair.first, pair.second, *found) for pair, found in zip(graph.pairs, again, strict=True) if found]
    return ViewGraph(graph.views, keypoints, pairs) if pairs else None
