"""Each reader's options. They are remembered with its source, and a change of them has the files read again."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from urbanloc.options import ONE_OR_MORE, Day, Location, Numbers, Options

MAX_DISPLACED_M = 50.0
MAX_LEVER_ARM_M = 20.0


class DetectionOptions(Options):
    photos: Location = None
    """The folder that the photos were ingested from, where several have photos of these names."""


class CrsOptions(Options):
    crs: str | None = None
    """The files' CRS, if they state none or a wrong one. A horizontal CRS leaves their heights as stated."""


class HeightOptions(CrsOptions):
    heights: str | None = None
    """What the files' heights are measured from: ellipsoid, or a vertical CRS."""
    height_unit: Literal["m", "cm", "mm", "ft", "us-ft"] | None = None
    """The unit of their heights."""
    height_offset: pydantic.FiniteFloat | None = None
    """Metres to add to heights, in place of a conversion between references."""
    geoid: Location = None
    """A grid of geoid heights, to convert to or from ellipsoidal heights."""


class GeotagOptions(Options, coerce_numbers_to_str=True):
    track: Location = None
    """A GPX, NMEA, DJI SRT or CSV track, or a folder of them, for videos and for photos without a position."""
    clock_offset: str | None = None
    """How far the camera's clock is ahead of UTC, as +02:00, -04:59:30 or seconds. By default, it is found."""

    @pydantic.field_validator("clock_offset")
    @classmethod
    def _is_duration(cls, text: str) -> str:
        if not re.fullmatch(r"[+-]?(\d{1,9}|\d{1,6}(:[0-5]\d){1,2})(\.\d+)?", text) or re.fullmatch(
            r"[+-]0\d{3}", text
        ):
            raise ValueError("give hours and minutes, such as +02:00 or -04:59:30, or a number of seconds")
        return text

    @property
    def clock_offset_s(self) -> float | None:
        if (text := self.clock_offset) is None or ":" not in text:
            return None if text is None else float(text)
        seconds = sum(abs(float(part)) * unit for part, unit in zip(text.split(":"), (3600, 60, 1), strict=False))
        return -seconds if text.startswith("-") else seconds


class CaptureOptions(GeotagOptions):
    spacing: float | None = Field(None, ge=0.05, le=1000)
    """Metres between the frames that are taken from a video. By default 1 to 3, by its speed."""
    lever_arm: Numbers = Field(None, min_length=3, max_length=3)
    """Where the GPS antenna is, in metres from the camera: along its view, to its right, and up."""

    @pydantic.field_validator("lever_arm")
    @classmethod
    def _is_on_vehicle(cls, arm: tuple[float, ...]) -> tuple[float, ...]:
        if not all(abs(metres) <= MAX_LEVER_ARM_M for metres in arm):
            raise ValueError(f"give it in metres, of at most {MAX_LEVER_ARM_M:g}")
        return arm


class StorageOptions(Options):
    in_place: bool = False
    """Leave photos on S3 where they are, with no copy in the store. Keep them there: no backup holds them."""


class PhotoOptions(CaptureOptions, HeightOptions, StorageOptions):
    only: list[str] | None = None
    """File names, where the user named files and not their folder."""
    files: dict[str, CaptureOptions] = Field({})
    """The options that came with such files. They hold for those files alone."""

    def of_file(self, name: str) -> CaptureOptions:
        return self.files.get(name) or CaptureOptions(**self.values_of(CaptureOptions))


def named_tracks(options: dict[str, Any]) -> list[str]:
    """The locations that a source reads besides its own, given its options as they are stored."""
    return sorted({each["track"] for each in (options, *options.get("files", {}).values()) if each.get("track")})


class RasterOptions(CrsOptions):
    captured_on: Day = None
    """The source's date or year. Later dates lie on top, and sources without a date above them all."""


class OrthoOptions(RasterOptions):
    bands: str | None = None
    """A letter for each band, such as rgbi, rgba or bgr. Any letter but r, g, b and a leaves its band out."""
    nodata: float | None = None
    """The value of missing pixels, if the files do not declare it."""
    keep_borders: bool = False
    """Keep pure black or white borders."""
    stretch: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None
    """The values to show as black and white, in files of more than 8 bits."""

    @pydantic.field_validator("bands")
    @classmethod
    def _has_primaries(cls, bands: str) -> str:
        if not (bands.isalpha() and all(bands.lower().count(letter) == 1 for letter in "rgb")):
            raise ValueError("give a letter for each band, with r, g and b once each, such as rgbi, rgba or bgr")
        return bands.lower()

    @pydantic.field_validator("stretch")
    @classmethod
    def _rises(cls, stretch: tuple[float, float]) -> tuple[float, float]:
        if stretch[0] >= stretch[1]:
            raise ValueError("give the value for black, and then a greater one for white")
        return stretch


class DsmOptions(RasterOptions, HeightOptions):
    terrain: bool = False
    """The files hold the bare ground, not the surface."""
    nodata: float | None = None
    """The value of missing pixels, if the files do not declare it."""


class LidarOptions(RasterOptions, HeightOptions):
    resolution: float | None = Field(None, ge=0.02, le=100)
    """A cell's size in metres. By default, it follows the density of the points."""
    drop_classes: tuple[pydantic.NonNegativeInt, ...] = ()
    """Classes to leave out, besides noise."""


class BuildingOptions(HeightOptions):
    axes: Literal["xy", "yx"] | None = None
    """Whether easting or longitude comes first, or second."""
    layer: str | None = None
    """The layer of footprints to read, if a file has several."""
    where: str | None = None
    """An SQL condition that picks footprints."""
    id_column: str | None = None
    """The column of the footprints' ids."""
    height_column: str | None = None
    """The column of their heights above the ground."""
    base_column: str | None = None
    """The column of the ground's altitude."""
    default_height: float | None = Field(None, gt=0, lt=1000)
    """In metres, where nothing else gives a footprint's height."""
    roof_percentile: float = Field(70.0, ge=0, le=100)
    """The percentile of the DSM inside a footprint that is its roof. The default is that of the Dutch 3DBAG."""


class PairingOptions(Options):
    within_m: float = Field(2, gt=0, le=MAX_DISPLACED_M)
    """Metres within which an entry matches an object."""
    displaced_m: float = Field(10, gt=0, le=MAX_DISPLACED_M)
    """Metres within which an entry is displaced, and not missing."""


class AssetOptions(PairingOptions, CrsOptions):
    layer: str | None = None
    """The layer or sheet to read, if a file has several."""
    id_column: str | None = None
    """The column that names each entry."""
    class_column: str | None = None
    """The column that says what each entry is."""
    asset_class: str | None = Field(None, pattern=r"[^\W_]")
    """The class of every entry."""
    rename: dict[str, str] = Field({})
    """Translate one of the register's class names into one of urbanloc's."""


class ControlOptions(HeightOptions):
    check: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The names of check points, besides those that begin with CHK or check. A name may have the wildcards * and ?."""


class StreetOptions(CrsOptions):
    layer: str | None = None
    """The layer to read, if a file has several."""
    name_column: str | None = None
    """The column that holds each street's name."""


class MapillaryFilters(Options, coerce_numbers_to_str=True, str_strip_whitespace=True):
    since: Day = None
    """The first day of capture, in UTC."""
    until: Day = None
    """The last day of capture."""
    creators: Annotated[
        tuple[Annotated[str, pydantic.StringConstraints(min_length=1, to_lower=True)], ...], ONE_OR_MORE
    ] = ()
    """User names or ids."""
    organizations: Annotated[tuple[Annotated[str, Field(pattern=r"^\d+$")], ...], ONE_OR_MORE] = ()
    """The ids of organizations."""

    @pydantic.field_validator("until")
    @classmethod
    def _after_since(cls, until: date, info: pydantic.ValidationInfo) -> date:
        if not (since := info.data.get("since") or date.min) <= until < date.max:
            raise ValueError(f"it is before the first day, {since}" if until < since else "it is too late")
        return until

    @property
    def period(self) -> tuple[datetime, datetime]:
        """From the first moment that counts to the first that does not."""
        end = self.until + timedelta(days=1) if self.until else date.max
        return datetime.combine(self.since or date.min, time(), UTC), datetime.combine(end, time(), UTC)


class MapillaryQuery(MapillaryFilters):
    bbox: Numbers = Field(None, min_length=4, max_length=4)
    """West, south, east and north. By default, the region's area."""
    images: bool = True
    """Download the pixels too, or only poses and detections."""
    size: Annotated[Literal["original", "2048", "1024"], pydantic.BeforeValidator(str)] = "2048"
    """The width of the images to download."""


class MapillaryOptions(MapillaryQuery):
    is_list: bool = False
    """Whether the source's location is a GeoJSON file that lists the images."""

    @property
    def pixel_fields(self) -> list[str]:
        """The size asked for, then those to make do with."""
        index = (sizes := ("original", "2048", "1024", "256")).index(self.size)
        return [f"thumb_{size}_url" for size in (*sizes[index:-1], *reversed(sizes[:index]), sizes[-1])]
