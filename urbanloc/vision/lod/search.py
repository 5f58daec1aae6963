"""The coarse search over position and heading, given the direction of gravity.

In a view straight down, a change of heading is a turn of the image, and a short move is nearly a shift or a zoom.
So a few such views of the model, from a lattice of stations, stand for every pose in the window.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR, Refusal
from urbanloc.vision.render import Renderer

SAMPLES = 1500
MIN_DIP = math.sin(math.radians(12))
"""Rays nearer the horizon than this are left out."""
STATION_REACH = 0.25
"""How far a station's view is shifted or zoomed, as a share of its height over the roofs."""
STEP_CELLS = 1.3
"""How far one step of heading or of height moves a typical sample."""
MAX_SHIFTS = 48
PEAKS_PER_STATION = 4


class Window(NamedTuple):
    """The poses to try."""

    xy: Array
    reach_m: float
    roofs: float
    """The typical height of the roofs there."""
    heights: tuple[float, float]
    """The least and the greatest, over the roofs."""
    rotation: Array
    turn: float
    """Radians to either side of the rotation's heading."""


class Start(NamedTuple):
    score: float
    rotation: Array
    center: Array


class Samples(NamedTuple):
    """Spread evenly over the mask, the buildings first."""

    spots: Array
    """Where each ray meets a plane one unit below the camera, as east + i north."""
    buildings: int
    cell: float
    """Their typical spacing on that plane."""


def search(renderer: Renderer, mask: Array, camera: Camera, window: Window) -> list[Start]:
    """The peaks of the correlation between mask and model, the best first."""
    samples = sample(mask, camera, window.rotation)
    low, high = window.heights
    edges = np.geomspace(low, high, 1 + max(1, math.ceil(math.log(high / low) / (2.4 * STATION_REACH))))
    starts = [start for band in itertools.pairwise(edges) for start in _search_band(renderer, samples, window, *band)]
    return sorted(starts, key=lambda start: -start.score)


def sample(mask: Array, camera: Camera, rotation: Array) -> Samples:
    step = math.sqrt(mask.size / SAMPLES)
    columns, rows = round(camera.width / step), round(camera.height / step)
    inside = cv2.resize(mask.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA).ravel() > 0.5
    pixels = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1) + 0.5
    rays = camera.resized(columns, rows).rays(pixels) @ rotation
    steep = -rays[:, 2] > MIN_DIP
    if steep.mean() < 0.2:
        raise Refusal("the camera looks too near the horizon")
    rays = np.concatenate([rays[steep & inside], rays[steep & ~inside]])
    cell = step / camera.focal / float(np.median(-rays[:, 2]))
    return Samples((rays[:, 0] + 1j * rays[:, 1]) / -rays[:, 2], int((steep & inside).sum()), cell)


def _search_band(renderer: Renderer, samples: Samples, window: Window, low: float, high: float) -> Iterator[Start]:
    """Between two heights over the roofs."""
    cell, height = samples.cell, math.sqrt(low * high)
    step = STEP_CELLS * cell / min(float(samples.spots.std()), 24 * cell)
    turns, zooms = _steps(window.turn, step), np.exp(_steps(math.log(high / height), step))
    across = math.ceil(window.reach_m / (height * min(STATION_REACH, MAX_SHIFTS / 2 * cell)))
    spacing = 2 * window.reach_m / across
    margin = math.ceil(spacing / 2 / (height * cell)) + 1
    lattice = (np.arange(across) - (across - 1) / 2) * spacing
    offsets = [offset for offset in itertools.product(lattice, lattice) if math.hypot(*offset) < 1.3 * window.reach_m]

    spots = samples.spots * (np.exp(1j * turns)[:, None] * zooms).reshape(-1, 1) / cell
    columns, rows = np.floor(spots.real).astype(np.int32), np.floor(-spots.imag).astype(np.int32)
    left, top, side = int(columns.min()), int(rows.min()), 2 * margin + 1
    wide, tall = int(columns.max()) - left + 1, int(rows.max()) - top + 1
    places = (rows - top) * wide + columns - left
    lens = [1 / cell, margin - left, margin - top]
    camera = Camera.from_colmap("SIMPLE_PINHOLE", lens, wide + side - 1, tall + side - 1)
    x, y = np.meshgrid(np.arange(camera.width) + 0.5 - lens[1], np.arange(camera.height) + 0.5 - lens[2])
    dips = 1 / np.sqrt(1 + (x * x + y * y) * cell**2)

    for offset in offsets:
        station = np.array([*(window.xy + offset), window.roofs + height])
        view = renderer.render(camera, NADIR, station, ("depth", "silhouette")).to_host()
        if not (inside := view.silhouette[0]).any():
            continue
        drop = float(np.median((view.depth[0] * dips)[inside]))
        scores = _correlate(inside.view(np.uint8), places, samples.buildings, side)
        templates, best = scores.argmax(axis=0), scores.max(axis=0)
        peaks = np.flatnonzero((best == maximum_filter(best.reshape(side, side), 3).ravel()) & (best > 0))
        for peak in peaks[np.argsort(-best[peaks])[:PEAKS_PER_STATION]]:
            (turn, zoom), (down, right) = divmod(templates[peak], len(zooms)), divmod(peak, side)
            move = drop * np.array([(right - margin) * cell, (margin - down) * cell, zooms[zoom] - 1])
            rotation = window.rotation @ Rotation.from_rotvec([0, 0, -turns[turn]]).as_matrix()
            yield Start(float(best[peak]), rotation, station + move)


def _steps(reach: float, step: float) -> Array:
    """The middles of equal steps that cover -reach to reach."""
    count = max(1, math.ceil(2 * reach / step))
    return (np.arange(count) - (count - 1) / 2) * 2 * reach / count


@compiled
def _correlate(image: Array, places: Array, buildings: int, side: int) -> Array:
    """Pearson's coefficient for each row of sample places, at each of side x side shifts of the image."""
    tall, wide, shifts = image.shape[0] - side + 1, image.shape[1] - side + 1, side * side
    # With all the shifts of one place side by side, the sums below run on whole vector registers.
    lanes = -(-shifts // 64) * 64
    patches = np.zeros((tall * wide, lanes), np.uint8)
    ready = np.zeros(tall * wide, np.bool_)
    count, scores = places.shape[1], np.empty((len(places), shifts), np.float32)
    for template in range(len(places)):
        both, other = np.zeros(lanes, np.uint16), np.zeros(lanes, np.uint16)
        for sample in range(count):
            place = places[template, sample]
            patch, sums = patches[place], both if sample < buildings else other
            if not ready[place]:
                ready[place] = True
                for down in range(side):
                    line = image[place // wide + down, place % wide :]
                    for right in range(side):
                        patch[np.uint64(down * side + right)] = line[right]
            for lane in range(lanes):
                sums[lane] += patch[lane]
        for shift in range(shifts):
            model = float(both[shift]) + other[shift]
            spread = math.sqrt(buildings * (count - buildings) * model * (count - model)) + 1
            scores[template, shift] = (float(both[shift]) * count - buildings * model) / spread
    return scores
