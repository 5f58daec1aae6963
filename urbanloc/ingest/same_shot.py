"""Tells an edited copy of a photo from another photo, by the correlation of their pixels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from urbanloc.ingest import pixels
from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class SameShotOptions:
    side_px: int = 96
    """The thumbnails are fine enough to tell neighbouring frames apart, and too coarse to show noise or sharpening."""
    blocks: int = 6
    """Blocks along each side. Most must agree, so a blurred face or a static bonnet decides nothing."""
    min_contrast: float = 1.0
    """A block that varies by fewer gray levels, such as clear sky, holds only rounding errors."""
    min_correlation: float = 0.8
    """Real photos score over 0.9 with a resized or recompressed copy, and under 0.4 with a crop or the next frame."""
    max_recoding_error: int = 5
    """The gray levels by which saving or resizing a JPEG changes a pixel of its thumbnail."""
    max_stretch: float = 0.02
    """The share by which rounding a new size can change the aspect ratio."""


OPTIONS = SameShotOptions()


def is_same_shot(first: bytes, second: bytes, times_differ: bool, places_differ: bool) -> bool:
    """Whether two files show the same view, so that a box on one fits the other.

    A fixed camera takes like photos at other times, so another time is a correction only if no pixel changed.
    """
    images = [pixels.decode(data, 4 * OPTIONS.side_px, gray=True) for data in (first, second)]
    (old_height, old_width), (height, width) = (image.shape for image in images)
    if abs(old_width / old_height * height / width - 1) > OPTIONS.max_stretch:
        return False
    # Neither is enlarged, since it would lack the detail of the other.
    side = max(2, min(OPTIONS.side_px, old_height, old_width, height, width) // OPTIONS.blocks) * OPTIONS.blocks
    old, new = (np.asarray(Image.fromarray(image).resize((side, side)), float) for image in images)
    is_unchanged = bool(np.abs(old - new).max() <= OPTIONS.max_recoding_error)
    if (correlation := _correlation(old, new)) is None:
        return is_unchanged and not times_differ and not places_differ
    return correlation >= OPTIONS.min_correlation and (is_unchanged or not times_differ)


def _correlation(first: Array, second: Array) -> float | None:
    """The median normalized cross-correlation of the high-pass filtered blocks, or None if both images are blank."""
    a, b = _high_pass_blocks(first), _high_pass_blocks(second)
    textured = np.maximum(a.std(axis=1), b.std(axis=1)) >= OPTIONS.min_contrast
    if not textured.any():
        return None
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return float(np.median(((a * b).sum(axis=1) / np.maximum(norms, 1e-9))[textured]))


def _high_pass_blocks(gray: Array) -> Array:
    """Returns a row of pixels for each block, with a mean of zero."""
    smooth = np.lib.stride_tricks.sliding_window_view(np.pad(gray, 2, "edge"), (5, 5)).mean(axis=(2, 3))
    count, side = OPTIONS.blocks, len(gray) // OPTIONS.blocks
    blocks = (gray - smooth).reshape(count, side, count, side).swapaxes(1, 2).reshape(count**2, -1)
    return np.asarray(blocks - blocks.mean(axis=1, keepdims=True))
