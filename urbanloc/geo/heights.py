"""Height references, and the PROJ pipelines between them. A reference is `ellipsoid`, or a vertical CRS in metres."""

import warnings
from functools import cache
from typing import Any

import pyproj
from pyproj.aoi import AreaOfInterest
from pyproj.crs import CompoundCRS
from pyproj.database import query_crs_info
from pyproj.datadir import get_user_data_dir  # type: ignore[attr-defined]
from pyproj.enums import PJType
from pyproj.transformer import TransformerGroup

from urbanloc.errors import InputError
from urbanloc.geo.frame import parse_crs

ELLIPSOID = "ellipsoid"
LOWEST_M, HIGHEST_M = -500, 9000
"""No land lies beyond these, so a value that does marks a gap."""


class NoConversion(InputError):
    def __init__(self, source: str, target: str, cause: str) -> None:
        super().__init__(source, target, cause)
        self.source, self.target, self.cause = source, target, cause

    def __str__(self) -> str:
        return (
            f"its heights are {describe(self.source)}, the region's are {describe(self.target)}, and {self.cause} "
            "You can also use --geoid FILE for a grid of your own, or --height-offset METRES to add a constant."
        )


def parse_heights(text: str) -> tuple[str | None, float | None]:
    """The reference that a user names, and the metres in its unit if it has one."""
    if text.strip().lower() in (ELLIPSOID, "ellipsoidal"):
        return ELLIPSOID, None
    crs = parse_crs(text)
    if not crs.is_vertical and len(crs.axis_info) < 3:
        raise InputError(f"{crs.name} has no heights. Give `ellipsoid`, or a vertical CRS such as EPSG:5773.")
    return stated_heights(crs)


def stated_heights(crs: pyproj.CRS) -> tuple[str | None, float | None]:
    """The reference that a CRS states, and the metres in its unit of height. Either may be unknown."""
    if crs.is_compound:
        crs = crs.sub_crs_list[-1]
    if crs.is_bound and crs.source_crs:
        return stated_heights(crs.source_crs)
    axis = crs.axis_info[-1]
    if axis.direction not in ("up", "down"):
        return None, None
    unit = axis.unit_conversion_factor * (1 if axis.direction == "up" else -1)
    return _in_metres(crs) if crs.is_vertical else ELLIPSOID, unit


@cache
def _in_metres(vertical: pyproj.CRS) -> str | None:
    """One name for a datum, whatever its unit or spelling."""
    datum = _datum_name(vertical)
    if datum.startswith(("unknown", "unnamed", "undefined")):
        return None
    if code := vertical.to_epsg():
        if _is_metric(listed := pyproj.CRS.from_epsg(code)) and not listed.is_deprecated:
            return f"EPSG:{code}"  # EPSG lists one such CRS for each datum.
        datum = _datum_name(listed)
    return _metric_references().get(datum) or vertical.to_wkt()


def _is_metric(vertical: pyproj.CRS) -> bool:
    return vertical.axis_info[0].direction == "up" and vertical.axis_info[0].unit_conversion_factor == 1


def _datum_name(vertical: pyproj.CRS) -> str:
    return "".join(filter(str.isalnum, (vertical.datum or vertical).name.lower()))


@cache
def _metric_references() -> dict[str, str]:
    references: dict[str, str] = {}
    for entry in query_crs_info("EPSG", PJType.VERTICAL_CRS):
        if _is_metric(crs := pyproj.CRS.from_epsg(entry.code)):
            references.setdefault(_datum_name(crs), f"EPSG:{entry.code}")
    return references


def describe(reference: str) -> str:
    return "ellipsoidal height" if reference == ELLIPSOID else str(pyproj.CRS(reference).name)


def conversion(source: str, target: str, geographic: pyproj.CRS, lon: float, lat: float) -> str:
    """A pipeline on (longitude, latitude, metres) that is exact near this place. Never PROJ's silent no-op."""
    start, end = (
        geographic.to_3d() if reference == ELLIPSOID else CompoundCRS(describe(reference), [geographic, reference])
        for reference in (source, target)
    )
    here: Any = AreaOfInterest(lon, lat, lon, lat)
    with warnings.catch_warnings(action="ignore"):  # That a grid is missing is told below, if it matters.
        group = TransformerGroup(start, end, always_xy=True, allow_ballpark=False, area_of_interest=here)
    for transformer in group.transformers:
        if abs(transformer.transform(lon, lat, 0)[2]) < 1000:
            return transformer.definition
    missing = (" and ".join(g.short_name for g in op.grids if not g.available) for op in group.unavailable_operations)
    if grids := next(filter(None, missing), None):
        cause = (
            f"converting them needs the grid {grids}. Download it from https://cdn.proj.org into "
            f"{get_user_data_dir()}, or set PROJ_NETWORK=ON."
        )
    else:
        cause = "no conversion between them is known for this place."
    raise NoConversion(source, target, cause)


def geoid_sign(source: str | None, target: str | None) -> int:
    """Whether the geoid heights in a user's own grid are added or subtracted."""
    if (source == ELLIPSOID) == (target == ELLIPSOID):
        raise InputError(
            "--geoid converts between ellipsoidal heights and heights above sea level, but the file's and the "
            "region's are of one kind. If the file's are ellipsoidal, add --heights ellipsoid."
        )
    return -1 if source == ELLIPSOID else 1
