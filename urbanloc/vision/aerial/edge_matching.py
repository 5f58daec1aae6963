"""Matches patches of a render in a photo by the directions of their edges, which outlast seasons and sensors."""

from dataclasses import dataclass

import cv2
import numba
import numpy as np

from urbanloc.vision.arrays import Array

BLOCK = 16
"""A patch is two blocks wide, so it overlaps its neighbours."""
MIN_COVERED = 0.6
"""The map must cover this share of a patch."""
_ANGLES = np.radians([0, 45, 90, 135])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_CHANNELS = len(_ANGLES)
_OPPONENTS = np.array([[0.3, 0.59, 0.11], [2, -2, 0], [1, 1, -2]])
"""Brightness, red against green, and yellow against blue. Shadows, which move, are mostly in the first."""


@dataclass(frozen=True)
class PatchMatches:
    rendered: Array  # (N, 2), the pixel at each patch's middle.
    seen: Array  # (N, 2), where that is in the photo.
    whiteners: Array  # (N, 2, 2), which weigh an error by how sharp the correlation peak is in its direction.
    tried: int  # How many patches the map covers, matched or not.


def oriented_gradients(rgb: Array, covered: Array | None = None) -> Array:
    """Returns (H, W, 4) channels of unsigned oriented gradients, normalized in each pixel and locally centred."""
    roots = cv2.GaussianBlur(np.sqrt(rgb[..., :3], dtype=np.float32), (5, 5), 0.7)
    planes = cv2.split(cv2.transform(roots, _OPPONENTS))
    gradients = (cv2.merge([cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1)]) for plane in planes)
    channels: Array = np.sqrt(sum(cv2.transform(gradient, _DIRECTIONS) ** 2 for gradient in gradients))
    inner = None if covered is None else cv2.erode(covered.astype(np.uint8), np.ones((5, 5))) == 0
    if inner is not None:
        channels[inner] = 0
    channels = cv2.GaussianBlur(channels, (5, 5), 0.9)
    strength = cv2.transform(channels, np.ones((1, _CHANNELS)))
    channels = np.asarray(cv2.transform(channels, np.eye(_CHANNELS) - 1 / _CHANNELS), np.float32)
    channels /= (strength + 0.1 * strength.mean() + 1e-3)[..., None]
    channels -= cv2.blur(channels, (2 * BLOCK + 1, 2 * BLOCK + 1))
    if inner is not None:
        channels[inner] = 0
    return np.asarray(channels)


def match_patches(photo_edges: Array, rgba: Array, radius: int) -> PatchMatches:
    """Matches a render's patches by normalized cross-correlation within `radius` pixels, but not at that limit."""
    covered = rgba[..., 3] == 255
    rendered = oriented_gradients(rgba, covered)
    rows, columns = (side // BLOCK for side in covered.shape)
    cover = covered[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK).mean(axis=(1, 3))
    padded = np.pad(photo_edges, ((radius, radius), (radius, radius), (0, 0)))
    products = _block_products(rendered.reshape(len(rendered), -1), padded.reshape(len(padded), -1), cover > 0, radius)
    tried = _patches(cover) >= 4 * MIN_COVERED
    middles, shifts = (np.argwhere(tried) + 1) * BLOCK, np.arange(2 * radius + 1)
    y, x = middles[:, 0, None, None], middles[:, 1, None, None]
    norms = _norms(rendered)[y, x] * _norms(padded)[y + shifts[:, None], x + shifts]
    found, offsets, whiteners = _peaks(_patches(products)[tried] / norms)
    pixels = middles[found, ::-1].astype(float)
    return PatchMatches(pixels, pixels + offsets - radius, whiteners, len(middles))


def _patches(blocks: Array) -> Array:
    return np.asarray(blocks[:-1, :-1] + blocks[:-1, 1:] + blocks[1:, :-1] + blocks[1:, 1:])


def _norms(channels: Array) -> Array:
    energy = cv2.transform(channels * channels, np.ones((1, _CHANNELS)))
    return np.asarray(np.sqrt(cv2.boxFilter(energy, -1, (2 * BLOCK, 2 * BLOCK), normalize=False).clip(1e-6)))


def _peaks(scores: Array) -> tuple[Array, Array, Array]:
    """Returns which correlation surfaces have a peak, its sub-pixel x and y, and its whitener."""
    side = scores.shape[1]
    rows, columns = np.divmod(scores.reshape(len(scores), side * side).argmax(axis=1), side)
    found = np.flatnonzero((np.minimum(rows, columns) > 0) & (np.maximum(rows, columns) < side - 1))
    rows, columns, steps = rows[found], columns[found], np.arange(-1, 2)
    near = scores[found[:, None, None], rows[:, None, None] + steps[:, None], columns[:, None, None] + steps]
    peak = near[:, 1, 1].clip(0.01, 0.9)
    gradient = np.column_stack([near[:, 1, 2] - near[:, 1, 0], near[:, 2, 1] - near[:, 0, 1]]) / 2
    xx, yy = 2 * near[:, 1, 1] - near[:, 1, 0] - near[:, 1, 2], 2 * near[:, 1, 1] - near[:, 0, 1] - near[:, 2, 1]
    xy = (near[:, 0, 2] + near[:, 2, 0] - near[:, 0, 0] - near[:, 2, 2]) / 4
    curvatures, axes = np.linalg.eigh(np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2).astype(float))
    curvatures = curvatures.clip(1e-4)
    offsets = np.einsum("nij,nj,nkj,nk->ni", axes, 1 / curvatures, axes, gradient).clip(-1, 1)
    sharpness = np.sqrt(curvatures * (peak / (1 - peak**2))[:, None])
    return found, np.column_stack([columns, rows]) + offsets, sharpness[..., None] * axes.transpose(0, 2, 1)


@numba.njit(cache=True, nogil=True, fastmath=True)  # type: ignore[untyped-decorator]
def _block_products(rendered: Array, photo: Array, wanted: Array, radius: int) -> Array:
    """Correlates each block with the photo at each shift. A row holds its pixels' channels side by side."""
    side, width = 2 * radius + 1, BLOCK * _CHANNELS
    products = np.zeros((*wanted.shape, side, side), np.float32)
    # Copies make each product one long run of memory, which is several times as fast as a run for each row.
    block, strip = np.empty(BLOCK * width, np.float32), np.empty((BLOCK + 2 * radius) * width, np.float32)
    for row, column in np.argwhere(wanted):
        _copy_rows(rendered, row * BLOCK, column * width, block)
        for across in range(side):
            _copy_rows(photo, row * BLOCK, column * width + across * _CHANNELS, strip)
            for first in range(0, side, 3):  # Three shifts at once share the loads of the block.
                down = min(first, side - 3)
                a = b = c = np.float32(0)
                for index in range(np.uint64(BLOCK * width)):
                    at = np.uint64(down * width) + index
                    a += block[index] * strip[at]
                    b += block[index] * strip[at + np.uint64(width)]
                    c += block[index] * strip[at + np.uint64(2 * width)]
                products[row, column, down : down + 3, across] = a, b, c
    return products


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _copy_rows(image: Array, top: int, left: int, target: Array) -> None:
    """Fills `target` with rows that are one block wide."""
    width = BLOCK * _CHANNELS
    for y in range(len(target) // width):
        for x in range(np.uint64(width)):
            target[np.uint64(y * width) + x] = image[top + y, np.uint64(left) + x]
