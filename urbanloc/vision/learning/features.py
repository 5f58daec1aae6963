"""DINOv2 features of the patches of a whole photo, and descriptors of boxes in it."""

from dataclasses import dataclass

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.options import FEATURES
from urbanloc.vision.models.backbone import PATCH, backbone

WIDTH = 384  # The features of one layer.
DESCRIPTOR_SIZE = 2 * WIDTH * len(FEATURES.crop_depths)


@dataclass(frozen=True)
class Photo:
    image: Array  # RGB bytes (H, W, 3).
    is_panorama: bool = False

    @property
    def size(self) -> Array:
        return np.array(self.image.shape[1::-1])

    @property
    def zoom(self) -> float:
        """The factor by which it is resized for the backbone."""
        pixels = FEATURES.patches * (1 + self.is_panorama) * PATCH**2
        return min(FEATURES.max_zoom, float(np.sqrt(pixels / self.size.prod())))


def window_features(windows: Array, depths: tuple[int, ...] = FEATURES.depths) -> Array:
    """Return the tokens (B, 1 + patches, D) of RGB windows (B, H, W, 3), each freed of its exposure and contrast."""
    step = max(1, FEATURES.tokens_at_once * PATCH**2 // (windows.shape[1] * windows.shape[2]))
    pixels = windows.astype(np.float32)
    pixels -= pixels.mean(axis=(1, 2, 3), keepdims=True)
    pixels /= pixels.std(axis=(1, 2, 3), keepdims=True) + FEATURES.min_contrast
    return backbone().tokens(pixels, depths, step)


def patch_features(photo: Photo) -> Array:
    """Return a grid (rows, columns, D) that spans the photo."""
    patches = photo.size * photo.zoom / PATCH
    across, down = counts = np.rint(patches / FEATURES.window).clip(1).astype(int)
    columns, rows = np.rint(patches / counts).clip(1).astype(int)
    image = _resize(photo.image, across * columns * PATCH, down * rows * PATCH)
    windows = image.reshape(down, rows * PATCH, across, columns * PATCH, 3).swapaxes(1, 2)
    tokens = window_features(windows.reshape(-1, *windows.shape[2:]))[:, 1:]
    return tokens.reshape(down, across, rows, columns, -1).swapaxes(1, 2).reshape(down * rows, across * columns, -1)


def patch_centers(rows: int, columns: int) -> Array:
    """Return the x and y of each patch of a grid, in patches: (rows * columns, 2)."""
    return np.indices((rows, columns), np.float32)[::-1].reshape(2, -1).T + 0.5


def cut(image: Array, center: Array, extent: Array, side: int) -> Array:
    """Resample `extent` (width, height) pixels around `center` (x, y) to a square. Edges are repeated outwards."""
    width, height = np.rint(extent).clip(2).astype(int).tolist()
    return _resize(cv2.getRectSubPix(image, (width, height), tuple((center - 0.5).tolist())), side, side)


def _resize(image: Array, width: int, height: int) -> Array:
    is_far_smaller = 1.5 * width < image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if is_far_smaller else cv2.INTER_CUBIC)


def centers_and_sizes(boxes: Array) -> tuple[Array, Array]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def describe_boxes(image: Array, boxes: Array) -> Array:
    """Return a unit descriptor for each box (N, 4), in fractions of the image, from a square crop around it.

    It joins the crop's class token and the mean of the patches inside the box.
    """
    if not len(boxes):
        return np.zeros((0, DESCRIPTOR_SIZE), np.float32)
    side, pairs = FEATURES.crop_patches, zip(*centers_and_sizes(boxes * (2 * image.shape[1::-1])), strict=True)
    crops = np.array([cut(image, center, FEATURES.crop_context * size, side * PATCH) for center, size in pairs])
    tokens = window_features(crops, FEATURES.crop_depths)
    inside = tokens[:, 1:].reshape(len(crops), side, side, -1)[:, 1:-1, 1:-1].mean(axis=(1, 2))
    return unit(unit(np.hstack([tokens[:, 0], inside]).reshape(len(crops), -1, WIDTH)).reshape(len(crops), -1))


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))
