"""Opening and decoding photos. Pixels always come out upright, as a viewer shows them."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from urbanloc.errors import InputError
from urbanloc.vision.arrays import Array

SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".heic", ".heif", ".webp"}
MAX_PIXELS = 250_000_000
MAX_BYTES = 2**29

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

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
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, RuntimeError, struct.error) as error:
        raise InputError(f"it is damaged ({error})") from None


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied. Pillow applies a TIFF's as it loads the pixels."""
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def decode(data: bytes, longest_side: int | None = None, gray: bool = False) -> Array:
    """RGB or gray bytes, shrunk if need be so that neither side exceeds `longest_side`."""
    mode = "L" if gray else "RGB"
    with opened(data) as image:
        scale = min(1.0, (longest_side or max(image.size)) / max(image.size))
        size = round(image.width * scale) or 1, round(image.height * scale) or 1
        # A JPEG decoded at a fraction of its size is padded to whole pixels, and the box leaves that out.
        _, box = image.draft(mode, size) or (None, None)
        image.load()
        # ImageOps.exif_transpose would also rewrite the tags, and fail on any malformed one.
        turn = _TURNS.get(orientation_of(image))
        if image.mode.startswith(("I", "F")):  # Converting would clip deep pixels to white.
            deep = np.nan_to_num(np.asarray(image, np.float32))
            image = Image.fromarray((255 * (deep - deep.min()) / (np.ptp(deep) or 1)).astype(np.uint8))
        image = image.convert(mode).resize(size, Image.Resampling.BICUBIC, box)
        return np.array(image if turn is None else image.transpose(turn))


def upright(points: Array, orientation: int) -> Array:
    """Where (x, y) fractions of the stored image appear once it is displayed."""
    if orientation >= 5:
        points = points[..., ::-1]
    return np.where([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)], 1 - points, points)
