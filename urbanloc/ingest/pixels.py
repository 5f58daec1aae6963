"""Opening and decoding photos. Pixels always come out upright, as a viewer shows them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from urbanloc.errors import InputError
from urbanloc.vision.arrays import Array

SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".heic", ".heif", ".webp"}
MAX_PIXELS = 250_000_000
MAX_BYTES = 2**29

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow warns at this size, and refuses at twice it.
warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "TIFF", "HEIF", "WEBP"]) as image:
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise InputError("it is not a JPEG, PNG, TIFF, HEIC or WebP image") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"it is damaged ({error})") from None


def decode(data: bytes, longest_side: int | None = None, gray: bool = False) -> Array:
    """RGB or gray bytes, shrunk if need be so that neither side exceeds `longest_side`."""
    mode = "L" if gray else "RGB"
    with opened(data) as stored:
        scale = min(1.0, (longest_side or max(stored.size)) / max(stored.size))
        longest, shortest = (max(1, round(side * scale)) for side in sorted(stored.size, reverse=True))
        stored.draft(mode, (round(stored.width * scale) or 1, round(stored.height * scale) or 1))
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Converting would clip deep pixels to white.
            deep = np.asarray(image, np.float32)
            image = Image.fromarray((255 * (deep - deep.min()) / (np.ptp(deep) or 1)).astype(np.uint8))
        size = (longest, shortest) if image.width >= image.height else (shortest, longest)
        return np.array(image.convert(mode).resize(size, Image.Resampling.BICUBIC))


def upright(points: Array, orientation: int) -> Array:
    """Where (x, y) fractions of the stored image appear once it is displayed."""
    if orientation >= 5:
        points = points[..., ::-1]
    return np.where([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)], 1 - points, points)
