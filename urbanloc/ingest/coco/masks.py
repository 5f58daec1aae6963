"""COCO's run-length masks, as outlines."""

import numpy as np
import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest import pixels
from urbanloc.vision.arrays import Array


class Mask(pydantic.BaseModel):
    size: tuple[pydantic.PositiveInt, pydantic.PositiveInt]
    counts: list[pydantic.NonNegativeInt] | str


def traced(mask: Mask) -> list[Array]:
    height, width = mask.size
    if height * width > pixels.MAX_PIXELS:
        raise InputError(f"its mask is larger than the limit of {pixels.MAX_PIXELS // 10**6} megapixels")
    runs = _unpacked(mask.counts) if isinstance(mask.counts, str) else mask.counts
    if sum(runs) != height * width or min(runs) < 0:
        raise InputError("its run lengths do not add up to its size")
    # Only the columns from the first set pixel to the last are filled in: the rest may be 100 megapixels.
    skipped = min(runs[0] // height, width - 1)
    runs = [runs[0] - skipped * height, *runs[1 : len(runs) // 2 * 2]]
    filled = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs)
    columns = np.pad(filled, (0, height - len(filled) % height)).reshape(-1, height)
    return [outline + np.array([skipped, 0]) for outline in mask_outlines(np.ascontiguousarray(columns.T))]


def _unpacked(text: str) -> list[int]:
    """COCO's packed run lengths. pycocotools leaves pixels unset when they fall short of the mask's size."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32 or shift > 60:
            value -= (code >> 4 & 1) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def mask_outlines(mask: Array) -> list[Array]:
    """Polygons along the outer edges of a mask's pixels."""
    import cv2

    # Each set pixel stands for its four corners.
    corners = cv2.dilate(np.pad(mask, ((0, 1), (0, 1))), np.ones((2, 2), np.uint8), anchor=(1, 1))
    contours = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [contour.reshape(-1, 2).astype(float) for contour in contours]
