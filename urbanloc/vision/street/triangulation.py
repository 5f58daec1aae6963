"""Triangulates other local features from the poses that SfM found, as hloc's `triangulation` does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from urbanloc.vision.arrays import Array
from urbanloc.vision.features import DESCRIPTOR_LENGTH
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.matching import nearest_neighbours
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import view_graph
from urbanloc.vision.sfm.tracks import Tracks
from urbanloc.vision.sfm.two_view import sampson_error


@dataclass(frozen=True)
class TriangulationOptions:
    pairs: int = 5
    """Each photo is matched with so many others. Tracks chain these pairs into longer baselines."""
    min_baseline_m: float = 0.5
    """Photos that are closer, as at a red light, tell no depth."""
    max_epipolar_px: float = 2.0
    """The Sampson error of a match, in the pixels in which the keypoints were found."""
    max_reprojection_px: float = 3.0
    min_cosine: float = 0.75
    """Photos of one survey are alike, and forward motion leaves many false matches on the epipolar line."""


OPTIONS = TriangulationOptions()


def triangulate(model: Reconstruction, features: Sequence[Keypoints]) -> Reconstruction:
    """Returns the model's cameras with points of these features, of which there is one set for each of its photos."""
    cameras = [model.camera(image) for image in range(len(features))]
    keypoints = []
    for camera, found in zip(cameras, features, strict=True):
        scale, colors = (camera.width, camera.height) / found.size, np.zeros((len(found), 3), np.uint8)
        keypoints.append(view_graph.Keypoints(camera, found.pixels * scale, scale[0], colors, np.zeros((0, 2, 2))))
    pairs = [_match(model, features, keypoints, *pair) for pair in pairs_from_covisibility(model)]
    if not any(len(pair.matches) for pair in pairs):
        return Reconstruction.without_points(model.image_ids, model.rotations, model.centers, cameras)
    tolerances = OPTIONS.max_reprojection_px * np.array([each.noise_rad for each in keypoints])
    return Tracks.of(pairs, keypoints).triangulate(model, np.ones(len(features), bool), tolerances)[0]


def pairs_from_covisibility(model: Reconstruction) -> list[tuple[int, int]]:
    """Pairs each photo with those that share the most points with it."""
    shape = len(model.centers), len(model.points)
    seen = sparse.csr_array((np.ones(len(model.seen_in), np.int32), (model.seen_in, model.seen_point)), shape)
    shared, pairs = (seen @ seen.T).sorted_indices(), set()
    for image, (start, end) in enumerate(zip(shared.indptr, shared.indptr[1:], strict=False)):
        others = shared.indices[start:end][np.argsort(-shared.data[start:end], kind="stable")]
        others = others[np.linalg.norm(model.centers[others] - model.centers[image], axis=1) > OPTIONS.min_baseline_m]
        pairs |= {(min(image, other), max(image, other)) for other in others[: OPTIONS.pairs].tolist()}
    return sorted(pairs)


def _match(
    model: Reconstruction,
    features: Sequence[Keypoints],
    keypoints: Sequence[view_graph.Keypoints],
    first: int,
    second: int,
) -> view_graph.Pair:
    """Guided matching: a keypoint takes the first of its nearest neighbours that lies on its epipolar line."""
    rotation = model.rotations[second] @ model.rotations[first].T
    direction = model.rotations[second] @ (model.centers[second] - model.centers[first])
    direction /= np.linalg.norm(direction)
    if not len(features[first]) or not len(features[second]):
        return view_graph.Pair(first, second, rotation, direction, np.zeros((0, 2), int))
    nearest, products = nearest_neighbours(features[first].descriptors, features[second].descriptors)
    rows, ranks = np.nonzero(products > OPTIONS.min_cosine * DESCRIPTOR_LENGTH**2)
    matches = np.column_stack([rows, nearest[rows, ranks]])[np.argsort(-products[rows, ranks], kind="stable")]
    rays = keypoints[first].rays[matches[:, 0]] @ rotation.T, keypoints[second].rays[matches[:, 1]]
    limit = OPTIONS.max_epipolar_px * max(keypoints[first].noise_rad, keypoints[second].noise_rad)
    matches = matches[sampson_error(*rays, direction) < limit]
    return view_graph.Pair(first, second, rotation, direction, matches[one_to_one(*matches.T)])


def one_to_one(first: Array, second: Array) -> Array:
    """Of matches that come best first, returns the indices of those that use no keypoint or point a second time."""
    kept = np.sort(np.unique(first, return_index=True)[1])
    return np.asarray(kept[np.sort(np.unique(second[kept], return_index=True)[1])])
