"""Reconstructs a set of photos as georeferenced pieces, one for each connected group."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pycolmap

from urbanloc.vision.arrays import Array
from urbanloc.vision.colmap import as_colmap, ransac_options
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm import averaging
from urbanloc.vision.sfm.bundle import Lenses, adjust, reprojection_errors
from urbanloc.vision.sfm.georeference import discount_fixes, put_on_map, settle
from urbanloc.vision.sfm.gravity import find_up
from urbanloc.vision.sfm.ground import Ground, tie_to_ground
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.tracks import Tracks
from urbanloc.vision.sfm.two_view import Pair, verify
from urbanloc.vision.sfm.view import Keypoints, View

MIN_IMAGES = 3
MIN_POINTS = 15
MAX_ROTATION_ERROR = np.radians(5)
MAX_ERROR_PX = 3.0
FOCAL_SURPRISE = 0.08
ROUNDS = ((30.0, 4.0, 80), (8.0, 1.5, 150), (4.0, 1.0, 400))
"""For each round of adjustment: the triangulation's tolerance and the loss's scale in pixels, and points an image."""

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


@dataclass
class Group:
    views: list[View]
    keypoints: list[Keypoints]
    pairs: list[Pair]

    @classmethod
    def among(cls, indices: Array, views: list[View], keypoints: list[Keypoints], pairs: list[Pair]) -> "Group":
        """Some views of a larger set, whose `indices` in it are given, with those of its pairs that join two."""
        number = {index: place for place, index in enumerate(indices.tolist())}
        inside = (pair for pair in pairs if pair.first in number and pair.second in number)
        return cls(views, keypoints, [replace(p, first=number[p.first], second=number[p.second]) for p in inside])

    def only(self, keep: Array) -> "Group":
        indices = np.flatnonzero(keep)
        return Group.among(indices, [self.views[i] for i in indices], [self.keypoints[i] for i in indices], self.pairs)


LeaveOut = Callable[[Sequence[View], str], None]


def reconstruct(group: Group, ground: Ground | None = None) -> tuple[list[Piece], dict[int, str]]:
    """The pieces, and why each image that is in none was left out."""
    reasons = {
        view.image_id: FEW_FEATURES if len(found.pixels) < 3 * MIN_POINTS else NO_MATCHES
        for view, found in zip(group.views, group.keypoints, strict=True)
    }

    def leave_out(views: Sequence[View], reason: str) -> None:
        reasons.update((view.image_id, reason) for view in views)

    pieces = list(_pieces(group, ground, leave_out))
    posed = {image_id for piece in pieces for image_id in piece.scene.image_ids.tolist()}
    return pieces, {image_id: reason for image_id, reason in reasons.items() if image_id not in posed}


def _pieces(whole: Group, ground: Ground | None, leave_out: LeaveOut) -> Iterator[Piece]:
    labels = averaging.components(len(whole.views), *averaging.ends_of(whole.pairs))
    for label in np.flatnonzero(np.bincount(labels) > 1):
        group = whole.only(labels == label)
        if len(group.views) < MIN_IMAGES:
            leave_out(group.views, TOO_FEW)
            continue
        piece = _piece(group, ground, leave_out)
        if piece and (recalibrated := _recalibrated(group, piece.scene)):
            piece = _piece(recalibrated, ground, leave_out) or piece
        if piece:
            yield piece
            rest = ~np.isin([view.image_id for view in group.views], piece.scene.image_ids)
            yield from _pieces(group.only(rest), ground, lambda *_: None)


def _piece(group: Group, ground: Ground | None, leave_out: LeaveOut) -> Piece | None:
    """The largest piece that a connected group yields."""
    views, keypoints = group.views, group.keypoints
    start = _from_given_poses(group) or _from_pairs(group)
    if start is None or start[1].sum() < MIN_IMAGES:
        leave_out(views, NO_MOTION if start is None else TOO_FEW)
        return None
    scene, posed, pairs = start
    leave_out(views, NO_FIT)
    tracks, lenses = Tracks.of(pairs, keypoints), Lenses.of(views)
    noise_px = np.array([found.noise_px for found in keypoints])
    for number, (tolerance_px, loss_px, quota) in enumerate(ROUNDS):
        tolerances = tolerance_px * noise_px / scene.lenses[:, 0]
        scene, points = tracks.triangulate(scene, posed, tolerances)
        while number and _resect(scene, posed, tracks, points, noise_px):
            scene, points = tracks.triangulate(scene, posed, tolerances)
        scene, posed = _well_seen(scene)
        if posed.sum() < MIN_IMAGES:
            return None
        part = group.only(posed)
        own = scene.with_images(posed)
        up, tilt_forms = find_up(own, part.views, part.keypoints)
        priors = Priors.of(part.views, tilt_forms)
        if (placed := put_on_map(own, up, priors)) is None:
            leave_out(part.views, NO_SCALE)
            return None
        if number:
            priors = discount_fixes(placed, priors)
        if ground and number:
            placed, priors = tie_to_ground(placed, priors, ground)
        own_lenses = replace(lenses, group=lenses.group[posed], stated=lenses.stated[posed])
        adjusted = settle(adjust(_thinned(placed, quota), priors, own_lenses, noise_px[posed], loss_px, 12), priors)
        scene.rotations[posed], scene.centers[posed] = adjusted.rotations, adjusted.centers
        scene.lenses = lenses.corrected(own_lenses.corrections(adjusted.lenses))
        tracks = tracks if number else Tracks.of(group.pairs, keypoints)
    scene = tracks.triangulate(scene, posed, MAX_ERROR_PX * noise_px / scene.lenses[:, 0])[0]
    scene, kept = _well_seen(scene.with_observations(reprojection_errors(scene, noise_px) < MAX_ERROR_PX))
    if kept.sum() < MIN_IMAGES:
        return None
    scene = scene.with_images(kept)
    errors = np.bincount(scene.seen_in, reprojection_errors(scene, noise_px[kept])) / np.bincount(scene.seen_in)
    return Piece(scene, priors[kept[posed]], errors)


def _blank(group: Group, rotations: Array, centers: Array) -> Scene:
    ids = np.array([view.image_id for view in group.views])
    return Scene.without_points(ids, rotations, centers, [found.camera for found in group.keypoints])


def _agreeing(rotations: Array, pairs: list[Pair]) -> list[Pair]:
    errors = np.linalg.norm(averaging.rotation_errors(rotations, pairs), axis=1)
    return [pair for pair, error in zip(pairs, errors, strict=True) if error < MAX_ROTATION_ERROR]


def _from_given_poses(group: Group) -> tuple[Scene, Array, list[Pair]] | None:
    """Start from someone else's poses, if most photos have one and the pairs bear them out."""
    posed = np.array([view.is_posed for view in group.views])
    if posed.mean() < 0.8:
        return None
    rotations = np.array([np.eye(3) if view.rotation is None else view.rotation for view in group.views])
    centers = np.nan_to_num([view.position for view in group.views])
    moved = [pair for pair in group.pairs if posed[pair.first] and posed[pair.second] and pair.direction.any()]
    pairs = _along(rotations, centers, _agreeing(rotations, moved), np.radians(5)) if moved else []
    return (_blank(group, rotations, centers), posed, pairs) if len(pairs) > 0.9 * len(moved) else None


def _from_pairs(group: Group) -> tuple[Scene, Array, list[Pair]] | None:
    count = len(group.views)
    rotations = averaging.average_rotations(count, group.pairs)
    pairs, centers = averaging.average_centers(
        rotations, _agreeing(rotations, group.pairs), group.views, group.keypoints
    )
    if not pairs:
        return None
    pairs = _along(rotations, centers, pairs, np.radians(20))
    labels = averaging.components(count, *averaging.ends_of(pairs))
    return _blank(group, rotations, centers), labels == np.bincount(labels).argmax(), pairs


def _along(rotations: Array, centers: Array, pairs: list[Pair], tolerance: float) -> list[Pair]:
    """The pairs whose direction is that between their cameras."""

    def agrees(pair: Pair) -> bool:
        baseline = rotations[pair.second] @ (centers[pair.second] - centers[pair.first])
        return bool(baseline @ pair.direction > np.cos(tolerance) * np.linalg.norm(baseline))

    return list(filter(agrees, pairs))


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
        camera, pixels = as_colmap(scene.camera(image), tracks.pixels[seen], noise_px[image])
        options = pycolmap.AbsolutePoseEstimationOptions(ransac=ransac_options(6.0, max_trials=1000))
        found = pycolmap.estimate_absolute_pose(pixels, points[tracks.track[seen]], camera, options)
        if found and found["num_inliers"] >= max(MIN_POINTS, 0.3 * seen.sum()):
            pose = found["cam_from_world"]
            scene.rotations[image], scene.centers[image] = pose.rotation.matrix(), pose.inverse().translation
            posed[image] = True
    return bool(posed.sum() > before)


def _recalibrated(group: Group, scene: Scene) -> Group | None:
    """The group with its pairs estimated again, if its lenses turned out far from what was assumed."""
    lenses, posed = Lenses.of(group.views), np.isin([view.image_id for view in group.views], scene.image_ids)
    corrections = replace(lenses, group=lenses.group[posed], stated=lenses.stated[posed]).corrections(scene.lenses)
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
    return Group(group.views, keypoints, [Pair(pair.first, pair.second, *found) for pair, found in again if found])
