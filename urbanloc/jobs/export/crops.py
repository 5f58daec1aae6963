"""A photo with a detection's box drawn on it."""

import io
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from urbanloc.jobs.export.photos import Photo
from urbanloc.vision.arrays import Array

CROP_PX, WHOLE_PX = 480, 1600
ASPECT = 4 / 3
MARGIN = 1.6
NARROWEST_PX = 120
"""A crop shows at least so many of the photo's pixels across, so that a small object has its surroundings."""
COLOUR, SHADOW = (255, 214, 10), (20, 20, 20)
SIGNATURE = b"urbanloc"
"""The comment in each JPEG, by which a report tells its old pictures from a user's own files."""


def boxed_photo(photo: Photo, box: Sequence[float], *, whole: bool = False) -> bytes:
    """A JPEG. The `box` is in fractions of the photo's size, and may cross a panorama's seam."""
    extent = np.array(photo.size, float)
    corners = np.reshape(box, (2, 2)) * extent
    width, height = MARGIN * (corners[1] - corners[0])
    width = max(width, height * ASPECT, NARROWEST_PX)
    window = extent if whole else np.minimum([width, width / ASPECT], extent)
    centred = corners.mean(axis=0) - window / 2
    origin = np.where([photo.wraps, False], centred, centred.clip(0, extent - window))
    scale = min(WHOLE_PX / extent.max(), 1) if whole else CROP_PX / window.max()

    pixels = photo.pixels(math.ceil(extent.max() * scale))
    in_decoded = np.array([origin, origin + window]) * pixels.shape[1::-1] / extent
    (left, top), (right, bottom) = np.round(in_decoded).astype(int)
    part = pixels[top : max(bottom, top + 1)].take(range(left, max(right, left + 1)), axis=1, mode="wrap")
    picture = cv2.resize(part, np.ceil(window * scale).astype(int), interpolation=cv2.INTER_CUBIC)
    first, last = np.round((corners - origin) * scale + [[-5], [5]]).astype(int)  # Just outside, to hide none of it.
    cv2.rectangle(picture, first, last, SHADOW, 7)
    cv2.rectangle(picture, first, last, COLOUR, 4)
    return as_jpeg(picture)


def as_jpeg(rgb: Array) -> bytes:
    Image.fromarray(rgb).save(file := io.BytesIO(), "JPEG", quality=88, comment=SIGNATURE)
    return file.getvalue()
