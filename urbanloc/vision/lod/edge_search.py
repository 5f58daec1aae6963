"""The coarse search for a photo without a mask: its edges are correlated with the tops of the model's walls, by FFT.

Seen straight down, the walls of one height are a shifted and scaled copy of their plan. So the model is cut into layers
by height, and each is correlated with the rectified photo at its own scale. That allows for the lean of every roof.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter

from urbanloc.vision.aerial.rectification import RectifiedView, add_heading, rectify
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.lod.model import CityModel
from urbanloc.vision.lod.options import EDGE_SEARCH
from urbanloc.vision.lod.search import InitialPose, SearchBounds


def edge_field(image: Array) -> Array:
    """Returns each pixel's gradient as a complex number at twice its angle, whose length saturates at 1."""
    smooth = cv2.GaussianBlur(np.sqrt(image, dtype=np.float32), (5, 5), 0.8)
    squares = ((cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1)) ** 2).sum(axis=2)
    strength = np.sqrt(abs(squares)) + 1e-6
    return np.asarray(squares / (strength * (strength + 2 * strength.mean())), np.complex64)


def search_by_edges(
    model: CityModel, image: Array, camera: Camera, bounds: SearchBounds, rotations: list[Array]
) -> list[InitialPose]:
    """Returns the peaks within the bounds, about each of the `cam_from_world` rotations, the best first."""
    views = [view for rotation in rotations if (view := rectify(image, camera, rotation, EDGE_SEARCH.patches))]
    low, high = bounds.heights
    limits = np.geomspace(low, high, 1 + max(1, math.ceil(math.log(high / low, EDGE_SEARCH.band_ratio))))
    bands = itertools.pairwise(limits) if views else ()
    return sorted(
        (pose for band in bands for pose in _search_band(model, views, bounds, *band)), key=lambda p: -p.score
    )


def _search_band(
    model: CityModel, views: list[RectifiedView], bounds: SearchBounds, low: float, high: float
) -> Iterator[InitialPose]:
    """Searches between two heights above the roofs. Grids have their rows from south to north."""
    height, spread = math.sqrt(low * high), float(np.linalg.norm(views[0].patch_centers.std(axis=0)))
    cell, rise = height * spread / EDGE_SEARCH.cells_per_spread, height * EDGE_SEARCH.height_step
    reach = high * max(np.linalg.norm(view.patch_centers, axis=1).max() for view in views)
    side = fft.next_fast_len(math.ceil(2 * (bounds.radius_m + reach) / cell))
    layers, density = _layers(model, bounds, cell, rise, side, round(low / rise / 2))
    levels, margin = range(round(low / rise), round(high / rise) + 1), math.ceil(bounds.radius_m / cell)
    shifts = np.arange(-margin, margin + 1)
    within, window = np.hypot(shifts[:, None], shifts) <= margin, np.ix_(shifts % side, shifts % side)
    count = math.ceil(math.degrees(bounds.turn) / EDGE_SEARCH.heading_step_deg - 0.5)
    best, chosen = np.zeros(within.shape), np.zeros(within.shape, int)
    tried: list[Any] = []
    for view in views if layers else ():
        field, shown = _photo_field(view, cell / height)
        for heading in (EDGE_SEARCH.heading_step_deg * np.arange(-count, count + 1)).tolist():
            depths = {level - layer for level in levels for layer in layers}
            spectra = {depth: _spectrum(field, view, heading, depth * rise / cell, side) for depth in depths}
            in_view = abs(fft.ifft2(density * _spectrum(shown, view, heading, height / cell, side))[window])
            for level in levels:
                product = fft.ifft2(sum(plan * spectra[level - layer] for layer, plan in layers.items()))[window].real
                scores = within * product / np.sqrt(in_view * (level * rise / height) ** 2 + EDGE_SEARCH.min_cells)
                chosen[scores > best], best = len(tried), np.maximum(best, scores)
                tried.append((add_heading(view.rotation, heading), bounds.roofs + level * rise))
    for row, column in np.argwhere((best == maximum_filter(best, EDGE_SEARCH.peak_cells)) & (best > 0)):
        rotation, z = tried[chosen[row, column]]
        yield InitialPose(float(best[row, column]), rotation, np.r_[bounds.xy + cell * shifts[[column, row]], z])


def _layers(
    model: CityModel, bounds: SearchBounds, cell: float, rise: float, side: int, top: int
) -> tuple[dict[int, Array], Array]:
    """Returns the spectrum of the walls' doubled normals in each layer, by its steps above the roofs, and that of all
    their lengths. Layers with next to no walls, or above `top`, are left out.
    """
    ends = model.roof_edges(bounds.xy, side * cell / 2, cell / 2)
    middles, spans = ends.mean(axis=1), (ends[:, 1] - ends[:, 0])[:, :2] @ (1, 1j) / cell
    columns, rows = np.rint((middles[:, :2] - bounds.xy) / cell + side // 2).astype(int).T % side
    numbers, plans = np.rint((middles[:, 2] - bounds.roofs) / rise).astype(int), {}
    for layer, count in zip(*np.unique(numbers, return_counts=True), strict=True):
        if count > EDGE_SEARCH.min_layer_share * len(numbers) and layer <= top:
            plan, own = np.zeros((side, side), np.complex64), numbers == layer
            np.add.at(plan, (rows[own], columns[own]), -(spans[own] ** 2) / abs(spans[own]))
            plans[int(layer)] = fft.fft2(plan)
    lengths = np.zeros((side, side), np.float32)
    np.add.at(lengths, (rows, columns), abs(spans))
    return plans, fft.fft2(lengths)


def _photo_field(view: RectifiedView, cell: float) -> tuple[Array, Array]:
    """Returns the view's edges, blurred to a cell and less their local mean, and its mask. Both have two channels."""
    shown = cv2.resize(view.mask[::-1].astype(np.float32), view.image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    pairs = edge_field(np.ascontiguousarray(view.image[::-1]))[..., None].view(np.float32) * shown[..., None]
    cell_px = cell / view.patch_size * len(shown) / len(view.mask)
    near, far = (cv2.GaussianBlur(pairs, (0, 0), cells * cell_px) for cells in EDGE_SEARCH.blur_cells)
    return (near - far) * shown[..., None], np.dstack([shown, 0 * shown])


def _spectrum(pairs: Array, view: RectifiedView, heading: float, depth_cells: float, side: int) -> Array:
    """Lays a field on a plane so far under a camera in the grid's middle. Returns its conjugate spectrum."""
    turn, (rows, columns) = np.exp(-1j * math.radians(heading)), pairs.shape[:2]
    factor = turn * depth_cells * view.patch_size * len(view.mask) / rows
    offset = turn * depth_cells * complex(*view.middle) - factor * complex(columns - 1, rows - 1) / 2
    warp = np.array([[factor.real, -factor.imag, offset.real], [factor.imag, factor.real, offset.imag]])
    laid = cv2.warpAffine(pairs, warp + np.array([0, 0, side // 2]), (side, side)).view(np.complex64)[..., 0]
    return np.asarray(fft.fft2(laid * np.complex64(turn**2)).conj())
