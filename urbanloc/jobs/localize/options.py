"""The options of a localization. They reach the methods whole, from the command line, Python, a job or HTTP."""

from pathlib import Path
from typing import Literal

import pydantic

from urbanloc.errors import InputError
from urbanloc.options import Numbers, Options

METHODS = ("street", "ortho", "lod")
"""In the order that `auto` tries them."""

Format = Literal["csv", "geojson", "odm", "pix4d", "pix4dmatic"]


class LocalizeOptions(Options):
    method: str = pydantic.Field("auto", json_schema_extra={"enum": ["auto", *METHODS]})
    """street, ortho, lod, or auto for those that the region has."""
    masks: bool = False
    """The images are masks of buildings."""
    ignore_gps: bool = False
    """Do not use the photos' own positions."""
    near: Numbers = None
    """About where the photos were taken: a longitude, a latitude and perhaps an altitude."""
    within: float = 200.0
    """How far from that place they may be, in metres."""

    @pydantic.model_validator(mode="after")
    def _are_possible(self) -> "LocalizeOptions":
        if self.method not in ("auto", *METHODS):
            raise InputError(f"There is no method {self.method!r}. Use one of: auto, {', '.join(METHODS)}.")
        near = self.near
        if near is not None and not (len(near) in (2, 3) and abs(near[0]) <= 180 and abs(near[1]) <= 90):
            raise InputError("Give the place to search near as LON,LAT or LON,LAT,ALT, in degrees and metres.")
        if not 0 < self.within <= 100_000:
            raise InputError("The distance to search within must be above 0, and at most 100,000 m.")
        return self


class ResultOptions(Options):
    output: Path | None = None
    """A file for the results: .csv, .geojson, or ODM's geo.txt."""
    format: Format | None = None
    """The file's format. By default, by its extension."""
    crs: str | None = None
    """The file's CRS. By default, longitude and latitude."""
