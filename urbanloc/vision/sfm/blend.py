"""Makes one seamless map of overlapping reconstructions, using only a tile's neighbours.

At each corner of the grid, the tiles around it are aligned to each other and to their priors. A camera's
pose is the bilinear blend of the answers at the corners around it. Two tiles share the corners of their common edge,
and on that edge no other corner counts, so both give the same pose there without ever consulting each other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.similarity import Placement, leaders, place

DISAGREEMENT_M = 1.0
MIN_TRUST = 1e-3


@dataclass
class Reconstruction:
    """A tile's pieces, side by side. The arrays have an entry for each image of the scene."""

    scene: Scene
    priors: Priors
    piece: Array
    trust: Array
    errors_px: Array

    def to_arrays(self) -> dict[str, Array]:
        own = {"piece": self.piece, "trust": self.trust, "errors_px": self.errors_px}
        return vars(self.scene) | vars(self.priors) | own

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        priors = Priors(*(arrays[field.name] for field in fields(Priors)))
        return cls(Scene.from_arrays(arrays), priors, arrays["piece"], arrays["trust"], arrays["errors_px"])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *(part.piece.max() + 1 for part in parts[:-1])])
        return cls(
            Scene.joined([part.scene for part in parts]),
            Priors.joined([part.priors for part in parts]),
            np.concatenate([part.piece + first for part, first in zip(parts, firsts, strict=True)]),
            np.concatenate([part.trust for part in parts]),
            np.concatenate([part.errors_px for part in parts]),
        )


@dataclass
class Blended(Placement):
    """For each image, in the order of `best`."""

    best: Array
    """The index of the copy that is trusted most."""
    spread_m: Array
    """How far its copies lie from their blend, once aligned; NaN if there is only one."""


def halo_trust(places: Array, bounds: Sequence[float], halo: float) -> Array:
    """1 well inside a tile, a half on its edge, and next to nothing at the rim of its halo."""
    inset = np.minimum(places - bounds[:2], bounds[2:] - places)
    return np.asarray((0.5 + inset / (2 * halo)).clip(0, 1).prod(axis=1).clip(MIN_TRUST))


def blend(copies: Reconstruction, offsets: Array, bounds: Sequence[float], is_owned: Array, rings: int = 1) -> Blended:
    """Poses for the images that the middle tile owns. Each corner uses this many `rings` of tiles.

    For each copy, `offsets` is its tile relative to the middle one, whose `bounds` these are.
    """
    scene = copies.scene
    votes = []
    for corner in product((0, 1), repeat=2):
        group = np.flatnonzero((np.abs(offsets + 0.5 - corner) < rings).all(axis=1))
        if not (owned := is_owned[group]).any():
            continue
        cameras = (scene.rotations[group], scene.centers[group], copies.priors[group])
        placed = place(*cameras, copies.piece[group], scene.image_ids[group], copies.trust[group])
        image, leader = leaders(scene.image_ids[group], copies.trust[group])
        astray = np.linalg.norm(placed.centers - placed.centers[leader], axis=1) / DISAGREEMENT_M
        trust = copies.trust[group] / (1 + astray**4)
        mean = _mean(placed.centers, image, trust)[image]
        spread = np.where(np.bincount(image)[image] > 1, np.linalg.norm(placed.centers - mean, axis=1), np.nan)
        share, corners = trust / np.bincount(image, trust)[image], np.tile(corner, (len(group), 1))
        votes.append([values[owned] for values in (group, corners, share, spread, *vars(placed).values())])

    copy, corners, share, spread, rotations, centers, scales, variances = map(np.concatenate, zip(*votes, strict=True))
    image, leader = leaders(scene.image_ids[copy], copies.trust[copy])
    # Fixes scatter, and weights that followed them would shake the path. They only give the first estimate.
    places = copies.priors.positions[copy, :2]
    for _ in range(3):
        within = ((places - bounds[:2]) / (bounds[2] - bounds[0])).clip(0, 1)
        weight = share * ((1 - np.abs(within - corners)).prod(axis=1) + 1e-9)
        places = _mean(centers, image, weight)[image, :2]
    best = leader[np.unique(image, return_index=True)[1]]
    turns = Rotation.from_matrix(rotations.transpose(0, 2, 1) @ rotations[leader]).as_rotvec()
    is_shared = np.isfinite(spread)
    with np.errstate(invalid="ignore"):
        spread_m = np.sqrt(_mean(np.nan_to_num(spread)[:, None] ** 2, image, weight * is_shared)[:, 0])
    return Blended(
        rotations=rotate_cameras(rotations[best], _mean(turns, image, weight)),
        centers=_mean(centers, image, weight),
        scales=_mean(scales[:, None], image, weight * (copy == copy[leader]))[:, 0],
        variances=_mean(variances, image, weight),
        best=copy[best],
        spread_m=spread_m,
    )


def _mean(values: Array, image: Array, weights: Array) -> Array:
    sums = np.column_stack([np.bincount(image, weights * column) for column in values.T])
    return np.asarray(sums / np.bincount(image, weights)[:, None])
