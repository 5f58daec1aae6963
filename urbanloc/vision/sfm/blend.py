"""Makes one seamless map of overlapping reconstructions, using only a tile's neighbours.

At each corner of the grid, the tiles around it are aligned to each other and to their priors. A camera's
pose is the bilinear blend of the answers at the corners around it. Two tiles share the corners of their common edge,
and on that edge no other corner counts, so both give the same pose there without ever consulting each other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.averaging import connected_components
from urbanloc.vision.sfm.collocation import horizontal_variances
from urbanloc.vision.sfm.control import weigh_marks
from urbanloc.vision.sfm.fixes import allow_for_drift, loosen_biases
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.similarity import Alignment, align_submodels, group_means, reference_copies

DRIFT_M = 0.1  # Along each axis, of a sub-model that only GPS holds, once it lies perfectly on the map.
DISAGREEMENT_M = 1.0  # A copy of a camera that lies this far from the best one has half its weight.


@dataclass
class Submodels:
    """A tile's sub-models, concatenated. The arrays have an entry for each image of `model`."""

    model: Reconstruction
    priors: Priors
    submodel: Array
    confidence: Array
    errors_px: Array

    def to_arrays(self) -> dict[str, Array]:
        own = {"piece": self.submodel, "trust": self.confidence, "errors_px": self.errors_px}
        return vars(self.model) | vars(self.priors) | own

    def connected_parts(self, copies: Array) -> Array:
        """Labels these copies, with one label for the sub-models that shared images join."""
        submodel = self.submodel[copies]
        image = np.unique(self.model.image_ids[copies], return_inverse=True)[1] + submodel.max() + 1
        return np.asarray(connected_components(image.max() + 1, submodel, image)[image])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        priors = Priors(**{field.name: arrays[field.name] for field in fields(Priors) if field.name in arrays})
        return cls(Reconstruction.from_arrays(arrays), priors, arrays["piece"], arrays["trust"], arrays["errors_px"])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *(part.submodel.max() + 1 for part in parts[:-1])])
        return cls(
            Reconstruction.joined([part.model for part in parts]),
            Priors.joined([part.priors for part in parts]),
            np.concatenate([part.submodel + first for part, first in zip(parts, firsts, strict=True)]),
            np.concatenate([part.confidence for part in parts]),
            np.concatenate([part.errors_px for part in parts]),
        )


@dataclass
class BlendedPoses(Alignment):
    """For each image, in the order of `best`."""

    best: Array  # The index of the copy with the highest confidence.
    horizontal_variances: Array  # The expected squared error in plan.
    spread_m: Array  # How far its copies lie from their blend, once aligned; NaN if there is only one.
    landmarks: Array  # Those that were used at some corner. Their images are indices of copies.
    rejected: set[int]  # The control points that were left out at some corner.


def blend(copies: Submodels, offsets: Array, bounds: Sequence[float], is_owned: Array, rings: int = 1) -> BlendedPoses:
    """Blends the copies of each image that the middle tile owns into one pose, from `rings` of tiles at each corner.
    For each copy, (N, 2) `offsets` give its tile relative to the middle one, whose `bounds` in metres these are.
    """
    model = copies.model
    votes, used, rejected = [], [], set[int]()
    for corner in product((0, 1), repeat=2):
        group = np.flatnonzero((np.abs(offsets + 0.5 - corner) < rings).all(axis=1))
        if not (owned := is_owned[group]).any():
            continue
        aligned, variances, landmarks, blunders = _align_group(copies, group, owned)
        landmarks["image"] = group[landmarks["image"]]
        used.append(landmarks)
        rejected.update(blunders)
        image, reference = reference_copies(model.image_ids[group], copies.confidence[group])
        disagreement = np.linalg.norm(aligned.centers - aligned.centers[reference], axis=1) / DISAGREEMENT_M
        confidence = copies.confidence[group] / (1 + disagreement**4)
        mean = group_means(aligned.centers, image, confidence)[image]
        spread = np.where(np.bincount(image)[image] > 1, np.linalg.norm(aligned.centers - mean, axis=1), np.nan)
        share, corners = confidence / np.bincount(image, confidence)[image], np.tile(corner, (len(group), 1))
        votes.append([values[owned] for values in (group, corners, share, spread, variances, *vars(aligned).values())])

    copy, corners, share, spread, variances, rotations, centers, scales, covariances = map(
        np.concatenate, zip(*votes, strict=True)
    )
    image, reference = reference_copies(model.image_ids[copy], copies.confidence[copy])
    # Fixes scatter, and weights that followed them would shake the path. They only give the first estimate.
    places = copies.priors.positions[copy, :2]
    for _ in range(3):
        within = ((places - bounds[:2]) / (bounds[2] - bounds[0])).clip(0, 1)
        weight = share * ((1 - np.abs(within - corners)).prod(axis=1) + 1e-9)
        places = group_means(centers, image, weight)[image, :2]
    best = reference[np.unique(image, return_index=True)[1]]
    turns = Rotation.from_matrix(rotations.transpose(0, 2, 1) @ rotations[reference]).as_rotvec()
    is_shared = np.isfinite(spread)
    variances = np.where(np.isnan(variances), covariances[:, 0, 0] + covariances[:, 1, 1] + 2 * DRIFT_M**2, variances)
    with np.errstate(invalid="ignore"):
        spread_m = np.sqrt(group_means(np.nan_to_num(spread)[:, None] ** 2, image, weight * is_shared)[:, 0])
    return BlendedPoses(
        rotations=rotate_cameras(rotations[best], group_means(turns, image, weight)),
        centers=group_means(centers, image, weight),
        scales=group_means(scales[:, None], image, weight * (copy == copy[reference]))[:, 0],
        covariances=group_means(covariances.reshape(-1, 49), image, weight).reshape(-1, 7, 7),
        best=copy[best],
        horizontal_variances=group_means(variances[:, None], image, weight)[:, 0],
        spread_m=spread_m,
        landmarks=np.concatenate(used),
        rejected=rejected,
    )


def _align_group(copies: Submodels, group: Array, owned: Array) -> tuple[Alignment, Array, Array, list[int]]:
    """Returns the alignment, the horizontal variances of the `owned` copies that more than GPS holds (NaN for others),
    the landmarks that it used, and the control points that it rejected. Each tile tested its own points, but only here
    do they meet those of the others.
    """
    model, priors, submodel = copies.model, copies.priors[group], copies.submodel[group]
    landmarks, blunders, image_ids = priors.landmarks, list[int](), model.image_ids[group]
    if len(landmarks) or priors.is_exact.any():
        priors = allow_for_drift(priors)

    def aligned(priors: Priors) -> Alignment:
        cameras = model.rotations[group], model.centers[group]
        return align_submodels(*cameras, priors, submodel, image_ids, copies.confidence[group])

    free = aligned(replace(priors, landmarks=landmarks[:0]))
    if (landmarks["point"] >= 0).any():
        landmarks, blunders = weigh_marks(landmarks, free, submodel)
    landmarks = landmarks[landmarks["weight"] > 0]
    held = replace(priors, landmarks=landmarks)
    placed = aligned(loosen_biases(held)) if len(landmarks) else free
    variances, parts = np.full(len(group), np.nan), copies.connected_parts(group)
    for part in np.intersect1d(parts[owned], np.append(parts[landmarks["image"]], parts[priors.is_exact])):
        own = parts == part
        poses = Alignment(*(values[own] for values in vars(placed).values()))
        found = horizontal_variances(poses, held[own], image_ids[own], free.covariances[own], owned[own])
        variances[own & owned] = found
    return placed, variances, landmarks, blunders
