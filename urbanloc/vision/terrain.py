"""A surface model and a ground model, from points that were binned into cells. Heights are float32, NaN if missing."""

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from urbanloc.vision.arrays import Array

SPIKE_M = 30.0  # A cell this far above or below all its neighbours is a bird or a false echo.
GAP_CELLS = 2  # Gaps in the surface up to twice this wide are filled.
WATER_RADIUS_M = 25.0  # The ground is carried across areas without echoes that are narrower than twice this.
MIN_CLASSIFIED_SHARE = 0.002  # With ground points in fewer of its cells, a cloud counts as unclassified.

_FILTER_CELL_M = 2.0  # The morphological filter works at this resolution.
_BUILDING_RADIUS_M = 60.0  # Its largest window removes buildings up to twice this wide.
_TERRAIN_SLOPE = 0.15  # What rises more steeply than this gradient is an object.
_LOWEST_ROOF_M = 1.5  # So is a step of this height, however wide.
_WALL_M = 3.0  # A hall has walls of at least one storey, and a quay or a terrace is usually lower.
_ROUGHNESS_M = 0.3  # Points this far above the filtered surface are still ground.
_PIT_M = 3.0  # A cell this far below all its neighbours is a low outlier.
_FAR = np.float32(1e6)


def compute_dsm_and_dtm(lowest: Array, highest: Array, on_ground: Array, cell_m: float) -> tuple[Array, Array]:
    """Return the DSM and the DTM, from grids (H, W) of each cell's lowest, highest and mean ground point."""
    spike = max(SPIKE_M, 2 * cell_m)
    surface = highest.copy()
    surface[_is_spike(highest, spike) | _is_spike(-highest, spike)] = np.nan
    measured = ~np.isnan(surface)
    if not measured.any():
        return surface, surface.copy()
    if np.count_nonzero(~np.isnan(on_ground)) <= MIN_CLASSIFIED_SHARE * np.count_nonzero(measured):
        on_ground = find_ground(np.where(measured, lowest, np.nan), cell_m)
    ground = np.fmin(inpaint(on_ground), surface)
    ground[~_close(measured, max(round(WATER_RADIUS_M / cell_m), GAP_CELLS))] = np.nan
    _fill_small_gaps(surface, _close(measured, GAP_CELLS) & ~measured)
    return surface, ground


def find_ground(lowest: Array, cell_m: float) -> Array:
    """Keep the cells that are bare ground, by a simple morphological filter (Pingel, Clarke and McBride, 2013)."""
    lowest = np.where(_is_spike(-lowest, max(_PIT_M, cell_m)), np.nan, lowest) if lowest.size > 25 else lowest
    factor = max(round(_FILTER_CELL_M / cell_m), 1)
    padded = np.pad(lowest, [(0, -size % factor) for size in lowest.shape], constant_values=np.nan)
    coarse = np.fmin.reduce([padded[row::factor, column::factor] for row in range(factor) for column in range(factor)])
    step, previous, is_object = cell_m * factor, inpaint(coarse), np.zeros(coarse.shape, bool)
    for radius in range(1, int(_BUILDING_RADIUS_M / step) + 1):
        # Past the edge the terrain is taken to be level, or a slope would look like the wall of something there.
        wide = cv2.copyMakeBorder(previous, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
        opened = cv2.morphologyEx(wide, cv2.MORPH_OPEN, _square(radius))[radius:-radius, radius:-radius]
        is_object |= previous - opened > min(_TERRAIN_SLOPE * radius * step, max(_LOWEST_ROOF_M, step / 2))
        previous = opened
    bare = inpaint(np.where(is_object | _is_walled(coarse, is_object), np.nan, coarse))
    slope = np.hypot(*(cv2.Sobel(bare, -1, dx, 1 - dx, scale=1 / (8 * step)) for dx in (0, 1)))
    limit = cv2.resize(bare + _ROUGHNESS_M + slope * step, padded.shape[::-1])[: lowest.shape[0], : lowest.shape[1]]
    return np.where(lowest <= limit, lowest, np.nan)


def _is_walled(heights: Array, is_object: Array) -> Array:
    """Mark the roofs that are wider than any window: smooth segments whose outline is mostly a wall that leads down."""
    cells, flat = np.arange(heights.size).reshape(heights.shape), heights.ravel()
    pairs = np.hstack([[grid[:-1].ravel(), grid[1:].ravel()] for grid in (cells, cells.T)])
    upper, lower = np.where(flat[pairs[0]] > flat[pairs[1]], pairs, pairs[::-1])
    drops = flat[upper] - flat[lower]
    is_smooth = drops < _LOWEST_ROOF_M
    graph = coo_array((np.ones(is_smooth.sum(), bool), (upper[is_smooth], lower[is_smooth])), shape=(cells.size,) * 2)
    count, segments = connected_components(graph, directed=False)
    is_outline = segments[upper] != segments[lower]
    walls = upper[is_outline & (drops >= _WALL_M)]
    # The edge of the grid, a low step and the foot of higher ground all speak for ground. A chimney does not.
    others = [cells[[0, -1]].ravel(), cells[:, [0, -1]].ravel(), upper[is_outline & (drops < _WALL_M)]]
    others.append(lower[is_outline & (drops > 0) & ~is_object.ravel()[upper]])
    votes = [np.bincount(segments[each], minlength=count) for each in (walls, np.concatenate(others))]
    return np.asarray((votes[0] > votes[1])[segments].reshape(heights.shape))


def inpaint(heights: Array) -> Array:
    """Inpaint the NaNs of a grid (H, W) by solving Laplace's equation, from coarse to fine."""
    known = ~np.isnan(heights)
    if known.all() or not known.any():
        return heights
    even = np.pad(heights, [(0, size % 2) for size in heights.shape], constant_values=np.nan)
    half = even.shape[1] // 2, even.shape[0] // 2
    total, share = (cv2.resize(part, half, interpolation=cv2.INTER_AREA) for part in _weighted(even))
    with np.errstate(invalid="ignore"):
        result = cv2.resize(inpaint(total / share), even.shape[::-1])[: heights.shape[0], : heights.shape[1]].copy()
    mask = known.view(np.uint8)
    for _ in range(3 if heights.size > 2**20 else 16):
        result = cv2.blur(cv2.copyTo(heights, mask, result), (3, 3), borderType=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.copyTo(heights, mask, result))


def _weighted(heights: Array) -> tuple[Array, Array]:
    known = ~np.isnan(heights)
    return cv2.patchNaNs(heights.copy(), 0), known.astype(np.float32)


def _fill_small_gaps(heights: Array, gaps: Array) -> None:
    """Each takes the height of a neighbour. Their mean would put ramps at the foot of walls."""
    width, cells, empty = heights.shape[1], heights.reshape(-1), np.flatnonzero(gaps)
    for _ in range(2 * GAP_CELLS):
        found = np.full(len(empty), np.nan, np.float32)
        for step in (1, -1, width, -width):
            missing = np.flatnonzero(np.isnan(found))
            beside = empty[missing] + step
            is_inside = (beside >= 0) & (beside < len(cells)) & (abs(beside % width - empty[missing] % width) <= 1)
            found[missing[is_inside]] = cells[beside[is_inside]]
        cells[empty] = found
        empty = empty[np.isnan(found)]


def _is_spike(heights: Array, margin: float) -> Array:
    ring = _square(2)
    ring[2, 2] = 0
    neighbours = cv2.dilate(np.fmax(heights, -_FAR), ring)
    return np.asarray((heights - neighbours > margin) & (neighbours > -_FAR))


def _close(mask: Array, radius: int) -> Array:
    """Apply a morphological closing, which fills gaps up to twice the radius and does not grow the outline."""
    padded = np.pad(mask, radius + 1).view(np.uint8)
    inner = slice(radius + 1, -radius - 1)
    return np.asarray(cv2.morphologyEx(padded, cv2.MORPH_CLOSE, _square(radius))[inner, inner] > 0)


def _square(radius: int) -> Array:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
