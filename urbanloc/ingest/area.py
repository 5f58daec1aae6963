"""A new region's area and CRS, as the user gives them."""

import os
from collections.abc import Sequence

import pyproj
import shapely

from urbanloc.errors import InputError
from urbanloc.geo import antimeridian
from urbanloc.geo.frame import Frame, crs_name, parse_crs, utm_crs
from urbanloc.geo.heights import parse_heights, stated_heights
from urbanloc.ingest.files import GEODATABASE, VECTOR_SUFFIXES, list_files
from urbanloc.ingest.listing import list_location
from urbanloc.ingest.stored import resolved


def read_area(bbox: Sequence[float] | None, path: str | os.PathLike[str] | None) -> shapely.Geometry | None:
    """The area in longitude and latitude, cut at the antimeridian."""
    if bbox is not None and path is not None:
        raise InputError("Give a bounding box or an area file, not both.")
    if bbox is not None:
        return _read_box(bbox)
    return None if path is None else _read_polygons(path)


def _read_box(bbox: Sequence[float]) -> shapely.Geometry:
    if len(bbox) == 4:
        west, south, east, north = bbox
        east += 360 * (west - east > 180)  # Only a box across the antimeridian has its west so far beyond its east.
        is_on_earth = min(abs(west), abs(east)) <= 180 and (max(abs(west), abs(east)) <= 180 or east - west < 180)
        if is_on_earth and west < east and -90 <= south < north <= 90:
            return antimeridian.cut(shapely.box(west, south, east, north))
    raise InputError("A bounding box is west, south, east, north in degrees, such as 11.5,48.1,11.6,48.2.")


def _read_polygons(path: str | os.PathLike[str]) -> shapely.Geometry:
    from urbanloc.ingest.formats.vectors import read_frame

    faults: list[str] = []
    listing, suffixes = list_location(resolved(path)), {*VECTOR_SUFFIXES, GEODATABASE}
    files = list_files(listing, suffixes, lambda file, cause: faults.append(f"{file}: {cause}"))
    if len(files) != 1:
        raise InputError(faults[0] if faults else f"{path} holds {len(files)} vector files, and an area needs one.")
    shapes = read_frame(files[0], None, "Save the one with the area by itself.")
    if shapes.crs is None:
        raise InputError(f"{path} has no CRS. Save it with one, or give a bounding box.")
    if not (shapes.crs.is_geographic or shapes.crs.is_projected):
        raise InputError(f"{path} is in {shapes.crs.name}, which is not tied to the Earth. Save it in a real CRS.")
    parts = shapes.to_crs(4326).force_2d().explode().dropna().map(antimeridian.unwrap).make_valid().explode().explode()
    area = parts[parts.geom_type == "Polygon"].union_all()
    if area.is_empty or not shapely.box(-360, -90, 360, 90).covers(area):
        raise InputError(f"{path} holds no polygons, or their coordinates do not fit its CRS.")
    return shapely.union_all(shapely.get_parts(antimeridian.cut(area)))


def choose_frame(crs: str | None, heights: str | None, area: shapely.Geometry | None) -> tuple[str | None, str | None]:
    """The region's horizontal CRS and its height reference, where they can be known yet."""
    vertical = None if heights is None else parse_heights(heights)[0]
    area = area and antimeridian.join(area)
    if crs is not None:
        parsed = parse_crs(crs)
        horizontal = crs_name(parsed.sub_crs_list[0] if parsed.is_compound else parsed)
        vertical = vertical or stated_heights(parsed)[0]
    elif area is not None:
        horizontal = utm_crs(area.centroid.x, area.centroid.y)
    else:
        return None, vertical
    frame = Frame(horizontal)
    if "Pseudo" in frame.crs.name:
        raise InputError(f"{frame.crs.name} stretches distances. Use a UTM zone or a national grid.")
    if _is_mirrored(frame.crs):
        advice = "EPSG:5514, which is the same grid" if "Krovak" in frame.crs.name else "a UTM zone"
        raise InputError(f"The axes of {frame.crs.name} would mirror the map. Use {advice}. Files may keep their CRS.")
    if area is not None and not _is_true_over(frame, area):
        raise InputError(f"{frame.crs.name} is not true to scale over that area. Use a local CRS, or a smaller area.")
    return horizontal, vertical


def _is_true_over(frame: Frame, area: shapely.Geometry) -> bool:
    outline = shapely.segmentize(area.envelope, 1)  # The corners of a box around the Earth are next to each other.
    return bool(frame.is_true_to_scale(*shapely.get_coordinates(outline).T).all())


def _is_mirrored(crs: pyproj.CRS) -> bool:
    """Whether the second axis is a right turn from the first. PROJ puts only a northing and an easting in order."""
    directions = tuple(axis.direction for axis in crs.axis_info)
    return directions in {("south", "west"), ("west", "north"), ("east", "south")}
