"""The coarse search over position and heading, given the direction of gravity.

In a view straight down, a change of heading is a turn of the image, and a short move is nearly a shift or a zoom.
So a few such views of the model, from a lattice of stations, stand for every pose within the bounds.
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
from urbanloc.vision.lod.options import SEARCH
from urbanloc.vision.render import Renderer


class SearchBounds(NamedTuple):
    xy: Array
    radius_m: float
    roofs: float  # The median height of the roofs there, in metres.
    heights: tuple[float, float]  # The least and the greatest, in metres above the roofs.
    rotation: Array  # `cam_from_world` (3, 3).
    turn: float  # Radians to either side of the rotation's heading.


class InitialPose(NamedTuple):
    score: float
    rotation: Array
    center: Array


class Samples(NamedTuple):
    """Spread evenly over the mask, the buildings first."""

    spots: Array  # Where each ray meets a plane one unit below the camera, as east + i north.
    buildings: int
    cell: float  # Their typical spacing on that plane.


def search_poses(renderer: Renderer, mask: Array, camera: Camera, bounds: SearchBounds) -> list[InitialPose]:
    """Match a mask (H, W) to nadir renders by normalized cross-correlation. Return the peaks, the best first."""
    samples = sample_mask(mask, camera, bounds.rotation)
    low, high = bounds.heights
    edges = np.geomspace(low, high, 1 + max(1, math.ceil(math.log(high / low) / (2.4 * SEARCH.station_reach))))
    poses = [pose for band in itertools.pairwise(edges) for pose in _search_band(renderer, samples, bounds, *band)]
    return sorted(poses, key=lambda pose: -pose.score)


def sample_mask(mask: Array, camera: Camera, rotation: Array) -> Samples:
    """Sample a mask (H, W) on a lattice, and project the samples onto a level plane by `cam_from_world`."""
    step = math.sqrt(mask.size / SEARCH.samples)
    columns, rows = round(camera.width / step), round(camera.height / step)
    inside = cv2.resize(mask.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA).ravel() > 0.5
    pixels = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1) + 0.5
    rays = camera.resized(columns, rows).rays(pixels) @ rotation
    steep = -rays[:, 2] > SEARCH.min_dip_sine
    if steep.mean() < 0.2:
        raise Refusal("the camera looks too near the horizon")
    rays = np.concatenate([rays[steep & inside], rays[steep & ~inside]])
    cell = step / camera.focal / float(np.median(-rays[:, 2]))
    return Samples((rays[:, 0] + 1j * rays[:, 1]) / -rays[:, 2], int((steep & inside).sum()), cell)


def _search_band(
    renderer: Renderer, samples: Samples, bounds: SearchBounds, low: float, high: float
) -> Iterator[InitialPose]:
    """Search between two heights above the roofs."""
    cell, height = samples.cell, math.sqrt(low * high)
    step = SEARCH.step_cells * cell / min(float(samples.spots.std()), 24 * cell)
    turns, zooms = _steps(bounds.turn, step), np.exp(_steps(math.log(high / height), step))
    across = math.ceil(bounds.radius_m / (height * min(SEARCH.station_reach, SEARCH.max_shifts / 2 * cell)))
    spacing = 2 * bounds.radius_m / across
    margin = math.ceil(spacing / 2 / (height * cell)) + 1
    lattice = (np.arange(across) - (across - 1) / 2) * spacing
    offsets = [offset for offset in itertools.product(lattice, lattice) if math.hypot(*offset) < 1.3 * bounds.radius_m]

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
        station = np.array([*(bounds.xy + offset), bounds.roofs + height])
        view = renderer.render(camera, NADIR, station, ("depth", "silhouette")).to_host()
        if not (inside := view.silhouette[0]).any():
            continue
        drop = float(np.median((view.depth[0] * dips)[inside]))
        scores = _correlate(inside.view(np.uint8), places, samples.buildings, side)
        templates, best = scores.argmax(axis=0), scores.max(axis=0)
        peaks = np.flatnonzero((best == maximum_filter(best.reshape(side, side), 3).ravel()) & (best > 0))
        for peak in peaks[np.argsort(-best[peaks])[: SEARCH.peaks_per_station]]:
            (turn, zoom), (down, right) = divmod(templates[peak], len(zooms)), divmod(peak, side)
            move = drop * np.array([(right - margin) * cell, (margin - down) * cell, zooms[zoom] - 1])
            rotation = bounds.rotation @ Rotation.from_rotvec([0, 0, -turns[turn]]).as_matrix()
            yield InitialPose(float(best[peak]), rotation, station + move)


def _steps(reach: float, step: float) -> Array:
    """Return the middles of equal steps that cover -reach to reach."""
    count = max(1, math.ceil(2 * reach / step))
    return (np.arange(count) - (count - 1) / 2) * 2 * reach / count


@compiled
def _correlate(image: Array, places: Array, buildings: int, side: int) -> Array:
    """Return Pearson's coefficient for each row of sample places, at each of side x side shifts of the image."""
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
            norm = math.sqrt(buildings * (count - buildings) * model * (count - model)) + 1
            scores[template, shift] = (float(both[shift]) * count - buildings * model) / norm
    return scores
