"""A photo's camera model and intrinsics."""

import math
import re
from typing import Any

import numpy as np
from PIL import Image

from urbanloc.ingest.tags.blocks import Blocks, as_number
from urbanloc.vision.camera import PANORAMA

FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
GUESSED_FOCAL = 0.7  # Like all focal lengths here, over the image's diagonal. This is a 30 mm lens.
POSSIBLE_FOCALS = (0.15, 30)
WIDEST_ZOOMED_FOCAL = 0.45  # Phones zoom in from their main lens, which is no wider than 20 mm.
LONGEST_USUAL_FOCAL = 1.1  # Few lenses that are used for mapping are longer than 48 mm.
LARGE_SENSORS_MM = (25, 90)  # The diagonals from APS-C to an aerial survey camera's.
MAX_DIGITAL_ZOOM = 50
SHAPE_TOLERANCE = 0.02  # Of an aspect ratio, for the rounding of sizes.

_CAMERAS_360 = re.compile(
    r"360|theta|arashi|gopro.*(max|fusion)|sm-(r210|c200)|kandao|qoocam|labpano|madv|mi ?sphere|qjxj|lg-r105|vuze"
    r"|humaneyes|ladybug|nctech|istar|mosaic|trisio|panono|matterport|xphase|dji.*oq\d",
    re.IGNORECASE,
)


def read_camera(blocks: Blocks, image: Image.Image, width: int, height: int) -> dict[str, Any]:
    """Returns fields of `PhotoTags`. The `image` may have been decoded at a smaller size."""

    def camera(model: str, params: list[float], source: str) -> dict[str, Any]:
        return {"camera_model": model, "camera_params": params, "camera_source": source}

    if _is_panorama(blocks, image, width, height):
        return camera(PANORAMA, _panorama(blocks, width, height), "given")
    if dewarp := _dewarp(blocks, width, height):
        return camera("FULL_OPENCV", dewarp, "given")
    focal, is_sure = _focal(blocks, width, height)
    params = [focal * math.hypot(width, height), width / 2, height / 2]
    return camera("SIMPLE_PINHOLE", params, "exif" if is_sure else "guess")


def _focal(blocks: Blocks, width: int, height: int) -> tuple[float, bool]:
    """Returns the focal length, and whether the tags leave no doubt of it."""
    tagged = blocks.positive("ExifImageWidth"), blocks.positive("ExifImageHeight")
    readings = [(blocks.positive("FocalLengthIn35mmFilm") / FULL_FRAME_DIAGONAL_MM, True), _by_focal_plane(blocks)]
    possible = (reading for reading in readings if POSSIBLE_FOCALS[0] < reading[0] < POSSIBLE_FOCALS[1])
    if (reading := next(possible, None)) is None:
        return GUESSED_FOCAL, False
    focal, is_sure = reading
    if all(tagged) and not _has_shape(width, height, max(tagged) / min(tagged)):
        is_sure = False  # It was cropped, by an unknown amount.
    zoom, make = blocks.positive("DigitalZoomRatio"), blocks.text("Make").lower()
    if make == "dji" and reading is readings[0] and _has_shape(width, height, 16 / 9):
        # DJI cuts 16:9 from the full width of the sensor, and states the focal length for its whole 4:3 diagonal.
        focal *= math.hypot(16, 12) / math.hypot(16, 9)
    if not 1.02 < zoom <= MAX_DIGITAL_ZOOM or make == "apple":
        return focal, is_sure
    # Apple's focal length includes the zoom, and Google's does not. Other makers differ from model to model.
    return focal * (zoom if make == "google" or focal / zoom < WIDEST_ZOOMED_FOCAL else 1), False


def _has_shape(width: int, height: int, aspect: float) -> bool:
    return abs(aspect * min(width, height) / max(width, height) - 1) <= SHAPE_TOLERANCE


def _by_focal_plane(blocks: Blocks) -> tuple[float, bool]:
    """An editor that shrinks a photo rewrites its size and not its resolution, which implies too small a sensor."""
    diagonal = math.hypot(blocks.positive("ExifImageWidth"), blocks.positive("ExifImageHeight"))
    if not diagonal or not (resolution := blocks.positive("FocalPlaneXResolution")):
        return 0, False
    unit_mm = {3: 10, 4: 1, 5: 0.001}.get(int(blocks.positive("FocalPlaneResolutionUnit")), 25.4)
    focal, sensor_mm = blocks.positive("FocalLength") * resolution / unit_mm / diagonal, diagonal / resolution * unit_mm
    if sensor_mm > LARGE_SENSORS_MM[1] or (sensor_mm < LARGE_SENSORS_MM[0] and focal > LONGEST_USUAL_FOCAL):
        return 0, False
    return focal, sensor_mm >= LARGE_SENSORS_MM[0] or "EOS" not in blocks.text("Model")


def _is_panorama(blocks: Blocks, image: Image.Image, width: int, height: int) -> bool:
    if projection := blocks.xmp.get("gpano:ProjectionType"):
        return projection.lower() == "equirectangular"
    if blocks.vendor("gpano:FullPanoWidthPixels"):
        return True
    if abs(width - 2 * height) > 2 or min(image.size) < 16 or image.width < image.height:
        return False
    gray = np.asarray(image.convert("L").reduce(max(1, image.width // 512)), np.float32)
    is_360_camera = _CAMERAS_360.search(f"{blocks.text('Make')} {blocks.text('Model')}")
    return bool(is_360_camera or _wraps_around(gray)) and not _is_two_circles(gray)


def _wraps_around(gray: np.ndarray) -> bool:
    """A panorama's left edge continues its right edge, as each column continues its neighbour."""
    seam = np.abs(gray[:, 0] - gray[:, -1]).mean()
    beside = np.abs(gray[:, [1, -2]] - gray[:, [0, -1]]).mean()
    apart = np.abs(gray[:, [len(gray) // 4, -len(gray) // 4]] - gray[:, [0, -1]]).mean()
    return bool(gray[:, 0].std() > 10 and seam < 1.5 * beside and seam < apart / 3)


def _is_two_circles(gray: np.ndarray) -> bool:
    """The unstitched photo of a 360 camera is black in the corners of both its halves, and not between them."""
    size = len(gray) // 10
    rims = np.vstack([gray[:size], gray[-size:]])
    corners = np.roll(rims, size, axis=1)[:, np.arange(gray.shape[1]) % len(gray) < 2 * size]
    return bool(corners.mean() < 0.15 * rims.mean())


def _panorama(blocks: Blocks, width: int, height: int) -> list[float]:
    """Sizes that are missing follow from the others, since pixels are square and a strip is about the horizon."""
    # The tags keep their values when a file is resized.
    scale = width / (blocks.vendor("gpano:CroppedAreaImageWidthPixels") or width)
    names = "FullPanoWidth", "FullPanoHeight", "CroppedAreaLeft", "CroppedAreaTop"
    values = (blocks.vendor(f"gpano:{name}Pixels") for name in names)
    full_width, full_height, left, top = (None if value is None else abs(scale * value) for value in values)
    if not full_width or full_width < width - 2:
        full_width, left = max(width, 2 * (full_height or 0)), None
    if not full_height or full_height < height - 2:
        full_height = max(height, full_width / 2)
    if abs(full_width - width) < 2 and abs(full_height - height) < 2:
        return [width, height]
    if top is None or top + height > full_height + 2:
        top = (full_height - height) / 2
    return [full_width, full_height, (full_width - width) / 2 if left is None else left, top]


def _dewarp(blocks: Blocks, width: int, height: int) -> list[float] | None:
    """DJI's factory calibration, which is in the pixels of the full-size image, about its centre."""
    parts = blocks.xmp.get("dji:DewarpData", "").partition(";")[2].split(",")
    values = [number for part in parts if (number := as_number(part)) is not None]
    if len(values) != 9 or min(values[:2]) <= 0 or blocks.vendor("dji:DewarpFlag"):
        return None
    full_width = 2 * (blocks.vendor("dji:CalibratedOpticalCenterX") or 0) or blocks.positive("ExifImageWidth")
    fx, fy, cx, cy = (value * width / abs(full_width or width) for value in values[:4])
    return [fx, fy, width / 2 + cx, height / 2 + cy, *values[4:], 0, 0, 0]
