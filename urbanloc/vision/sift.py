"""SIFT (Lowe 2004) with RootSIFT descriptors, which match those of OpenCV.

It is over twice as fast as OpenCV's, because it orients only the keypoints that it keeps, and describes each from a
patch of fixed size instead of from every pixel around it.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from urbanloc.vision.arrays import Array, compiled

SIGMA = 1.6  # The blur of each octave's first level, in its pixels.
LEVELS = 3  # In an octave. Three more are needed around them.
BORDER = 5  # Pixels along an octave's edge, where the blur is mirrored and extrema are false.
SAMPLES = 15  # Gradients along a patch's side. They are a sigma apart, so more would add nothing.


class SiftOptions(NamedTuple):
    min_contrast: float = 0.02 / LEVELS * 255  # Of the difference of Gaussians, in gray levels. It is half of Lowe's.
    max_edge_ratio: float = 10.0  # Of the principal curvatures, as in the paper. Beyond it, a point slides on an edge.
    min_peak: float = 0.8  # An orientation with this share of the strongest one's votes gives a second keypoint.
    max_entry: float = 0.2  # Of a unit descriptor, so that a glint or a shadow does not dominate it.


OPTIONS = SiftOptions()


def sift(rgb: Array, limit: int) -> tuple[Array, Array]:
    """Returns the (N, 2) pixels and (N, 128) unit descriptors of the strongest keypoints, the largest first."""
    octaves = _scale_space(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    found = [_extrema(levels, OPTIONS.min_contrast, OPTIONS.max_edge_ratio) for levels in octaves]
    if not sum(map(len, found)):
        return np.zeros((0, 2)), np.zeros((0, 128))
    octave = np.repeat(np.arange(len(found)), [len(each) for each in found])
    extrema = np.column_stack([np.vstack(found), octave])
    extrema = extrema[np.unique(-extrema[:, 0], return_index=True)[1][:limit], 1:]  # Two samples may lead to one.
    owner, angles = _orientations(octaves, extrema)
    x, y, level, octave = (extrema := extrema[owner[:limit]]).T
    order = np.argsort(-(octave + level / LEVELS), kind="stable")
    pixels = np.column_stack([x, y]) * 2 ** (octave[:, None] - 1) + 0.5
    return pixels[order], _descriptors(octaves, extrema[order], angles[order])


def _scale_space(gray: Array) -> list[Array]:
    """Returns each octave's (LEVELS + 3, H, W) blurred images. The first has twice the photo's resolution."""
    # Column x of the photo becomes column 2x. Resizing would shift every keypoint by a quarter of a pixel.
    base = np.zeros((2 * gray.shape[0], 2 * gray.shape[1]), np.float32)
    base[::2, ::2] = gray
    sigmas = SIGMA * 2 ** (np.arange(LEVELS + 3) / LEVELS)
    doubling = np.convolve(_gaussian(math.sqrt(SIGMA**2 - 1)), [0.5, 1, 0.5])  # The camera blurred by half a pixel.
    kernels, octaves = [_gaussian(step) for step in np.sqrt(np.diff(sigmas**2))], list[Array]()
    while min(base.shape) > 3 * BORDER:
        levels = np.empty((LEVELS + 3, *base.shape), np.float32)
        if octaves:
            levels[0] = base
        else:
            cv2.sepFilter2D(base, -1, doubling, doubling, dst=levels[0])
        for level, kernel in enumerate(kernels):
            cv2.sepFilter2D(levels[level], -1, kernel, kernel, dst=levels[level + 1])
        octaves.append(levels)
        base = levels[LEVELS, ::2, ::2]
    return octaves


def _gaussian(sigma: float) -> Array:
    return np.ravel(cv2.getGaussianKernel(2 * math.ceil(3.3 * sigma) + 1, sigma))


@compiled
def _extrema(levels: Array, min_contrast: float, max_edge_ratio: float) -> Array:
    """Returns (N, 4) rows of contrast, x, y and level, for the extrema of an octave's difference of Gaussians."""
    height, width = levels.shape[1:]
    found, cube = [0.0][:0], np.empty((3, 3, 3))
    words, least = np.zeros(width // 8 + 1, np.uint64), np.float32(0.8 * min_contrast)
    is_candidate = words.view(np.bool_)  # Few are, so they are skipped eight at a time.
    for level in range(1, LEVELS + 1):
        for y in range(BORDER, height - BORDER):
            low, high = levels[level, y, BORDER - 1 :], levels[level + 1, y, BORDER - 1 :]
            low_above, high_above = levels[level, y - 1, BORDER:], levels[level + 1, y - 1, BORDER:]
            low_below, high_below = levels[level, y + 1, BORDER:], levels[level + 1, y + 1, BORDER:]
            for x in range(width - 2 * BORDER):  # It has no branches, so that it is vectorized.
                left, value, right = high[x] - low[x], high[x + 1] - low[x + 1], high[x + 2] - low[x + 2]
                above, below = high_above[x] - low_above[x], high_below[x] - low_below[x]
                is_peak = (value > least) & (value > left) & (value >= right) & (value > above) & (value >= below)
                is_pit = (value < -least) & (value < left) & (value <= right) & (value < above) & (value <= below)
                is_candidate[x] = is_peak | is_pit
            for word in range(len(words)):
                for x in range(8 * word, 8 * word + 8 * (words[word] > 0)):
                    if is_candidate[x] and _is_extremum(levels, level, y, x + BORDER):
                        extremum = _interpolate(levels, level, y, x + BORDER, max_edge_ratio, cube)
                        if extremum[0] >= min_contrast:
                            found.extend(extremum)
    return np.array(found).reshape(-1, 4)


@compiled
def _is_extremum(levels: Array, level: int, y: int, x: int) -> bool:
    value = levels[level + 1, y, x] - levels[level, y, x]
    for other in (level - 1, level + 1, level):
        for row in (y, y - 1, y + 1):
            for column in (x, x - 1, x + 1):
                if (levels[other + 1, row, column] - levels[other, row, column] - value) * value > 0:
                    return False
    return True


@compiled
def _interpolate(
    levels: Array, level: int, y: int, x: int, max_edge_ratio: float, d: Array
) -> tuple[float, float, float, float]:
    """Finds an extremum between the samples by Newton's method. Its contrast is 0 if it is unstable or on an edge."""
    for _ in range(5):
        for s in range(3):
            for i in range(3):
                for j in range(3):
                    d[s, i, j] = levels[level + s, y + i - 1, x + j - 1] - levels[level + s - 1, y + i - 1, x + j - 1]
        gx, gy, gs = (d[1, 1, 2] - d[1, 1, 0]) / 2, (d[1, 2, 1] - d[1, 0, 1]) / 2, (d[2, 1, 1] - d[0, 1, 1]) / 2
        xx, yy = d[1, 1, 2] + d[1, 1, 0] - 2 * d[1, 1, 1], d[1, 2, 1] + d[1, 0, 1] - 2 * d[1, 1, 1]
        ss, xy = d[2, 1, 1] + d[0, 1, 1] - 2 * d[1, 1, 1], (d[1, 2, 2] - d[1, 2, 0] - d[1, 0, 2] + d[1, 0, 0]) / 4
        xs = (d[2, 1, 2] - d[2, 1, 0] - d[0, 1, 2] + d[0, 1, 0]) / 4
        ys = (d[2, 2, 1] - d[2, 0, 1] - d[0, 2, 1] + d[0, 0, 1]) / 4
        # The level is eliminated first, which leaves two equations.
        a, b, c, u, v = xx - xs * xs / ss, xy - xs * ys / ss, yy - ys * ys / ss, gx - xs * gs / ss, gy - ys * gs / ss
        dx, dy = (b * v - c * u) / (a * c - b * b), (b * u - a * v) / (a * c - b * b)
        ds = -(gs + xs * dx + ys * dy) / ss
        if not abs(dx) + abs(dy) + abs(ds) < 2 * BORDER:
            break
        if max(abs(dx), abs(dy), abs(ds)) < 0.5:
            if (xx + yy) ** 2 * max_edge_ratio >= (max_edge_ratio + 1) ** 2 * (xx * yy - xy * xy):
                break
            return abs(d[1, 1, 1] + (gx * dx + gy * dy + gs * ds) / 2), x + dx, y + dy, level + ds
        x, y, level = x + round(dx), y + round(dy), level + round(ds)
        if not (
            1 <= level <= LEVELS and BORDER <= y < levels.shape[1] - BORDER and BORDER <= x < levels.shape[2] - BORDER
        ):
            break
    return 0.0, 0.0, 0.0, 0.0


def _orientations(octaves: list[Array], extrema: Array) -> tuple[Array, Array]:
    """Returns, for each peak among the directions of the gradients around an extremum, its index and the angle."""
    bins, spacing = 36, 0.6
    window = np.exp(-(((np.arange(SAMPLES) - SAMPLES // 2) * spacing / 1.5) ** 2) / 2)
    votes = _histograms(octaves, extrema, np.zeros(len(extrema)), spacing, window[:, None], bins)[:, 0, 0]
    for _ in range(2):
        votes = np.roll(votes, 1, axis=1) + 2 * votes + np.roll(votes, -1, axis=1)
    before, after = np.roll(votes, 1, axis=1), np.roll(votes, -1, axis=1)
    is_peak = (votes > before) & (votes >= after) & (votes >= OPTIONS.min_peak * votes.max(axis=1, keepdims=True))
    owner, peak = np.nonzero(is_peak)
    before, at, after = before[is_peak], votes[is_peak], after[is_peak]
    return owner, (peak + (before - after) / (before - 2 * at + after) / 2) * math.tau / bins


def _descriptors(octaves: list[Array], extrema: Array, angles: Array) -> Array:
    cells = (np.arange(SAMPLES) - SAMPLES // 2)[:, None] / 3  # A cell is three sigmas wide.
    window = (1 - np.abs(cells - (-1.5, -0.5, 0.5, 1.5))).clip(0) * np.exp(-(cells**2) / 8)
    votes = _histograms(octaves, extrema, angles, 1.0, window, 8).reshape(-1, 128)
    votes = np.minimum(votes, OPTIONS.max_entry * np.linalg.norm(votes, axis=1, keepdims=True))
    return np.asarray(np.sqrt(votes / votes.sum(axis=1, keepdims=True).clip(1e-9)))


def _histograms(octaves: list[Array], extrema: Array, angles: Array, spacing: float, window: Array, bins: int) -> Array:
    """Returns (N, C, C, bins) histograms of the gradients in patches that are turned anticlockwise by `angles`.

    Samples are `spacing` sigmas apart, and the (SAMPLES, C) `window` weighs them for each cell along a side.
    """
    gradients = np.empty((2, len(extrema), SAMPLES * SAMPLES), np.float32)
    order = np.lexsort((extrema[:, 1], extrema[:, 2].round()))  # Neighbours then find their pixels in the cache.
    for number, levels in enumerate(octaves):
        _sample_gradients(levels, order[extrema[order, 3] == number], extrema, angles, spacing, gradients)
    magnitudes, directions = cv2.cartToPolar(gradients[0], gradients[1])
    return _vote(magnitudes, directions, window.astype(np.float32), bins)


@compiled
def _sample_gradients(levels: Array, rows: Array, extrema: Array, angles: Array, spacing: float, out: Array) -> None:
    """Fills `out` with gradients to the right and upward in each patch. They are 0 outside the image."""
    patch, (height, width) = np.empty((SAMPLES + 1, SAMPLES + 1), np.float32), levels.shape[1:]
    for k in rows:
        image, step = levels[round(extrema[k, 2])], spacing * SIGMA * 2 ** (extrema[k, 2] / LEVELS)
        cos, sin = step * math.cos(angles[k]), step * math.sin(angles[k])
        for i in range(SAMPLES + 1):
            for j in range(SAMPLES + 1):
                x = extrema[k, 0] + (j - SAMPLES / 2) * cos + (i - SAMPLES / 2) * sin
                y = extrema[k, 1] - (j - SAMPLES / 2) * sin + (i - SAMPLES / 2) * cos
                if not (0 <= x < width - 1 and 0 <= y < height - 1):
                    patch[i, j] = np.nan
                    continue
                left, top = np.uint32(x), np.uint32(y)
                upper = image[top, left] + (x - left) * (image[top, left + 1] - image[top, left])
                lower = image[top + 1, left] + (x - left) * (image[top + 1, left + 1] - image[top + 1, left])
                patch[i, j] = upper + (y - top) * (lower - upper)
        for i in range(SAMPLES):
            for j in range(SAMPLES):
                rising, falling = patch[i, j + 1] - patch[i + 1, j], patch[i + 1, j + 1] - patch[i, j]
                is_inside = not math.isnan(rising + falling)
                out[0, k, i * SAMPLES + j] = rising + falling if is_inside else 0
                out[1, k, i * SAMPLES + j] = rising - falling if is_inside else 0


@compiled
def _vote(magnitudes: Array, angles: Array, window: Array, bins: int) -> Array:
    """Each gradient votes for the two bins nearest to its angle."""
    cells = window.shape[1]
    votes = np.zeros((len(angles), cells, cells, bins), np.float32)
    row = np.empty((cells, bins + 2), np.float32)
    for k in range(len(angles)):
        for i in range(SAMPLES):
            row.fill(0)
            for j in range(SAMPLES):
                place, magnitude = angles[k, i * SAMPLES + j] * (bins / math.tau), magnitudes[k, i * SAMPLES + j]
                low = np.uint32(place)
                share = magnitude * np.float32(place - low)
                for cell in range(cells):
                    row[cell, low] += window[j, cell] * (magnitude - share)
                    row[cell, low + 1] += window[j, cell] * share
            for cell in range(cells):
                row[cell, 0] += row[cell, bins]
            for upright in range(cells):
                if window[i, upright]:
                    for cell in range(cells):
                        for each in range(bins):
                            votes[k, upright, cell, each] += window[i, upright] * row[cell, each]
    return votes
