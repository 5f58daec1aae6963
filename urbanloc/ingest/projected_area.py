from functools import lru_cache

import shapely

from urbanloc.geo import antimeridian
from urbanloc.geo.frame import frame_of
from urbanloc.storage.regions import RegionRecord


def area_of(region: RegionRecord) -> shapely.Geometry | None:
    """The region's area in its own CRS."""
    return _projected(region.area_wkb, region.crs) if region.area_wkb and region.crs else None


@lru_cache(4)
def _projected(area_wkb: bytes, crs: str) -> shapely.Geometry:
    outline = shapely.segmentize(antimeridian.join(shapely.from_wkb(area_wkb)), 0.002)
    area = shapely.transform(outline, frame_of(crs).from_lonlat, interleaved=False)
    shapely.prepare(area)
    return area
