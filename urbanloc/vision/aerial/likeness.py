"""How much of a photo looks like the map at a pose.

Edges can fix a pose from a fifth of a photo, and say nothing of the rest. In another season that rest still looks like
itself, though it has moved by a few pixels. Around a look-alike it does not.
"""

import math

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from urbanloc.vision.aerial.coarse import Guess
from urbanloc.vision.aerial.places import centred
from urbanloc.vision.aerial.refine import Render
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.models.backbone import PATCH, Backbone

PATCHES = 432
LAYER = 3
"""So early a layer still tells one tree from the next."""
AREA_PATCHES = 2.0
MIN_FOUND, OF_THE_BEST = 0.35, 0.6
"""Of an area's patches, and of what the better areas reach. A season loses some all over, another place whole areas."""


def familiar_share(backbone: Backbone, render: Render, image: Array, camera: Camera, pose: Guess) -> float:
    """Of what the map covers: the areas whose patches are most like their own spot in the render."""
    columns, rows = (round(side * math.sqrt(PATCHES / (camera.width * camera.height))) for side in image.shape[1::-1])
    size = columns * PATCH, rows * PATCH
    view = render(camera.resized(2 * size[0], 2 * size[1]), pose.rotation, pose.center)[0]
    view, photo = (cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in (view, image))
    shown = (view[..., 3] == 255).reshape(rows, PATCH, columns, PATCH).mean(axis=(1, 3)) > 0.9
    if not shown.any():
        return 0.0
    seen, rendered = (centred(backbone.features(picture, shown, LAYER)) for picture in (photo, view[..., :3]))
    spots = np.argwhere(shown)
    found = np.abs(spots[(seen @ rendered.T).argmax(axis=1)] - spots).max(axis=1) <= 1
    nearness = np.exp(-0.5 * cdist(spots, spots, "sqeuclidean") / AREA_PATCHES**2)
    rates = nearness @ found / nearness.sum(axis=1)
    return float(np.mean(rates > max(MIN_FOUND, OF_THE_BEST * np.quantile(rates, 0.75))))
