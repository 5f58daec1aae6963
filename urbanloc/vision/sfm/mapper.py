"""Reconstructs a set of photos as georeferenced pieces, one for each connected group."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.pose import Lens, estimate_absolute_pose
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm import averaging, strays
from urbanloc.vision.sfm.bundle import Lenses, adjust, reprojection_errors
from urbanloc.vision.sfm.georeference import discount_fixes, put_on_map, settle
from urbanloc.vision.sfm.gravity import find_up
from urbanloc.vision.sfm.ground import Ground, tie_to_ground
from urbanloc.vision.sfm.group import Group
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.start import first_poses
from urbanloc.vision.sfm.tracks import Tracks
from urbanloc.vision.sfm.two_view import Pair, verify
from urbanloc.vision.sfm.view import View

MIN_IMAGES = 3
MIN_POINTS = 15
MAX_ERROR_PX = 3.0
RESECTION_PX = 6.0
FOCAL_SURPRISE = 0.08


class Round(NamedTuple):
    tolerance_px: float
    loss_px: float
    points_an_image: int


ROUGH = Round(30.0, 4.0, 80)
ROUNDS = (ROUGH, Round(8.0, 1.5, 150), Round(4.0, 1.0, 400))

FEW_FEATURES = "it has too few features"
NO_MATCHES = "it matches no photo nearby"
NO_MOTION = "the camera did not move between the photos that match it"
TOO_FEW = f"it is in a group of fewer than {MIN_IMAGES} matching photos"
NO_SCALE = "the GPS fixes of its group are too close together to give a scale"
NO_FIT = "its matches do not fit the reconstruction"


@dataclass
class Piece:
    scene: Scene
    priors: Priors
    errors_px: Array
    """Each image's mean reprojection error."""


LeaveOut = Callable[[Sequence[View], str], None]


def reconstruct(group: Group, ground: Ground | None = None) -> tuple[list[Piece], dict[int, str]]:
    """The pieces, and why each image that is in none was left out."""
    reasons = {
        view.image_id: FEW_FEATURES if len(found.pixels) < 3 * MIN_POINTS else NO_MATCHES
        for view, found in zip(group.views, group.keypoints, strict=True)
    }

    def leave_out(views: Sequence[View], reason: str) -> None:
        reasons.update((view.image_id, reason) for view in views)

    pieces = list(_pieces(group, ground, leave_out, second_guess=True))
    posed = {image_id for piece in pieces for image_id in piece.scene.image_ids.tolist()}
    return pieces, {image_id: reason for image_id, reason in reasons.items() if image_id not in posed}


def _pieces(whole: Group, ground: Ground | None, leave_out: LeaveOut, second_guess: bool) -> Iterator[Piece]:
    labels = averaging.components(len(whole.views), *averaging.ends_of(whole.pairs))
    for label in np.flatnonzero(np.bincount(labels) > 1):
        group = whole.only(labels == label)
        if len(group.views) < MIN_IMAGES:
            leave_out(group.views, TOO_FEW)
            continue
        piece = _piece(group, ground, leave_out)
        if piece and (recalibrated := _recalibrated(group, piece.scene)):
            piece = _piece(recalibrated, ground, leave_out) or piece
        if piece and second_guess and (mended := _without_false_pairs(group, piece.scene, ground)):
            yield from mended
        elif piece:
            yield piece
            rest = ~np.isin([view.image_id for view in group.views], piece.scene.image_ids)
            yield from _pieces(group.only(rest), ground, lambda *_: None, second_guess)


def _without_false_pairs(group: Group, scene: Scene, ground: Ground | None) -> list[Piece] | None:
    """Other pieces, if the scene has strays, and most of them come home once the drives have vetted the pairs."""
    limits, misfits, drives = strays.limits(group, scene), strays.misfits(group, [scene]), strays.along_sequences(group)
    if (astray := (misfits > limits).sum()) < MIN_IMAGES or not 0 < len(drives.pairs) < len(group.pairs):
        return None
    apart = [piece.scene for piece in _pieces(drives, ground, lambda *_: None, second_guess=False)]
    if len((vetted := strays.agreeing_with(group, apart)).pairs) in (0, len(group.pairs)):
        return None
    pieces = list(_pieces(vetted, ground, lambda *_: None, second_guess=False))
    is_home = strays.misfits(group, [piece.scene for piece in pieces]) <= limits
    return pieces if is_home.sum() - (misfits <= limits).sum() >= astray / 2 else None


def _piece(group: Group, ground: Ground | None, leave_out: LeaveOut) -> Piece | None:
    """The largest piece that a connected group yields."""
    start = first_poses(group)
    if start is None or start.posed.sum() < MIN_IMAGES:
        leave_out(group.views, NO_MOTION if start is None else TOO_FEW)
        return None
    leave_out(group.views, NO_FIT)
    scene, posed, lenses = start.scene, start.posed, Lenses.of(group.views)
    noise_px = np.array([found.noise_px for found in group.keypoints])
    # Rough poses cannot tell false matches from true, so the first round uses only the pairs that agree with them.
    trusted, every = (Tracks.of(pairs, group.keypoints) for pairs in (start.pairs, group.pairs))
    for this in ROUNDS:
        tracks, tolerances = trusted if this is ROUGH else every, this.tolerance_px * noise_px / scene.lenses[:, 0]
        scene, points = tracks.triangulate(scene, posed, tolerances)
        while this is not ROUGH and _resect(scene, posed, tracks, points, noise_px):
            scene, points = tracks.triangulate(scene, posed, tolerances)
        scene, posed = _well_seen(scene)
        if posed.sum() < MIN_IMAGES:
            return None
        part = group.only(posed)
        if (placed := _on_map(scene.with_images(posed), part, ground, is_rough=this is ROUGH)) is None:
            leave_out(part.views, NO_SCALE)
            return None
        own, priors = placed
        own = settle(
            adjust(_thinned(own, this.points_an_image), priors, lenses[posed], noise_px[posed], this.loss_px), priors
        )
        scene.rotations[posed], scene.centers[posed] = own.rotations, own.centers
        scene.lenses = lenses.corrected(lenses[posed].corrections(own.lenses))

    scene = every.triangulate(scene, posed, MAX_ERROR_PX * noise_px / scene.lenses[:, 0])[0]
    is_lost = np.isin(scene.image_ids, strays.unvouched(group, scene.with_images(posed), MIN_POINTS))
    fits = (reprojection_errors(scene, noise_px) < MAX_ERROR_PX) & ~is_lost[scene.seen_in]
    scene, kept = _well_seen(scene.with_observations(fits))
    if kept.sum() < MIN_IMAGES:
        return None
    scene = scene.with_images(kept)
    errors = np.bincount(scene.seen_in, reprojection_errors(scene, noise_px[kept])) / np.bincount(scene.seen_in)
    return Piece(scene, priors[kept[posed]], errors)


def _on_map(scene: Scene, group: Group, ground: Ground | None, is_rough: bool) -> tuple[Scene, Priors] | None:
    up, tilt_forms = find_up(scene, group.views, group.keypoints)
    priors = Priors.of(group.views, tilt_forms)
    if (placed := put_on_map(scene, up, priors)) is None:
        return None
    if is_rough:  # Its misfit is still its own fault, not that of the fixes.
        return placed, priors
    priors = discount_fixes(placed, priors)
    return tie_to_ground(placed, priors, ground) if ground else (placed, priors)


def _well_seen(scene: Scene) -> tuple[Scene, Array]:
    """Without the observations of images that have too few, and which images remain."""
    while True:
        enough = np.bincount(scene.seen_in, minlength=len(scene.image_ids)) >= MIN_POINTS
        if enough[scene.seen_in].all():
            return scene, enough
        scene = scene.with_observations(enough[scene.seen_in])


def _thinned(scene: Scene, quota: int) -> Scene:
    """Enough points to give each image its quota, the longest tracks first."""
    lengths = np.bincount(scene.seen_point)
    merit = np.minimum(lengths, 6) + 2 * np.random.default_rng(0).random(len(lengths))
    order = np.lexsort((-merit[scene.seen_point], scene.seen_in))
    rank = np.arange(len(order)) - np.searchsorted(scene.seen_in[order], scene.seen_in[order])
    wanted = np.zeros(len(lengths), bool)
    wanted[scene.seen_point[order[rank < quota]]] = True
    return scene.with_observations(wanted[scene.seen_point])


def _resect(scene: Scene, posed: Array, tracks: Tracks, points: Array, noise_px: Array) -> bool:
    """Pose, in place, the images that are not yet posed and that see enough points. Returns whether there were any."""
    usable = ~posed[tracks.image] & np.isfinite(points[tracks.track, 0])
    before = posed.sum()
    for image in np.flatnonzero(np.bincount(tracks.image[usable]) >= MIN_POINTS).tolist():
        seen = usable & (tracks.image == image)
        lens, max_error_px = Lens(scene.camera(image)), RESECTION_PX * noise_px[image]
        found = estimate_absolute_pose(lens, tracks.pixels[seen], points[tracks.track[seen]], max_error_px, 1000)
        if found and found[1].sum() >= max(MIN_POINTS, 0.3 * seen.sum()):
            scene.rotations[image], scene.centers[image] = found[0].rotation, found[0].center
            posed[image] = True
    return bool(posed.sum() > before)


def _recalibrated(group: Group, scene: Scene) -> Group | None:
    """The group with its pairs estimated again, if its lenses turned out far from what was assumed."""
    lenses, posed = Lenses.of(group.views), np.isin([view.image_id for view in group.views], scene.image_ids)
    corrections = lenses[posed].corrections(scene.lenses)
    if np.abs(corrections[:, :2]).max() < FOCAL_SURPRISE:
        return None
    keypoints = [
        replace(found, camera=replace(found.camera, lens=tuple(lens.tolist())))
        for found, lens in zip(group.keypoints, lenses.corrected(corrections), strict=True)
    ]
    again = (
        (pair, verify(keypoints[pair.first], keypoints[pair.second], pair.matches, MAX_ERROR_PX))
        for pair in group.pairs
    )
    pairs = [Pair(pair.first, pair.second, *found) for pair, found in again if found]
    return Group(group.views, keypoints, pairs) if pairs else None
