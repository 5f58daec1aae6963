"""Cuts a street photo into patches, and describes each with the backbone."""

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.street.light import evened

if TYPE_CHECKING:
    from urbanloc.vision.models.backbone import Backbone

PATCH_PX = 14
LAYER = 7
PATCHES = 256
"""In a photo. A panorama has `SECTOR_PATCHES` squared for each quarter turn."""
SECTOR_PATCHES = 16
REGIONS = 48
"""Retrieval pools the patches of each sector to so many, which ranked real night photos as well as four times more."""
BAND = (-math.radians(55), math.radians(35))
"""The part of a panorama that is looked at, downward from the horizon."""


class Layout(NamedTuple):
    """A grid over the photo's whole width. Each sector of it passes through the backbone alone."""

    rows: int
    columns: int
    sectors: int
    top: float
    bottom: float
    """As fractions of the height."""

    @classmethod
    def of(cls, camera: Camera) -> Self:
        if camera.projection != SPHERICAL:
            rows = min(max(round(math.sqrt(PATCHES * camera.height / camera.width)), 4), PATCHES // 4)
            return cls(rows, PATCHES // rows, 1, 0.0, 1.0)
        across, down, _, horizon = camera.lens[:4]
        sectors = min(max(round(camera.width / across / (math.pi / 2)), 1), 4)
        top, bottom = ((horizon + down * angle) / camera.height for angle in BAND)
        return cls(SECTOR_PATCHES, sectors * SECTOR_PATCHES, sectors, min(max(top, 0), 0.5), max(min(bottom, 1), 0.6))

    def middles(self) -> Array:
        """Of each patch, row by row, as fractions of the width and height."""
        rows, columns = np.indices((self.rows, self.columns)).reshape(2, -1) + 0.5
        return np.column_stack([columns / self.columns, self.top + rows / self.rows * (self.bottom - self.top)])

    def patch_at(self, positions: Array) -> Array:
        """The patch nearest to each position, given as fractions."""
        rows = (positions[:, 1] - self.top) / (self.bottom - self.top) * self.rows
        columns = (positions[:, 0] * self.columns).astype(int).clip(0, self.columns - 1)
        return np.asarray(rows.astype(int).clip(0, self.rows - 1) * self.columns + columns)

    def cut(self, rgb: Array) -> Array:
        """The pixels that the grid covers, at the backbone's size."""
        band = rgb[math.floor(self.top * len(rgb)) : math.ceil(self.bottom * len(rgb))]
        return cv2.resize(band, (self.columns * PATCH_PX, self.rows * PATCH_PX), interpolation=cv2.INTER_AREA)

    def sector_means(self, patches: Array) -> Array:
        """What each sector looks like as a whole."""
        return np.asarray(patches.reshape(self.rows, self.sectors, -1, patches.shape[-1]).mean(axis=(0, 2)))

    def regions(self, patches: Array) -> Array:
        """Pools (rows * columns, D) patches to (sectors, `REGIONS`, D) means over a coarser grid."""
        columns = self.columns // self.sectors
        coarse_rows = min((2, 3, 4, 6, 8, 12), key=lambda rows: abs(rows**2 / REGIONS - self.rows / columns))
        down, across = _pooling(self.rows, coarse_rows), _pooling(columns, REGIONS // coarse_rows)
        grids = (down @ patches.reshape(self.rows, -1)).reshape(coarse_rows, self.sectors, columns, -1)
        return np.asarray((across @ grids).swapaxes(0, 1).reshape(self.sectors, REGIONS, -1))


def _pooling(fine: int, coarse: int) -> Array:
    """The (coarse, fine) matrix that averages over equal spans."""
    return np.asarray(np.eye(fine, dtype=np.float32).repeat(coarse, axis=0).reshape(coarse, fine, fine).mean(axis=1))


def describe(backbone: "Backbone", layout: Layout, cut: Array) -> Array:
    """A row for each patch."""
    shown = np.ones((layout.rows, layout.columns // layout.sectors), bool)
    sectors = [backbone.features(sector, shown, LAYER) for sector in np.hsplit(evened(cut), layout.sectors)]
    return np.hstack([sector.reshape(*shown.shape, -1) for sector in sectors]).reshape(-1, sectors[0].shape[1])
