"""Bilinear resampling that respects gaps, along a smooth mapping that is known only at a lattice of knots."""

import numpy as np

from urbanloc.vision.arrays import Array, compiled

KNOT_STEP = 64  # Pixels between knots, over which a map projection is nearly linear.


def knots(shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the columns and rows of the output's pixel centres at which `warp` needs the mapping."""
    rows, columns = (np.arange((size - 1) // KNOT_STEP + 2) * KNOT_STEP + 0.5 for size in shape)
    at_columns, at_rows = np.meshgrid(columns, rows)
    return at_columns, at_rows


def warp(values: Array, valid: Array, columns: Array, rows: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Resample RGB bytes or float32 heights. `columns` and `rows` say where each knot lies in the source.

    An output pixel is valid if the source pixel under its centre is, so neighbouring sources leave no gap.
    """
    # Rounded, so that grids which agree but for the noise of a projection are copied exactly.
    mapping = np.round(np.stack([columns, rows], axis=-1) * 256) / 256
    shift = (mapping - np.stack(knots(shape), axis=-1)).reshape(-1, 2)
    if (shift == np.floor(shift[0])).all() and (shift >= 0).all() and valid.all():
        left, top = shift[0].astype(int)
        if (window := values[top : top + shape[0], left : left + shape[1]]).shape[:2] == shape:
            return window, np.ones(shape, bool)
    is_colour = values.ndim == 3
    output = np.zeros((*shape, 3), np.uint8) if is_colour else np.full(shape, np.nan, np.float32)
    covered = np.zeros(shape, bool)
    source, mask = np.atleast_3d(np.ascontiguousarray(values)), np.ascontiguousarray(valid)
    _warp(source, mask, mapping, 0.5 if is_colour else 0.0, np.atleast_3d(output), covered)
    return output, covered


def interpolate_knots(at_knots: Array, shape: tuple[int, int]) -> Array:
    """Interpolate a smooth field bilinearly to every pixel of `shape`, from its values at the knots."""
    columns, rows = (0.5 + (axis - 0.5) / KNOT_STEP for axis in knots(shape))
    return warp(at_knots.astype(np.float32), np.isfinite(at_knots), columns, rows, shape)[0]


@compiled
def _warp(source: Array, valid: Array, mapping: Array, rounding: float, output: Array, covered: Array) -> None:
    height, width, bands = source.shape
    for row in range(output.shape[0]):
        above, down = row // KNOT_STEP, row % KNOT_STEP / KNOT_STEP
        line = mapping[above] + (mapping[above + 1] - mapping[above]) * down
        for column in range(output.shape[1]):
            before, along = column // KNOT_STEP, column % KNOT_STEP / KNOT_STEP
            u = line[before, 0] + (line[before + 1, 0] - line[before, 0]) * along
            v = line[before, 1] + (line[before + 1, 1] - line[before, 1]) * along
            if not (0 <= u < width and 0 <= v < height and valid[int(v), int(u)]):
                continue
            covered[row, column] = True
            right, bottom = int(u + 0.5), int(v + 0.5)
            across, below = u + 0.5 - right, v + 0.5 - bottom
            left, top = max(right - 1, 0), max(bottom - 1, 0)
            right, bottom = min(right, width - 1), min(bottom, height - 1)
            a = (1 - across) * (1 - below) * valid[top, left]
            b = across * (1 - below) * valid[top, right]
            c = (1 - across) * below * valid[bottom, left]
            d = across * below * valid[bottom, right]
            scale = 1 / (a + b + c + d)
            for band in range(bands):
                total = (
                    (a * source[top, left, band] if a else 0.0)
                    + (b * source[top, right, band] if b else 0.0)
                    + (c * source[bottom, left, band] if c else 0.0)
                    + (d * source[bottom, right, band] if d else 0.0)
                )
                output[row, column, band] = total * scale + rounding
