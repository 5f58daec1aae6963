"""Puts the altitudes of photos' tags into a region's height reference, or leaves them unknown."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyproj

from urbanloc.geo import heights
from urbanloc.ingest.images import parts
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.arrays import Array

if TYPE_CHECKING:
    from urbanloc.ingest.tags import PhotoTags

SEA_LEVEL = "sea_level"
GEOIDS = "EPSG:5773", "EPSG:3855"
"""Receivers reckon sea level from EGM96. It differs from EGM2008 and from national datums by less than their error."""


def convert_stored(db: Database, region: RegionRecord, warn: Callable[[str], None]) -> None:
    """Sets the `alt` of all the region's photos whose tags state a reference. Call it when either may have changed."""
    target = _target(region)
    if target is None and (commonest := db.value("tags.commonest_reference", region=region.id)):
        target = GEOIDS[0] if commonest == SEA_LEVEL else heights.ELLIPSOID
    foreign = target and _foreign(target)
    db.execute("tags.restore_altitudes", region=region.id, foreign=foreign)
    rows = np.fromiter(map(tuple, db.stream("tags.altitudes", region=region.id, foreign=foreign)), "i8, f8, f8, f8")
    if not (target and len(rows)):
        return
    ids, lon, lat, alt = (rows[field] for field in rows.dtype.names or ())
    alt, fault = _converted(target, lon, lat, alt)
    for part in parts(len(ids)):
        db.execute("tags.set_altitudes", ids=ids[part].tolist(), alts=alt[part].tolist())
    if fault:
        above = "sea level" if foreign == SEA_LEVEL else "the ellipsoid"
        warn(
            f"The altitudes of {len(ids)} photos count as unknown. They are above {above}, the region's other heights "
            f"are not, and {fault} Then ingest the photos again, or give their alt in cameras.csv."
        )


def in_region(tags: "PhotoTags", region: RegionRecord) -> "PhotoTags":
    """Converts the altitude of a photo that is not stored."""
    target = _target(region)
    if not target or tags.alt_reference != _foreign(target) or "alt" in tags.overridden:
        return tags
    (alt,), _ = _converted(target, *np.array([[tags.lon], [tags.lat], [tags.alt]], float))
    return tags.model_copy(update={"alt": None if np.isnan(alt) else float(alt)})


def _target(region: RegionRecord) -> str | None:
    return heights.parse_heights(region.height_reference)[0] if region.height_reference else None


def _foreign(target: str) -> str:
    return SEA_LEVEL if target == heights.ELLIPSOID else heights.ELLIPSOID


def _converted(target: str, lon: Array, lat: Array, alt: Array) -> tuple[Array, str | None]:
    """Returns NaN where there is no conversion, and the cause if there is none at all."""
    middle = np.argsort(lon)[len(lon) // 2]
    found = _transformer(target, round(float(lon[middle]), 2), round(float(lat[middle]), 2))
    if isinstance(found, str):
        return np.full(len(alt), np.nan), found
    converted = found.transform(lon, lat, alt)[2]
    return np.where(np.isfinite(converted), np.round(converted, 3), np.nan), None


@lru_cache(64)
def _transformer(target: str, lon: float, lat: float) -> pyproj.Transformer | str:
    """Returns the cause if there is none. It is cached, since PROJ's search takes longer than reading a photo."""
    ends = [(geoid, target) for geoid in GEOIDS] if target == heights.ELLIPSOID else [(heights.ELLIPSOID, target)]
    causes = []
    for source, end in ends:
        try:
            return pyproj.Transformer.from_pipeline(heights.conversion(source, end, pyproj.CRS(4326), lon, lat))
        except heights.NoConversion as error:
            causes.append(error.cause)
    return causes[0]
