"""Solves again, as rigs, the photos that cameras took together.

The cameras are first posed one by one. That gives each mount, and shows whether the cameras keep to it: two people who
walk side by side share capture times too. The rig's solution is kept only if it fits the photos about as well.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import mapper
from urbanloc.vision.sfm.averaging import connected_components
from urbanloc.vision.sfm.calibration import is_far_from_stated, with_guessed_focals
from urbanloc.vision.sfm.georeference import Ground
from urbanloc.vision.sfm.initialization import Initialization, rotation_inliers
from urbanloc.vision.sfm.mapper import Submodel
from urbanloc.vision.sfm.outliers import gps_residuals
from urbanloc.vision.sfm.priors import MIN_OUTLIER_M, Priors
from urbanloc.vision.sfm.rigs import RigTerms, relative_poses
from urbanloc.vision.sfm.similarity import align_submodels, reference_copies
from urbanloc.vision.sfm.view_graph import RigSlot, View, ViewGraph


class RigMapperOptions(NamedTuple):
    min_frames: int = 4  # In which two cameras are both posed. Fewer cannot show that their mount is steady.
    max_wobble_rad: float = np.radians(
        0.3
    )  # From one frame to the next. Cameras that are held in hand turn by degrees.
    max_wobble_m: float = 0.03  # Likewise, besides a share of the step.
    max_wobble_steps: float = 0.1  # Cameras that share no view are placed by GPS, so their paths differ by degrees.
    max_span_m: float = 20.0  # No vehicle is longer.
    max_error_ratio: float = 1.1  # Of the mean reprojection error as a rig, over that of the photos posed one by one.
    max_declared_error_ratio: float = 1.5  # A rig that the user declared is held even if it flexes a little.
    max_mount_sigmas: float = 20.0  # A given mount that the photos move further is wrong: by 2 degrees, or 10 cm.
    max_strained_share: float = 0.3  # If more photos than this do not fit their frames, it is the mount that is wrong.
    strained_error_ratio: float = 2.0  # A photo whose own error grows so much was not taken with the rest of its frame.
    strained_inlier_ratio: float = 0.6  # Nor was one that keeps less than this of its observations.


OPTIONS = RigMapperOptions()


class _Mounts(NamedTuple):
    """The arrays have an entry for each view of a graph."""

    frame: Array  # From 1, or 0 for a view that is in no rig.
    camera: Array
    rotations: Array  # `cam_from_rig`.
    centers: Array  # In the rig's axes.
    is_given: Array


def hold_rigs(
    graph: ViewGraph, submodels: list[Submodel], reasons: dict[int, str], ground: Ground | None = None
) -> tuple[list[Submodel], dict[int, str]]:
    """Takes and returns what `mapper.reconstruct` does. A given mount that the photos contradict is estimated."""
    # A frame would pose a photo whose lens is unknown, but nothing could be measured in it.
    is_usable = np.array(
        [bool(view.rig_frame) and reasons.get(view.image_id) != mapper.NO_LENS for view in graph.views]
    )
    rigged: list[Submodel] = []
    for trusts_given in (True, False) if any(view.cam_from_rig for view in graph.views) else (False,):
        is_candidate = is_usable.copy()
        for _ in range(2):  # The second time, the photos that did not fit their frames are posed alone.
            is_candidate &= ~np.isin(_ids(graph), [image for each in rigged for image in each.model.image_ids])
            strained: list[int] = []
            for parts, part, initial in _initializations(graph, submodels, is_candidate, trusts_given):
                if not (found := mapper.refine_submodel(part, initial, ground, lambda *_: None)):
                    continue
                if trusts_given and _contradicts_mounts(found, parts, part):
                    continue
                misfits, ratio = _compare(found, parts)
                is_declared = any(view.is_rig_reference for view in part.views)
                if not misfits and ratio < (
                    OPTIONS.max_declared_error_ratio if is_declared else OPTIONS.max_error_ratio
                ):
                    rigged.append(found)
                    submodels = [each for each in submodels if not any(each is solved for solved in parts)]
                elif len(misfits) <= OPTIONS.max_strained_share * len(part.views):
                    strained += misfits
            if not strained:
                break
            is_candidate &= ~np.isin(_ids(graph), strained)
    posed = {image for each in rigged for image in each.model.image_ids.tolist()}
    return rigged + submodels, {image: reason for image, reason in reasons.items() if image not in posed}


def _ids(graph: ViewGraph) -> Array:
    return np.array([view.image_id for view in graph.views])


def _contradicts_mounts(rigged: Submodel, parts: Sequence[Submodel], graph: ViewGraph) -> bool:
    """Returns whether the photos moved a given mount, or its baseline scaled the model off its fixes."""
    model = rigged.model
    if RigTerms(rigged.priors.rig_slots).worst_mount_sigmas(model.rotations, model.centers) > OPTIONS.max_mount_sigmas:
        return True
    before, after = (np.nanmedian(gps_residuals(graph, [each.model for each in some])) for some in (parts, [rigged]))
    return bool(after > before + max(MIN_OUTLIER_M, min(view.accuracy_m for view in graph.views)))


def _compare(rigged: Submodel, parts: Sequence[Submodel]) -> tuple[list[int], float]:
    """Returns the ids of the images that fit far worse than they did, and the ratio of the mean errors."""

    def fits(submodel: Submodel) -> dict[int, tuple[int, float]]:
        counts = np.bincount(submodel.model.seen_in, minlength=len(submodel.errors_px))
        return dict(zip(submodel.model.image_ids.tolist(), zip(counts, submodel.errors_px, strict=True), strict=True))

    before, after = {image: fit for part in parts for image, fit in fits(part).items()}, fits(rigged)
    (counts, errors), (new_counts, new_errors) = (
        np.transpose(list(before.values())),
        np.transpose([after.get(image, (0, 0)) for image in before]),
    )
    is_strained = new_counts < OPTIONS.strained_inlier_ratio * counts
    is_strained |= new_errors > OPTIONS.strained_error_ratio * np.maximum(errors, errors.mean())
    return np.array(list(before))[is_strained].tolist(), float(new_errors.mean() / errors.mean())


def _initializations(
    graph: ViewGraph, submodels: Sequence[Submodel], is_candidate: Array, trusts_given: bool
) -> Iterator[tuple[list[Submodel], ViewGraph, Initialization]]:
    """Yields each set of sub-models that a rig joins, with its graph and with poses that keep to the mounts."""
    if not (submodels and is_candidate.any()):
        return
    model, number = Reconstruction.joined([each.model for each in submodels]), _ids(graph).argsort()
    posed = number[np.searchsorted(_ids(graph), model.image_ids, sorter=number)]
    owner = np.repeat(np.arange(len(submodels)), [len(each.errors_px) for each in submodels])
    mounts = _find_mounts(graph.views, is_candidate, posed, model, trusts_given)
    # A photo that is posed alone counts as a frame of its own.
    frames = np.where(mounts.frame > 0, mounts.frame, mounts.frame.max() + 1 + np.arange(len(graph.views)))
    labels = connected_components(len(submodels) + frames.max() + 1, owner, len(submodels) + frames[posed])
    for label in np.unique(labels[owner[mounts.frame[posed] > 0]]):
        parts = [each for each, own in zip(submodels, labels, strict=False) if own == label]
        is_member, own = labels[len(submodels) + frames] == label, labels[owner] == label
        rotations, centers = _frame_poses(parts, posed[own], frames, mounts)
        centers = centers + np.einsum("nji,nj->ni", rotations, mounts.centers)
        rotations = mounts.rotations @ rotations
        submodel_of = np.full(len(frames), -1)
        submodel_of[posed] = owner
        # Between sub-models, a pair may be the false one that the mapper took out.
        inliers = rotation_inliers(rotations, graph.pairs)
        pairs = [pair for pair in graph.pairs if submodel_of[pair.first] == submodel_of[pair.second] >= 0]
        pairs += [pair for pair in inliers if not submodel_of[pair.first] == submodel_of[pair.second] >= 0]
        views = _with_slots(replace(graph, pairs=pairs), mounts)
        solved = model.with_images(own)
        is_overruled = is_far_from_stated(solved.lenses[:, 0], np.array([views[i].camera.lens[0] for i in posed[own]]))
        views = with_guessed_focals(views, posed[own][is_overruled], solved.lenses[is_overruled, 0])
        part = ViewGraph(views, graph.keypoints, pairs).subgraph(is_member)
        poses = rotations[is_member], centers[is_member]
        start = Reconstruction.without_points(_ids(part), *poses, [view.camera for view in part.views])
        start.lenses = mapper.adjusted_lenses(part.views, solved)
        yield parts, part, Initialization(start, np.ones(len(part.views), bool), rotation_inliers(poses[0], part.pairs))


def _frame_poses(parts: Sequence[Submodel], posed: Array, frames: Array, mounts: _Mounts) -> tuple[Array, Array]:
    """Aligns the sub-models by the frames that they share. Returns, for each view, the pose of its frame.

    `posed` are the indices of their images among the views.
    """
    model, priors = Reconstruction.joined([p.model for p in parts]), Priors.joined([p.priors for p in parts])
    to_rig, offsets = mounts.rotations[posed].transpose(0, 2, 1), mounts.centers[posed]
    rotations = to_rig @ model.rotations
    centers = model.centers - np.einsum("nji,nj->ni", rotations, offsets)
    priors.receivers["lever_arm"] = offsets + np.einsum("nij,nj->ni", to_rig, priors.receivers["lever_arm"])
    priors.norths = np.einsum("nij,nj->ni", to_rig, priors.norths)
    priors.tilt_forms = to_rig @ priors.tilt_forms @ mounts.rotations[posed]
    sizes = np.array([len(part.errors_px) for part in parts])
    # Each frame takes its pose from the largest sub-model, and within that from its first camera.
    confidence = sizes.repeat(sizes) / sizes.max() - 1e-9 * mounts.camera[posed]
    aligned = align_submodels(
        rotations, centers, priors, np.arange(len(parts)).repeat(sizes), frames[posed], confidence
    )
    copy_of = np.zeros(frames.max() + 1, int)
    copy_of[frames[posed]] = reference_copies(frames[posed], confidence)[1]
    return aligned.rotations[copy_of[frames]], aligned.centers[copy_of[frames]]


def _find_mounts(
    views: Sequence[View], is_candidate: Array, posed: Array, model: Reconstruction, trusts_given: bool
) -> _Mounts:
    """Joins into rigs the cameras whose mounts are given or steady. `posed` are the indices of the model's images."""
    cameras: dict[str, dict[str, int]] = defaultdict(dict)
    for index in sorted(np.flatnonzero(is_candidate).tolist(), key=lambda i: not views[i].is_rig_reference):
        cameras[views[index].rig_camera][views[index].rig_frame] = index
    shots, image_of = list(cameras.values()), dict(zip(posed.tolist(), range(len(posed)), strict=True))
    rigs = list(range(len(shots)))
    poses = [(Rotation.identity(), np.zeros(3))] * len(shots)  # Each `rig_from_cam`, and the centre.
    is_given = np.zeros(len(shots), bool)
    couples = [(a, b, [f for f in shots[a] if f in shots[b]]) for a, b in combinations(range(len(shots)), 2)]
    for a, b, shared in couples:
        if not shared or rigs[a] == rigs[b]:
            continue
        stated = [views[shots[camera][shared[0]]].cam_from_rig for camera in (a, b)]
        both = [[image_of.get(shots[camera][frame], -1) for camera in (a, b)] for frame in shared]
        if trusts_given and stated[0] and stated[1]:
            turns, offsets = relative_poses(
                *map(np.array, zip(stated[0], stated[1], strict=True)), *np.array([[0], [1]])
            )
            mount: tuple[Rotation, Array] | None = turns[0], offsets[0]
            is_given[[a, b]] = True
        else:
            mount = _steady_mount(model, np.array([ends for ends in both if min(ends) >= 0], int).reshape(-1, 2))
        if mount:
            turn = poses[a][0] * mount[0] * poses[b][0].inv()
            shift = poses[a][1] + poses[a][0].apply(mount[1]) - turn.apply(poses[b][1])
            for camera in [camera for camera, rig in enumerate(rigs) if rig == rigs[b]]:
                rigs[camera], poses[camera] = rigs[a], (turn * poses[camera][0], shift + turn.apply(poses[camera][1]))
    count, frames = len(views), dict[tuple[int, str], int]()
    mounts = _Mounts(
        np.zeros(count, int),
        np.zeros(count, int),
        np.tile(np.eye(3), (count, 1, 1)),
        np.zeros((count, 3)),
        np.zeros(count, bool),
    )
    for camera, (own, rig, (turn, center)) in enumerate(zip(shots, rigs, poses, strict=True)):
        if rigs.count(rig) > 1:
            indices = list(own.values())
            mounts.frame[indices] = [frames.setdefault((rig, frame), len(frames) + 1) for frame in own]
            mounts.camera[indices], mounts.is_given[indices] = camera, is_given[camera]
            mounts.rotations[indices], mounts.centers[indices] = turn.inv().as_matrix(), center
    return mounts


def _steady_mount(model: Reconstruction, ends: Array) -> tuple[Rotation, Array] | None:
    """Returns the typical relative pose of (N, 2) images in the order of their frames, unless it wobbles."""
    if len(ends) < OPTIONS.min_frames:
        return None
    turns, offsets = relative_poses(model.rotations, model.centers, *ends.T)
    steps = np.linalg.norm(np.diff(model.centers[ends[:, 0]], axis=0), axis=1)
    shifts = np.linalg.norm(np.diff(offsets, axis=0), axis=1) - OPTIONS.max_wobble_steps * steps
    wobble_rad, offset = np.median((turns[1:] * turns[:-1].inv()).magnitude()), np.median(offsets, axis=0)
    if wobble_rad > OPTIONS.max_wobble_rad or np.median(shifts) > OPTIONS.max_wobble_m:
        return None
    turn = Rotation.from_rotvec(np.median((turns * turns.mean().inv()).as_rotvec(), axis=0)) * turns.mean()
    return (turn, offset) if np.linalg.norm(offset) < OPTIONS.max_span_m else None


def _with_slots(graph: ViewGraph, mounts: _Mounts) -> list[View]:
    """Gives the views their places in the rigs. A fix that a whole frame shares counts once, for its first camera."""
    views, firsts = list(graph.views), dict[int, int]()
    stereo = [p for p in graph.pairs if mounts.frame[p.first] == mounts.frame[p.second] > 0]
    overlapping = {mounts.camera[end] for pair in stereo for end in (pair.first, pair.second)}
    for i in sorted(np.flatnonzero(mounts.frame).tolist(), key=lambda i: mounts.camera[i]):
        view, first, is_given = views[i], firsts.setdefault(mounts.frame[i], i), mounts.is_given[i]
        gives_scale = is_given and mounts.camera[i] in overlapping
        slot = RigSlot(
            mounts.frame[i], mounts.camera[i], mounts.rotations[i] * is_given, mounts.centers[i], gives_scale
        )
        views[i] = replace(view, rig_slot=slot)
        is_same_fix = np.array_equal(view.position[:2], views[first].position[:2])
        if first != i and is_same_fix and view.lever_arm in (views[first].lever_arm, (0, 0, 0)):
            antenna = mounts.centers[first] + views[first].lever_arm @ mounts.rotations[first]
            arm = tuple(mounts.rotations[i] @ (antenna - mounts.centers[i]))
            views[i] = replace(views[i], lever_arm=arm, accuracy_m=np.inf)
    return views
