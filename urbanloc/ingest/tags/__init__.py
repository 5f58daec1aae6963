"""What a photo's tags say of its camera, position, attitude and time.

One rule holds throughout: collect what every block says, drop placeholders and impossible values, and prefer the most
precise. `blocks` collects; `position`, `attitude`, `lens` and `clock` choose; `revision` applies what takes more than
the one photo.
"""

from datetime import datetime
from typing import Any, Literal

import pydantic

from urbanloc.ingest.pixels import opened, orientation_of
from urbanloc.ingest.tags.attitude import read_attitude
from urbanloc.ingest.tags.blocks import Blocks
from urbanloc.ingest.tags.clock import read_time
from urbanloc.ingest.tags.lens import read_camera
from urbanloc.ingest.tags.position import read_position

VERSION = 2
"""Raise it when the same file would give other tags, with a migration that clears the photo sources' `reading`."""

_NOT_COLUMNS = {
    "version",
    "alt_reference",
    "local_time",
    "gps_time",
    "barometer_m",
    "is_tracked",
    "frame",
    "overridden",
}


class PhotoTags(pydantic.BaseModel):
    """Sizes and intrinsics are those of the upright image. See docs/coordinates.md for the angles."""

    width: int
    height: int
    orientation: int = 1
    device: str = ""
    camera_model: str
    camera_params: list[float]
    camera_source: Literal["given", "exif", "guess"]
    lon: float | None = None
    lat: float | None = None
    alt: float | None = None
    heading: float | None = None
    pitch: float | None = None
    roll: float | None = None
    accuracy_m: float | None = None
    accuracy_deg: float | None = None
    captured_at: datetime | None = None
    sequence: str | None = None
    author: str | None = None
    licence: str | None = None
    rig: dict[str, Any] | None = None
    """Its place in a rig, which only `rig_config.json` gives."""

    version: int = 1
    alt_reference: Literal["ellipsoid", "sea_level"] | None = None
    local_time: datetime | None = None
    """The camera's clock as if it were in UTC, where no tag states its zone."""
    gps_time: datetime | None = None
    barometer_m: float | None = None
    """A drone's height above its take-off, which does not depend on GNSS."""
    is_tracked: bool = False
    """Whether the position was looked up in a track, by a clock that may differ from the track's."""
    frame: int | None = None
    """The number of a video's frame."""
    overridden: list[str] = []
    """The fields that `cameras.csv` gives."""

    def columns(self) -> dict[str, Any]:
        """Returns the fields that are columns of the table `image`."""
        return self.model_dump(exclude=_NOT_COLUMNS)


def read_tags(data: bytes) -> PhotoTags:
    """Raises `InputError` unless the whole image decodes. A tag that makes no sense counts as absent."""
    with opened(data) as image:
        blocks, orientation = Blocks.of(image), orientation_of(image)
        # Pillow already reports a TIFF's size as displayed.
        width, height = image.size[::-1] if orientation >= 5 and image.format != "TIFF" else image.size
        image.draft("L", (1, 1))
        image.load()
        camera = read_camera(blocks, image, width, height)
    position, time = read_position(blocks), read_time(blocks)
    return PhotoTags(
        version=VERSION,
        width=width,
        height=height,
        orientation=orientation,
        device=" ".join(filter(None, map(blocks.text, ("Make", "Model", "BodySerialNumber")))),
        author=blocks.text("Artist") or None,
        licence=blocks.text("Copyright") or None,
        barometer_m=blocks.vendor("dji:RelativeAltitude"),
        **camera,
        **position,
        **time,
        **read_attitude(blocks, position, time["captured_at"]),
    )
