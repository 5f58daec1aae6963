"""Where the photo's mirror image fits the map: a decoy, which is of no real place.

Pitches, street grids, roads and car parks are symmetric. What the decoy matches is thus what any place that is built
to the same plan would match.
"""

from dataclasses import replace

import cv2
import numpy as np
from scipy import fft

from urbanloc.vision.aerial import compare
from urbanloc.vision.aerial.coarse import Guess
from urbanloc.vision.aerial.looks import from_above, look_down, turned
from urbanloc.vision.aerial.refine import Render
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import LENS, Camera
from urbanloc.vision.models.backbone import PATCH

PATCHES = 64
SIDE = 160
TURNS = range(0, 360, 3)
TRIED = 2
_FLIP = np.diag([-1.0, 1, 1])


def flipped(image: Array, camera: Camera) -> tuple[Array, Camera]:
    lens = dict(zip(LENS, camera.lens, strict=True))
    lens |= {"cx": camera.width - lens["cx"], "p2": -lens["p2"]}
    return cv2.flip(image, 1), replace(camera, lens=tuple(lens.values()))


def decoy_poses(render: Render, image: Array, camera: Camera, pose: Guess) -> list[Guess]:
    """For the `flipped` photo, over the same ground as `pose`. Every turn and shift is tried, on small pictures."""
    rotation, ground = _FLIP @ pose.rotation @ _FLIP, np.median(pose.points[:, 2])
    if not (look := look_down(image, camera, rotation, PATCHES)):
        return []
    height = pose.center[2] - ground
    pixel_m, offset = look.cell * height / PATCH, np.array([*look.middle, -1]) * height
    middle = pose.center + offset @ _FLIP
    view = render(*from_above(middle, SIDE * pixel_m, SIDE))[0]
    spectrum = fft.fft2(_directions(view, view[..., 3] == 255))
    directions = _directions(look.image, look.shown.repeat(PATCH, axis=0).repeat(PATCH, axis=1))
    scores = np.array([fft.ifft2(spectrum * fft.fft2(_spun(directions, turn)).conj()).real.ravel() for turn in TURNS])
    best, guesses = scores.max(axis=1), []
    for _ in range(TRIED):
        index = best.argmax()
        south, east = (np.array(divmod(scores[index].argmax(), SIDE)) + SIDE // 2) % SIDE - SIDE // 2
        shift, spin = np.array([east, -south, 0]) * pixel_m, turned(np.eye(3), TURNS[index])
        guesses.append(Guess(rotation @ spin, middle + shift - offset @ spin, pose.points))
        best[np.cos(np.radians(np.subtract(TURNS, TURNS[index]))) > 0.9] = -np.inf
    return guesses


def _directions(image: Array, covered: Array) -> Array:
    """Of edges, as complex numbers at twice their angle."""
    channels = compare.edges(image, covered)
    return np.asarray(channels @ np.array([1, 1j, -1, -1j], np.complex64))


def _spun(directions: Array, degrees: float) -> Array:
    """Clockwise, in the middle of a square of `SIDE`."""
    middle = (np.array(directions.shape[::-1]) - 1) / 2
    warp = cv2.getRotationMatrix2D(middle.tolist(), -degrees, 1)
    warp[:, 2] += (SIDE - 1) / 2 - middle
    pairs = cv2.warpAffine(directions[..., None].view(np.float32), warp, (SIDE, SIDE))
    return np.asarray(pairs.view(np.complex64)[..., 0] * np.complex64(np.exp(2j * np.radians(degrees))))
