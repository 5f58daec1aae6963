"""Cuts out what a box shows, with enough around it for a classifier to tell what it is."""

from dataclasses import dataclass

import cv2
import numpy as np

from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class CropOptions:
    context: float = 3.0  # A crop is this many times the size of its box. A plate is a sign because of its post.
    flat_context: float = 2.0  # Any road has cracks and shadows, which would win if a cover were smaller in its crop.
    min_side_px: float = 32.0  # A smaller crop would be all blur.
    max_stretch: float = 2.0  # What lies on the road is foreshortened, so its crop is stretched by up to this.
    head_fraction: float = 0.3  # The head of a lamp is within this fraction of its post's height from the top.
    head_context: float = 1.4  # That fraction is mostly context already.
    post_aspect: float = 1.6  # The box of a lamp that is this many times taller than wide holds its post too.
    max_gain: float = 3.0  # A crop in shadow gets up to this much more contrast.


CROPS = CropOptions()


def crop_window(box: Array, is_flat: bool, is_headed: bool) -> Array:
    """Return the left, top, right and bottom pixels of the crop for a box in pixels."""
    middle, (width, height) = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    side = (CROPS.flat_context if is_flat else CROPS.context) * max(width, height)
    if is_headed and height > CROPS.post_aspect * width:
        head = max(width, CROPS.head_fraction * height)
        middle[1], side = box[1] + 0.3 * head, CROPS.head_context * head
    stretch = np.clip(width / height, 1, CROPS.max_stretch) if is_flat else 1
    half = max(side, CROPS.min_side_px) / 2 * np.array([1, 1 / stretch])
    return np.concatenate([middle - half, middle + half])


def cut(pixels: Array, window: Array, side: int, wraps: bool = False) -> Array:
    """Return a square crop. The window is moved to fit inside the image, or across the seam if that `wraps`."""
    limits = np.array(pixels.shape[1::-1])
    size = np.minimum(window[2:] - window[:2], limits).round().astype(int).clip(1)
    left, top = ((window[:2] + window[2:] - size) / 2).round().astype(int)
    top, left = np.clip(top, 0, limits[1] - size[1]), left if wraps else np.clip(left, 0, limits[0] - size[0])
    part = pixels[top : top + size[1]].take(range(left, left + size[0]), axis=1, mode="wrap")
    crop = cv2.resize(part, (side, side), interpolation=cv2.INTER_AREA if size.min() > side else cv2.INTER_CUBIC)
    low, high = np.percentile(crop[::4, ::4], (1, 99))
    gain = min(CROPS.max_gain, 220 / (high - low + 1))
    return np.asarray(crop if gain <= 1 else ((crop - (low + high) / 2) * gain + 128).clip(0, 255).astype(np.uint8))
