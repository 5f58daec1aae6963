"""Finds where the photo's mirror image fits the map. It is a decoy, which shows no real place.

Pitches, street grids, roads and car parks are symmetric. What the decoy matches is thus what any place that is built
to the same plan would match, even one outside the map, where no search finds it.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from urbanloc.vision import threads
from urbanloc.vision.aerial.alignment import Aligner
from urbanloc.vision.aerial.coarse_pose import CoarsePose
from urbanloc.vision.aerial.edge_matching import oriented_gradients
from urbanloc.vision.aerial.rectification import add_heading, rectify
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import LENS, Camera
from urbanloc.vision.locating import NADIR
from urbanloc.vision.models.backbone import PATCH


class MirrorOptions(NamedTuple):
    patches: int = 64  # Of the rectified view, which is small because every heading and shift is tried.
    side: int = 160  # Of the map's view, in pixels. It holds the rectified view at any heading.
    step_deg: int = 3  # Half a step moves the view's corners by about an edge's width.
    peaks: int = 2  # A rectangle's mirror image fits at two headings.


OPTIONS = MirrorOptions()
_FLIP = np.diag([-1.0, 1, 1])


def mirrored(aligner: Aligner) -> Aligner:
    camera = aligner.lens.stated
    values = dict(zip(LENS, camera.lens, strict=True))
    values |= {"cx": camera.width - values["cx"], "p2": -values["p2"]}
    lens = replace(aligner.lens, stated=replace(camera, lens=tuple(values.values())))
    return Aligner(cv2.flip(aligner.image, 1), lens, aligner.render, aligner.map_pixel_m, aligner.matcher)


def decoy_poses(decoy: Aligner, pose: CoarsePose) -> list[tuple[CoarsePose, float]]:
    """Correlates the `mirrored` photo with the ground that `pose` sees, by FFT at every heading.

    Returns the best poses, each with its correlation as a share of the true photo's.
    """
    rotation, side = _FLIP @ pose.rotation @ _FLIP, OPTIONS.side
    if not (view := rectify(decoy.image, decoy.lens.stated, rotation, OPTIONS.patches)):
        return []
    height = pose.center[2] - np.median(pose.points[:, 2])
    pixel_m, offset = view.patch_size * height / PATCH, np.array([*view.middle, -1]) * height
    middle = pose.center + offset @ _FLIP
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [3 * side, side / 2, side / 2], side, side)
    ground = decoy.render(camera, NADIR, middle + np.array([0, 0, 3 * side * pixel_m]))[0]
    spectrum = fft.fft2(_edge_directions(ground, ground[..., 3] == 255))

    def correlate(directions: Array, heading: float) -> Array:
        return np.asarray(fft.ifft2(spectrum * fft.fft2(_rotated(directions, heading)).conj()).real.ravel())

    directions = _edge_directions(view.image, view.mask.repeat(PATCH, axis=0).repeat(PATCH, axis=1))
    own = correlate(np.ascontiguousarray(directions[:, ::-1].conj()), 0).max()
    headings = np.arange(0, 360, OPTIONS.step_deg)
    with threads.spread() as pool:
        scores = np.array(list(pool.map(partial(correlate, directions), headings.tolist())))
    peaks, found = scores.max(axis=1), []
    for _ in range(OPTIONS.peaks):
        index = peaks.argmax()
        south, east = (np.array(divmod(scores[index].argmax(), side)) + side // 2) % side - side // 2
        shift, turn = np.array([east, -south, 0]) * pixel_m, add_heading(np.eye(3), headings[index])
        center = middle + shift - offset @ turn
        found.append((CoarsePose(rotation @ turn, center, pose.points), float(peaks[index] / max(own, 1e-9))))
        peaks[np.cos(np.radians(headings - headings[index])) > 0.9] = -np.inf
    return found


def _edge_directions(image: Array, covered: Array) -> Array:
    """Returns each pixel's edge as a complex number at twice its angle."""
    return np.asarray(oriented_gradients(image, covered) @ np.array([1, 1j, -1, -1j], np.complex64))


def _rotated(directions: Array, degrees: float) -> Array:
    """Turns them clockwise, and puts them in the middle of the map's view."""
    middle, side = (np.array(directions.shape[::-1]) - 1) / 2, OPTIONS.side
    warp = cv2.getRotationMatrix2D(middle.tolist(), -degrees, 1)
    warp[:, 2] += (side - 1) / 2 - middle
    pairs = cv2.warpAffine(directions[..., None].view(np.float32), warp, (side, side))
    return np.asarray(pairs.view(np.complex64)[..., 0] * np.complex64(np.exp(2j * np.radians(degrees))))
