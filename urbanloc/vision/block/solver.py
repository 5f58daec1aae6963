"""Reconstructs photos against each other, and adjusts them on the poses that some of them have on the map.

No GPS fix is read. The poses on the map take the place of fixes in structure from motion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision import matching, threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.block.ties import SWAPPED, Ties
from urbanloc.vision.camera import Camera
from urbanloc.vision.features import Features
from urbanloc.vision.locating import Pose
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.bundle import SharedIntrinsics, bundle_adjust, pose_covariances
from urbanloc.vision.sfm.georeference import Ground, align_to_priors
from urbanloc.vision.sfm.mapper import reconstruct
from urbanloc.vision.sfm.priors import INDEPENDENT_READINGS
from urbanloc.vision.sfm.two_view import TOLERANCE_PX, verify_matches
from urbanloc.vision.sfm.view_graph import Keypoints, Pair, View, ViewGraph


class BlockOptions(NamedTuple):
    successors: int = 2  # In time, that each photo is matched with, so that one bad photo does not cut the block.
    neighbours: int = 6  # In space, which reaches the strips on either side.
    unknown_m: float = 1000.0  # The sigma of a position that was only interpolated.
    unknown_deg: float = 45.0  # The sigma of a tilt that was only taken from the nearest localized photo.
    loss_px: float = 1.0  # The scale of the Cauchy loss, about the noise of a keypoint.
    min_ties: int = 2  # One leaves the scale free, and nothing would check it.
    max_tie_sigmas: float = 8.0  # A pose on the map that is further from the block's was a false match.
    max_sigma_over_range: float = 0.15  # A camera that is known less well is of no use as a geotag.
    ground_quantile: float = 0.15  # Of the points' heights over a bare ground model. The rest may be roofs and trees.
    ground_sigma_m: float = 1.0  # Of the height of that layer.


OPTIONS = BlockOptions()


@dataclass(frozen=True)
class Member:
    """One photo of a block. All are of one device."""

    camera: Camera
    calibration: Literal["given", "exif", "guess"]
    pose: Pose | None  # Its own on the map.
    position: Array  # (2,), that pose's or else an interpolated one.
    barometer_m: float  # Or NaN.


class Terrain(NamedTuple):
    heights: Ground
    is_bare: bool  # Whether it lacks buildings and trees.


class Placement(NamedTuple):
    pose: Pose
    is_tied: bool  # Whether the photo's own pose on the map went into it.


def solve_block(
    members: Sequence[Member], features: Sequence[Features], terrain: Terrain | None
) -> dict[int, Placement]:
    """Returns the poses of those that can be placed, by their index. The members are in the order of their times."""
    tied = np.flatnonzero([member.pose is not None for member in members])
    if len(tied) < OPTIONS.min_ties:
        return {}
    views = [_view(index, member, members[tied[np.abs(tied - index).argmin()]]) for index, member in enumerate(members)]
    # The mapper takes steep edges to be vertical, which they are not from the air. The ties give the tilt instead.
    keypoints = [
        Keypoints.of(replace(found, edges=found.edges[:0]), view.camera)
        for found, view in zip(features, views, strict=True)
    ]
    pairs = _verified_pairs(members, features, keypoints)
    placements: dict[int, Placement] = {}
    for submodel in reconstruct(ViewGraph(views, keypoints, pairs))[0] if pairs else []:
        ids = submodel.model.image_ids.tolist()
        lenses, noise_px = SharedIntrinsics.of([views[i] for i in ids]), np.array([keypoints[i].noise_px for i in ids])
        placements |= _adjusted(submodel.model, [members[i] for i in ids], lenses, noise_px, terrain)
    return placements


def _view(index: int, member: Member, nearest_tied: Member) -> View:
    pose = nearest_tied.pose
    assert pose
    view = View(index, member.camera, member.calibration, "", "", np.r_[member.position, np.nan], OPTIONS.unknown_m)
    if not member.pose:
        return replace(view, rotation=pose.rotation, tilt_accuracy_deg=OPTIONS.unknown_deg)
    radians, metres = np.sqrt(pose.covariance.diagonal().reshape(2, 3).mean(axis=1))
    angles = dict.fromkeys(("heading_accuracy_deg", "tilt_accuracy_deg"), np.degrees(radians))
    return replace(view, position=pose.center, accuracy_m=metres, rotation=pose.rotation, **angles)


def _verified_pairs(members: Sequence[Member], features: Sequence[Features], keypoints: list[Keypoints]) -> list[Pair]:
    positions, count = np.array([member.position for member in members]), len(members)
    partners = [set(range(first + 1, min(first + 1 + OPTIONS.successors, count))) for first in range(count)]
    for index, nearest in enumerate(KDTree(positions).query(positions, min(1 + OPTIONS.neighbours, count))[1].tolist()):
        for other in set(nearest) - {index}:
            partners[min(index, other)].add(max(index, other))

    def with_partners(first: int) -> list[Pair]:
        seconds, tolerance_px = sorted(partners[first]), TOLERANCE_PX[members[first].calibration]
        candidates = matching.match(features[first].descriptors, [features[second].descriptors for second in seconds])
        return [
            Pair(first, second, *found)
            for second, matches in zip(seconds, candidates, strict=True)
            if (found := verify_matches(keypoints[first], keypoints[second], matches, tolerance_px))
        ]

    with threads.spread() as pool:
        return [pair for pairs in pool.map(with_partners, range(count)) for pair in pairs]


def _adjusted(
    model: Reconstruction, members: list[Member], lenses: SharedIntrinsics, noise_px: Array, terrain: Terrain | None
) -> dict[int, Placement]:
    """Returns nothing unless most of the ties agree with the reconstruction, and so with each other."""
    poses = [member.pose for member in members]
    if sum(map(bool, poses)) < OPTIONS.min_ties:
        return {}
    ties = Ties.to(poses, np.array([member.barometer_m for member in members]))
    model = align_to_priors(bundle_adjust(align_to_priors(model, ties), ties, lenses, noise_px, OPTIONS.loss_px), ties)
    is_near = ties.distances(model.rotations, model.centers) < OPTIONS.max_tie_sigmas
    inliers = [pose for pose, near in zip(poses, is_near, strict=True) if pose and near]
    if len(inliers) < OPTIONS.min_ties or len(inliers) <= sum(map(bool, poses)) / 2:
        return {}
    # The ties share the map's errors, so the block is only as good as a few of them, and their neighbours as one.
    shared = np.diag(np.median([pose.covariance.diagonal() for pose in inliers], axis=0))
    lift = _lift(model, terrain, shared[5, 5]) if terrain else 0.0
    ranges = np.linalg.norm(model.points[model.seen_point] - model.centers[model.seen_in], axis=1)
    placements = {}
    for image, relative in enumerate(pose_covariances(model, ties, lenses, noise_px, OPTIONS.loss_px)):
        is_tied = bool(poses[image] and is_near[image])
        covariance = relative[SWAPPED] + shared / (min(len(inliers), INDEPENDENT_READINGS) if is_tied else 1)
        if np.sqrt(np.trace(covariance[3:, 3:])) < OPTIONS.max_sigma_over_range * np.median(
            ranges[model.seen_in == image]
        ):
            center = model.centers[image] + (0, 0, lift)
            pose = Pose(
                model.rotations[image],
                center,
                covariance,
                model.camera(image),
                is_above_ground=inliers[0].is_above_ground,
            )
            placements[int(model.image_ids[image])] = Placement(pose, is_tied)
    return placements


def _lift(model: Reconstruction, terrain: Terrain, height_variance: float) -> float:
    """Returns the metres that put the block's points on the terrain. Ties that matched roofs leave it too low."""
    clearances = model.points[:, 2] - terrain.heights(model.points)
    if not len(clearances := clearances[np.isfinite(clearances)]):
        return 0
    gain = height_variance / (height_variance + OPTIONS.ground_sigma_m**2)
    return float(-gain * np.quantile(clearances, OPTIONS.ground_quantile if terrain.is_bare else 0.5))
