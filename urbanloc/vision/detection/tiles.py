"""Cuts an image into overlapping tiles, in which a model sees small objects, and puts what it finds there back."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.detection.found import Found


@dataclass(frozen=True)
class TileOptions:
    overlap: float = 0.12  # Neighbours share this much of a tile, so that a small object is whole in one of them.
    min_width_px: int = 300  # A narrower tile would only be enlarged further, and show no more.
    band: float = 0.55  # Tiles cover this much of the height. Above and below it objects are near, and so large.
    aspect: float = 8 / 7  # A tile is this much taller than wide, which a model that stretches it does not mind.
    edge: float = 0.01  # A box that ends this near a tile's border, as a fraction of the tile, is cut by it.


TILES = TileOptions()


def layout(width: int, height: int, across: int) -> Array:
    """Return the left, top, right and bottom pixels (T, 4) of the whole image, and then of each tile.

    `across` tiles span an image of 4:3. One of another shape gets tiles with the same share of its area.
    """
    whole, step = np.array([[0, 0, width, height]]), 1 - TILES.overlap
    span = (across * step + TILES.overlap) * math.sqrt(0.75 * width / height)
    columns = min(round((span - TILES.overlap) / step), int((width / TILES.min_width_px - TILES.overlap) / step))
    if min(across, columns) < 2:
        return whole
    side = width / (columns * step + TILES.overlap)
    size = np.array([side, min(height, side * TILES.aspect)])
    rows = max(1, round((TILES.band * height / size[1] - TILES.overlap) / step))
    tops = (height - size[1]) / 2 + (np.arange(rows) - (rows - 1) / 2) * size[1] * step
    corners = np.array([(left, top) for top in tops for left in np.linspace(0, width - side, columns)])
    corners = corners.clip(0, (width, height) - size)
    return np.vstack([whole, np.column_stack([corners, corners + size]).round().astype(int)])


def restore(found: Sequence[list[Found]], windows: Array, on_posts: Collection[str] = ()) -> Iterator[Found]:
    """Yield what was `found` in each of a layout's `windows`, in fractions of the whole image.

    A tile answers for what it shows whole, and the whole image for the rest. A tile may cut off the foot of what has a
    label in `on_posts`, since that is located by its head.
    """
    whole, *tiles = windows / np.tile(windows[0, 2:], 2)
    for each in found[0]:
        if not any((each.box[:2] >= tile[:2]).all() and (each.box[2:] <= tile[2:]).all() for tile in _inner(tiles)):
            yield each
    for tile, in_tile in zip(tiles, found[1:], strict=True):
        corner, size = tile[:2], tile[2:] - tile[:2]
        for each in in_tile:
            is_cut = (np.abs(each.box - whole) < TILES.edge) & (tile != whole)
            if not is_cut[: 3 if each.label in on_posts else 4].any():
                outline = None if each.outline is None else corner + each.outline * size
                yield replace(each, box=(corner + each.box.reshape(2, 2) * size).ravel(), outline=outline)


def _inner(tiles: list[Array]) -> Iterator[Array]:
    """Shrink each tile to the part in which a box is safe from counting as cut."""
    for tile in tiles:
        margin = 2 * TILES.edge * np.tile(tile[2:] - tile[:2], 2) * (1, 1, -1, -1)
        yield tile + margin * (tile != (0, 0, 1, 1))
