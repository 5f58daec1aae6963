"""Web map tiles in folders `zoom/x/y`, whose names are their georeference."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np
import rasterio

from urbanloc.errors import InputError
from urbanloc.ingest import pixels
from urbanloc.ingest.files import SourceFile, scratch_folder
from urbanloc.ingest.ortho.colours import Colours
from urbanloc.ingest.rasters.datasets import Warp
from urbanloc.ingest.rasters.tasks import Task
from urbanloc.ingest.rasters.tiling import TileRow
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

CRS = "EPSG:3857"
BLOCK_TILES = 8
MAX_TILE_PIXELS = 1024

Scheme = Literal["xyz", "tms", "zyx"]
"""Rows count from the north; or from the south, as gdal2tiles has it; or come before the columns, as ArcGIS has it."""

_EQUATOR_M = math.tau * 6378137
_NAME = re.compile(r"(?:^|/)([12]?\d)/(\d{1,9})/(\d{1,9})(?:@2x)?\.(?:png|jpe?g|webp)$", re.IGNORECASE)
_MAX_TILE_BYTES = 2**24
_SEAMS = 24


def blocks(files: list[SourceFile]) -> list[SourceFile]:
    """The files, with each pyramid replaced by squares of its finest tiles: one tile, and the rest beside it."""
    others: list[SourceFile] = []
    pyramids: defaultdict[str, list[SourceFile]] = defaultdict(list)
    for file in files:
        # GDAL leaves an .aux.xml beside a tile that it has written or shown.
        plain = replace(file, beside=tuple(part for part in file.beside if part.suffix != ".xml"))
        file = plain if is_tile(plain) else file
        (pyramids[_root(file)] if is_tile(file) else others).append(file)
    for root, tiles in pyramids.items():
        finest, squares = max(_numbers(tile)[0] for tile in tiles), defaultdict(list)
        for tile in tiles:
            zoom, first, second = _numbers(tile)
            if zoom == finest:
                squares[f"{root}/{zoom}/{first // BLOCK_TILES}-{second // BLOCK_TILES}".lstrip("/")].append(tile)
        others += (replace(tile, name=name, beside=tuple(rest)) for name, (tile, *rest) in squares.items())
    return sorted(others, key=lambda file: file.name)


def is_tile(file: SourceFile) -> bool:
    """Or a square of them. A picture that has a world file is none, whatever its name."""
    return all(_NAME.search(str(part)) for part in file.parts) and max(_numbers(file)[1:]) < 2 ** _numbers(file)[0]


def _numbers(tile: SourceFile) -> tuple[int, int, int]:
    zoom, first, second = map(int, _NAME.findall(str(tile))[0])
    return zoom, first, second


def _root(tile: SourceFile) -> str:
    return "/".join(tile.name.split("/")[:-3])


def find_scheme(squares: list[SourceFile]) -> Scheme:
    """The one under which tiles with consecutive names fit together. In doubt, the usual one."""
    tiles = {_numbers(tile): tile for square in filter(is_tile, squares) for tile in square.parts}
    pairs = ((tile, tiles[z, a, b + 1]) for (z, a, b), tile in tiles.items() if (z, a, b + 1) in tiles)
    steps: dict[Scheme, float] = {"xyz": 0, "tms": 0, "zyx": 0}
    for pair in islice(pairs, 0, None, len(tiles) // _SEAMS + 1):
        with suppress(InputError, ValueError):  # A bad tile is reported when its turn comes.
            one, other = (_read(tile).astype(int) for tile in pair)
            steps["xyz"] += np.abs(one[-1] - other[0]).sum()
            steps["tms"] += np.abs(one[0] - other[-1]).sum()
            steps["zyx"] += np.abs(one[:, -1] - other[:, 0]).sum()
    return min(steps, key=lambda scheme: steps[scheme] * (1 if scheme == "xyz" else 1.2))


def corner(tile: SourceFile, scheme: Scheme) -> tuple[float, float, float]:
    """Its west edge, its north edge and its size, in Web Mercator."""
    zoom, first, second = _numbers(tile)
    column, row = {"xyz": (first, second), "tms": (first, 2**zoom - 1 - second), "zyx": (second, first)}[scheme]
    size = _EQUATOR_M / 2**zoom
    return column * size - _EQUATOR_M / 2, _EQUATOR_M / 2 - row * size, size


def _read(tile: SourceFile) -> Array:
    with pixels.opened(tile.head(_MAX_TILE_BYTES)) as image:
        if image.width != image.height or image.width > MAX_TILE_PIXELS:
            raise InputError(f"it is not a square of at most {MAX_TILE_PIXELS} pixels")
        return np.asarray(image.convert("RGBA"))


@dataclass(frozen=True)
class Mosaic(Task):
    scheme: Scheme

    def __call__(self, stores: Stores) -> list[TileRow]:
        corners = np.array([corner(tile, self.scheme) for tile in self.file.parts])
        west, north, size = corners[:, 0].min(), corners[:, 1].max(), corners[0, 2]
        places = np.round((corners[:, :2] - (west, north)) / (size, -size)).astype(int)
        pictures = []
        for tile in self.file.parts:
            try:
                pictures.append(_read(tile))
            except InputError as error:
                raise type(error)(f"the tile {'/'.join(map(str, _numbers(tile)))} is bad: {error}") from None
        if len({len(picture) for picture in pictures}) > 1:
            raise InputError("the tiles around it are of several sizes.")
        side = len(pictures[0])
        width, height = (places.max(axis=0) + 1) * side
        transform = rasterio.Affine(size / side, 0, west, 0, -size / side, north)
        profile = {"width": width, "height": height, "count": 4, "dtype": "uint8", "transform": transform}
        with scratch_folder() as folder:
            with rasterio.open(path := folder / "tiles.tif", "w", "GTiff", **profile) as tiff:
                for (column, row), picture in zip(places * side, pictures, strict=True):
                    tiff.write(picture.transpose(2, 0, 1), window=((row, row + side), (column, column + side)))
            warp = Warp(
                self.region, SourceFile.scratch(path), self.placement, "ortho", Colours((1, 2, 3), 4, None, False)
            )
            return warp.store_whole(stores)
