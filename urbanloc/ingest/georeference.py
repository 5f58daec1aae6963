"""Places a file in a region: from the CRS that it states, and what the user says, to a `Placement`.

Heights are converted or refused, and every assumption about them is reported. Errors do not name the file.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyproj

from urbanloc.errors import InputError
from urbanloc.geo import heights
from urbanloc.geo.antimeridian import period_of
from urbanloc.geo.frame import Frame, crs_name, parse_crs
from urbanloc.geo.placement import Placement, operation_at, transformer
from urbanloc.ingest.altitudes import convert_stored
from urbanloc.ingest.options import CrsOptions, HeightOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import Stored, UnreadableError
from urbanloc.storage import regions

METRES_IN = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937}
WGS84 = pyproj.CRS.from_epsg(4326)

_period = lru_cache(64)(period_of)


def place(
    run: Ingestion, stated: pyproj.CRS | None, x: float, y: float, options: CrsOptions, unit: float | None = None
) -> Placement:
    """`x, y` is a place amid the file's data, easting or longitude first. Settles a new region's CRS and heights.

    Heights are handled only for `HeightOptions`. `unit` is the metres in a unit of height, where the file states
    that apart from its CRS.
    """
    crs = parse_crs(options.crs) if options.crs else stated
    if crs is None or not (crs.is_projected or crs.is_geographic):
        raise InputError("it has no CRS that places it on Earth. Name one with --crs, such as --crs EPSG:25832.")
    horizontal = crs.sub_crs_list[0] if crs.is_compound else crs.to_2d()
    lon, lat = _locate(run, horizontal, x, y, is_given=bool(options.crs))
    run.settle(lon, lat, _as_frame(horizontal, lon, lat))
    frame = run.region.frame
    if run.region.area_wkb is None and not frame.is_true_to_scale(lon, lat):
        raise InputError(
            f"it lies at {lon:.3f}, {lat:.3f}, too far from the region's {frame.crs.name}. Check its CRS, or ingest "
            "it into another region."
        )
    operation = operation_at(horizontal, frame.crs, x, y)
    if "Ballpark" in operation.description and not _is_modern(horizontal):
        run.warn_once(f"no shift is known for the datum of {horizontal.name}; it may be far off.")
    placement = Placement(_name(horizontal), operation.definition, period=_period(horizontal), middle_x=float(x))
    if not isinstance(options, HeightOptions):
        return placement
    said = [heights.parse_heights(options.heights)] if options.heights else []
    said += [heights.stated_heights(crs)] if options.crs else []
    said += [(None, unit), heights.stated_heights(stated)] if stated else [(None, unit)]
    reference = next((reference for reference, _ in said if reference), None)
    unit = METRES_IN[options.height_unit] if options.height_unit else next((unit for _, unit in said if unit), None)
    if unit is None:
        unit = horizontal.axis_info[0].unit_conversion_factor if horizontal.is_projected else 1.0
        if unit != 1:
            name = horizontal.axis_info[0].unit_name
            run.warn_once(f"heights are taken to be in the CRS's {name}. If not, use --height-unit.")
    return _with_heights(run, replace(placement, unit=unit), reference, horizontal, (x, y), options)


def _locate(run: Ingestion, crs: pyproj.CRS, x: float, y: float, is_given: bool) -> tuple[float, float]:
    """Longitude and latitude, if the CRS is meant for that part of the world."""
    lon, lat = transformer(crs, WGS84).transform(x, y)
    misfit = f"its coordinates, around {x:.10g}, {y:.10g}, do not fit the CRS {crs.name}"
    advice = "Their unit or order may be another. Name the right CRS with --crs."
    if not (abs(lon) <= 360 and abs(lat) <= 90):
        raise InputError(f"{misfit}. {advice}")
    lon = (lon + 180) % 360 - 180
    if area := (pyproj.CRS.from_epsg(code) if (code := _code(crs)) else crs).area_of_use:
        # Countries stretch one UTM zone over all their territory.
        reach = 16 if "UTM" in crs.name else 2
        beyond_west = (lon - area.west + reach) % 360
        width = area.east - area.west + 360 * (area.east < area.west)
        if beyond_west > width + 2 * reach or not area.south - 2 <= lat <= area.north + 2:
            if not is_given:
                raise InputError(f"{misfit}: they would lie at {lon:.2f}, {lat:.2f}, outside its area. {advice}")
            run.warn_once(f"its coordinates do not fit the area that {crs.name} is for. Check --crs.")
    return lon, lat


@lru_cache(64)
def _code(crs: pyproj.CRS) -> int | None:
    return (crs.source_crs if crs.is_bound and crs.source_crs else crs).to_epsg()


@lru_cache(64)
def _name(crs: pyproj.CRS) -> str:
    return crs_name(crs)


def _as_frame(crs: pyproj.CRS, lon: float, lat: float) -> str | None:
    """The file's own CRS, if it can be a region's: its rasters then need no resampling."""
    if not (code := _code(crs)) or not crs.is_projected or crs.axis_info[0].unit_conversion_factor != 1:
        return None
    return f"EPSG:{code}" if _suits(code, round(lon, 2), round(lat, 2)) else None


@lru_cache(64)
def _suits(code: int, lon: float, lat: float) -> bool:
    frame = Frame(f"EPSG:{code}")
    return "Pseudo" not in frame.crs.name and bool(frame.is_true_to_scale(lon, lat))


def _is_modern(crs: pyproj.CRS) -> bool:
    """Datums on GRS 80 are within a metre or two of WGS 84; older ones are hundreds of metres off."""
    return crs.ellipsoid is not None and crs.ellipsoid.semi_major_metre == 6378137


def _with_heights(
    run: Ingestion,
    placement: Placement,
    source: str | None,
    horizontal: pyproj.CRS,
    spot: tuple[float, float],
    options: HeightOptions,
) -> Placement:
    target = heights.parse_heights(run.region.height_reference)[0] if run.region.height_reference else None
    if options.geoid and options.height_offset is not None:
        raise InputError("give --geoid or --height-offset, not both.")
    if options.height_offset is not None:
        return replace(placement, offset=options.height_offset, note=f"{options.height_offset:+g} m, as given")
    if not options.geoid:
        if source is None:
            taken = f"the region's {heights.describe(target)}" if target else "the same for all of the region's data"
            run.warn_once(f"it states no height reference. That is taken to be {taken}; see --heights.")
            return replace(placement, note="reference not stated; unchanged")
        if target is None:
            _adopt(run, source)
        if target in (None, source):
            return replace(placement, note=f"{heights.describe(source)}; unchanged")
    # An old datum's own ellipsoid lies close to the geoid, and is not the one that receivers measure from.
    geographic = (_is_modern(horizontal) and horizontal.geodetic_crs) or WGS84
    to_degrees = operation_at(horizontal, geographic, *spot)
    if options.geoid:
        try:
            grid = str(Stored.at(options.geoid).cached())
        except (UnreadableError, OSError) as error:
            raise UnreadableError(f"the geoid {options.geoid} cannot be fetched: {error}.") from None
        placement = replace(placement, vertical=(to_degrees.definition,), note=f"converted with {options.geoid}")
        placement = replace(placement, geoid=grid, geoid_sign=heights.geoid_sign(source, target))
    else:
        assert source and target
        step = heights.conversion(source, target, geographic, *to_degrees.transform(*spot))
        note = f"converted from {heights.describe(source)} by {step}"
        placement = replace(placement, vertical=(to_degrees.definition, step), note=note)
    try:
        if np.isfinite(placement.heights(*spot, 0)):
            return placement
    except pyproj.exceptions.ProjError:
        raise InputError(f"the geoid {options.geoid} cannot be read. PROJ reads .gtx files and GeoTIFFs.") from None
    raise InputError(f"the geoid {options.geoid} does not cover it.")


def _adopt(run: Ingestion, reference: str) -> None:
    db = run.stores.db
    if earlier := db.value("rasters.other_source_of_heights", region=run.region.id, source=run.source_id):
        run.report.warn(
            f"The region's heights are now {heights.describe(reference)}, as in {run.location}. Those of {earlier} "
            "stated no reference, and are taken to be the same."
        )
    db.execute("regions.set_height_reference", region=run.region.id, height_reference=reference)
    run.region = regions.get(db, run.region.name)
    convert_stored(db, run.region, run.report.warn)
