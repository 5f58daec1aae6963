"""Collects a photo's blocks of tags, and holds the rule that chooses among their readings."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from PIL import Image
from PIL.ExifTags import GPSTAGS, IFD, TAGS

from urbanloc.ingest.formats.text import decoded
from urbanloc.ingest.tags.xmp import read_xmp

Block = dict[str, Any]

_XMP_NAMES = {"PixelXDimension": "ExifImageWidth", "PixelYDimension": "ExifImageHeight"}
_MAPILLARY_NAMES = {
    "MAPLatitude": "GPSLatitude",
    "MAPLongitude": "GPSLongitude",
    "MAPAltitude": "GPSAltitude",
    "MAPGPSAccuracyMeters": "GPSHPositioningError",
    "MAPCaptureTime": "GPSTimeStamp",
}


@dataclass
class Blocks:
    standard: list[Block]
    """EXIF, its copy in XMP, and the description by Mapillary's apps, each under EXIF's names."""
    xmp: dict[str, str]

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        tags = image.getexif()
        exif = {TAGS.get(tag, ""): value for tag, value in {**tags, **tags.get_ifd(IFD.Exif)}.items()}
        exif |= {GPSTAGS.get(tag, ""): value for tag, value in tags.get_ifd(IFD.GPSInfo).items()}
        # Pillow keeps only the last of a JPEG's packets, and tools add theirs to the camera's.
        packets = [data for _, data in getattr(image, "applist", ()) if data.startswith(b"http://ns.adobe.com/x")]
        xmp: dict[str, str] = {}
        for packet in (*packets, image.info.get("xmp")):
            xmp |= read_xmp(packet) if isinstance(packet, bytes | str) else {}
        copy = {_XMP_NAMES.get(key[5:], key[5:]): value for key, value in xmp.items() if key.startswith("exif:")}
        return cls([exif, copy, _mapillary(exif.get("ImageDescription"))], xmp)

    def text(self, name: str) -> str:
        return next(filter(None, (as_text(block.get(name)) for block in self.standard)), "")

    def positive(self, name: str) -> float:
        """Returns a standard tag for which 0 is the placeholder, or 0."""
        return next((n for block in self.standard if (n := as_number(block.get(name))) and n > 0), 0)

    def vendor(self, *names: str) -> float | None:
        """Returns the first of these XMP values that is a number."""
        return next((number for name in names if (number := as_number(self.xmp.get(name))) is not None), None)


def most_precise(readings: Iterable[Sequence[float]], steps: Sequence[float]) -> list[float] | None:
    """Chooses among readings of one quantity, of which the first is the one that tools correct.

    A later one replaces it only by saying the same to a finer one of the `steps`. It also supplies a minus sign, which
    is what a missing or default reference loses.
    """

    def step_of(values: Sequence[float]) -> float:
        return max((s for s in steps if all(abs(v / s - round(v / s)) < 1e-4 for v in values)), default=0)

    best: list[float] | None = None
    for reading in readings:
        if best is None:
            best = list(reading)
            continue
        tolerance = max(step_of(best), step_of(reading), min(steps))
        if all(abs(abs(a) - abs(b)) <= tolerance for a, b in zip(best, reading, strict=True)):
            finer = reading if step_of(reading) < step_of(best) else best
            best = [math.copysign(value, min(a, b)) for value, a, b in zip(finer, best, reading, strict=True)]
    return best


def as_text(value: object) -> str:
    """Pillow gives each byte as a character, though most cameras write UTF-8."""
    if not value:
        return ""
    data = value if isinstance(value, bytes) else str(value).encode("latin-1", "replace")
    return (data.decode() if data.isascii() else str(decoded(data, "latin_1"))).replace("\0", "").strip()


def as_number(value: Any) -> float | None:
    try:
        top, _, bottom = value.replace(",", ".").partition("/") if isinstance(value, str) else (value, "", "")
        number = float(top) / float(bottom or 1)
    except (TypeError, ValueError, ZeroDivisionError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _mapillary(description: object) -> Block:
    with suppress(ValueError, AttributeError, RecursionError):
        values = json.loads(as_text(description))
        block = {name: values.get(key) for key, name in _MAPILLARY_NAMES.items()}
        compass = values.get("MAPCompassHeading")
        for key in ("MagneticHeading", "TrueHeading"):
            if isinstance(compass, dict) and (heading := as_number(compass.get(key))) is not None and heading >= 0:
                block |= {"GPSImgDirection": heading, "GPSImgDirectionRef": key}
        return block
    return {}
