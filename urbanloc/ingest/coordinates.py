"""Brings the positions in `cameras.csv` and in trajectories from any CRS to longitude and latitude."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.formats.table import Table
from urbanloc.ingest.options import CrsOptions, HeightOptions
from urbanloc.vision.arrays import Array

if TYPE_CHECKING:
    from urbanloc.ingest.run import Ingestion

LON_LAT, X_Y = ("lon", "lat"), ("x", "y")

ToLonLat = Callable[[tuple[str, str], Array, Array, Array], tuple[Array, Array, Array]]
"""Takes the names of a table's two columns, their values and the altitudes, which are NaN where unknown."""


def needs_crs(axes: tuple[str, str], x: Array, y: Array, alt: Array) -> tuple[Array, Array, Array]:
    """The conversion where no CRS is named."""
    if axes == X_Y:
        raise InputError("its columns x and y need a CRS. Name one with --crs, such as --crs EPSG:25832")
    return x, y, alt


@dataclass(frozen=True)
class FromCrs:
    """The conversion that a user's options ask for. Like any geodata, it may settle a new region's CRS and heights."""

    run: "Ingestion"
    options: HeightOptions

    def __call__(self, axes: tuple[str, str], x: Array, y: Array, alt: Array) -> tuple[Array, Array, Array]:
        from urbanloc.geo.frame import parse_crs
        from urbanloc.ingest.georeference import place

        options = self.options
        if axes == X_Y and not options.crs:
            return needs_crs(axes, x, y, alt)
        if axes == LON_LAT and not (options.crs and parse_crs(options.crs).is_geographic):
            if not options.model_dump(exclude={"crs"}, exclude_none=True):
                return x, y, alt
            options = options.model_copy(update={"crs": "EPSG:4326"})
        middle, has_alt = np.argsort(x)[len(x) // 2], np.isfinite(alt)
        placement = place(
            self.run, None, x[middle], y[middle], options if has_alt.any() else CrsOptions(crs=options.crs)
        )
        heights = np.where(has_alt, placement.heights(x, y, np.nan_to_num(alt)), np.nan)
        lon, lat = self.run.region.frame.to_lonlat(*placement.to_region(x, y))
        if not np.isfinite(lon + lat).all():
            wrong = np.isfinite(lon + lat).argmin()
            raise InputError(f"the position {x[wrong]:.10g}, {y[wrong]:.10g} does not fit the CRS {options.crs}")
        return lon.round(10), lat.round(10), np.where(np.isfinite(heights), heights.round(4), np.nan)


def position_columns(table: Table, to_lonlat: ToLonLat) -> tuple[str, str] | None:
    """If a table has both pairs, a CRS that the user names is meant for the pair that needs one."""
    choices = (X_Y, LON_LAT) if names_crs(to_lonlat) else (LON_LAT, X_Y)
    return next((axes for axes in choices if {*axes} <= {*table.columns}), None)


def altitude_column(table: Table) -> str:
    return "z" if "alt" not in table.columns and {*X_Y} <= {*table.columns} else "alt"


def names_crs(to_lonlat: ToLonLat) -> bool:
    return isinstance(to_lonlat, FromCrs) and bool(to_lonlat.options.crs)
