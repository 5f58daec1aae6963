"""Looks for the outline of a poster or a screen: a rectangle of straight edges around a pose's inliers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from urbanloc.vision.arrays import Array, compiled


@dataclass(frozen=True)
class OutlineOptions:
    size_px: int = 256
    """Edges are found in a square copy of the photo of this size."""
    min_contrast: float = 4.0
    """By so many levels, summed over the colours, an edge's gradient exceeds that on either side of it."""
    max_tilt_deg: float = 8.0
    tilts: int = 33
    """So many tilts of the rectangle are tried, which leaves the ends of a side within a pixel."""
    lines: int = 3
    """At each tilt, so many of the strongest lines are tried for each side, and so is the photo's own border."""
    stray_share: float = 0.05
    """This share of the inliers may lie beyond each side, since some are there by chance."""
    max_share: float = 0.55
    """Of the frame, which the outline may enclose."""
    chance: float = 0.55
    """In texture, about this share of the best line's pixels are edges."""


OPTIONS = OutlineOptions()


class Edges(NamedTuple):
    """Masks of the local peaks of the gradient."""

    upright: Array
    level: Array
    """This one is transposed."""
    aspect: float
    """The photo's width over its height."""

    @classmethod
    def of(cls, rgb: Array) -> Self:
        small = cv2.resize(rgb, (OPTIONS.size_px,) * 2, interpolation=cv2.INTER_AREA)
        return cls(_upright_edges(small), _upright_edges(cv2.transpose(small)), rgb.shape[1] / rgb.shape[0])


def outline_strength(edges: Edges, inliers: Array) -> float:
    """Returns the length of edge, in sides of the photo, that the best rectangle has beyond what chance gives.

    `inliers` are (N, 2) fractions of the width and height. A side that the photo's border cuts off counts as nothing.
    """
    size, limits = OPTIONS.size_px, (OPTIONS.stray_share, 1 - OPTIONS.stray_share)
    spans = (np.quantile(inliers, limits, axis=0).T.clip(0, 1) * (size - 1)).astype(int)
    if np.ptp(spans, axis=1).prod() > OPTIONS.max_share * size**2:
        return 0.0
    tilts = np.radians(np.linspace(-OPTIONS.max_tilt_deg, OPTIONS.max_tilt_deg, OPTIONS.tilts))
    slopes = np.array([tilts / edges.aspect, -tilts * edges.aspect])
    sides = [
        _strongest_lines(mask, slopes[axis], spans[1 - axis], columns, border)
        for axis, (mask, (low, high)) in enumerate(zip(edges[:2], spans, strict=True))
        for columns, border in ((np.arange(low), 0), (np.arange(high, size), size))
    ]
    offsets, sums = map(np.array, zip(*sides, strict=True))
    return _best_rectangle(offsets, sums, slopes, OPTIONS.max_share * size**2) / size


def _upright_edges(image: Array) -> Array:
    gradient = cv2.transform(cv2.absdiff(image[:, 2:], image[:, :-2]).astype(np.float32), np.ones((1, 3)))
    gradient = np.pad(gradient, ((0, 0), (3, 3)), constant_values=np.inf)
    return np.asarray(
        gradient[:, 2:-2] > OPTIONS.min_contrast + np.maximum(gradient[:, :-4], gradient[:, 4:]), np.uint8
    )


def _strongest_lines(edges: Array, slopes: Array, rows: Array, columns: Array, border: int) -> tuple[Array, Array]:
    """Returns the (tilts, lines + 1) columns at which the candidates for one side cross the middle of the photo, and
    the (tilts, lines + 1, size + 1) running sums of the evidence along them. The last candidate is the border.
    """
    size, steps = len(edges), np.arange(len(edges))
    votes = np.pad(_hough(edges, np.arange(rows[0], rows[1] + 1), columns, slopes), ((0, 0), (1, OPTIONS.lines)))
    is_peak = (votes > np.roll(votes, 1, axis=1)) & (votes >= np.roll(votes, -1, axis=1))
    peaks = np.argsort(-votes * is_peak, axis=1, kind="stable")[:, : OPTIONS.lines]
    offsets = np.r_[border, columns, [border] * OPTIONS.lines][peaks] + slopes[:, None] * (size / 2 - rows.mean())
    crossed = np.rint(offsets[..., None] + slopes[:, None, None] * (steps - size / 2)).astype(int).clip(0, size - 1)
    sums = np.pad((edges[steps, crossed] - OPTIONS.chance).cumsum(axis=2), ((0, 0), (0, 1), (1, 0)))
    return np.pad(offsets, ((0, 0), (0, 1)), constant_values=border), sums


@compiled
def _hough(edges: Array, rows: Array, columns: Array, slopes: Array) -> Array:
    """Returns the (slopes, columns) count of edge pixels on the lines that cross the middle row at those columns."""
    votes, middle = np.zeros((len(slopes), len(columns)), np.int32), rows.mean()
    for number in range(len(slopes) if len(columns) else 0):
        for row in rows:
            first = columns[0] + round(slopes[number] * (row - middle))
            for column in range(max(0, -first), min(len(columns), edges.shape[1] - first)):
                votes[number, column] += edges[row, first + column]
    return votes


@compiled
def _best_rectangle(offsets: Array, sums: Array, slopes: Array, max_area: float) -> float:
    """`offsets` and `sums` are those of the left, right, top and bottom sides."""
    size, lines, best = sums.shape[3] - 1, offsets.shape[2], 0.0
    for tilt in range(offsets.shape[1]):
        at = offsets[:, tilt]
        for chosen in np.ndindex(lines, lines, lines, lines):
            if (at[1, chosen[1]] - at[0, chosen[0]]) * (at[3, chosen[3]] - at[2, chosen[2]]) > max_area:
                continue
            total = 0.0
            for side in range(4):
                other = 1 - side // 2
                shift = slopes[other, tilt] * (at[side, chosen[side]] - size / 2)
                for end, sign in ((2 * other, -1), (2 * other + 1, 1)):
                    corner = min(max(round(at[end, chosen[end]] + shift), 0), size)
                    total += sign * sums[side, tilt, chosen[side], corner]
            best = max(best, total)
    return best
