"""From the name that a city model gives its CRS, and the order of its axes, to a place in the region."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyproj

from urbanloc.errors import InputError
from urbanloc.geo.frame import crs_name, parse_crs
from urbanloc.geo.placement import Placement, transformer
from urbanloc.ingest.buildings.model import Building
from urbanloc.ingest.georeference import METRES_IN, WGS84, place
from urbanloc.ingest.options import BuildingOptions, CrsOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.vision.arrays import Array

_ADV = {f"ETRS89_UTM{zone}": 25800 + zone for zone in (31, 32, 33)}
_ADV |= {f"DE_DHDN_3GK{zone}": 31464 + zone for zone in (2, 3, 4, 5)}
_ADV |= {"DE_DHDN_SOLDNER-BERLIN": 3068, "DE_RD-83_3GK4": 3398, "DE_RD-83_3GK5": 3399, "ETRS89_LAT-LON": 4258}
_ADV |= {"DE_DHHN2016_NH": 7837, "DE_DHHN92_NH": 5783, "DE_DHN92_NH": 5783, "DE_DHHN85_NOH": 5784}
_ADV |= {"DE_DHHN12_NOH": 7699, "DE_SNN76_NH": 5785}
_WITH_ZONE_PREFIX = {(25831, 31): 5649, (25832, 32): 4647, (25833, 33): 5650}


@dataclass(frozen=True)
class Georeference:
    placement: Placement
    is_swapped: bool
    unit: float
    """Metres in the unit of a building's stated height."""

    def points(self, corners: Array) -> Array:
        return self.placement.points(corners[:, [1, 0, 2]] if self.is_swapped else corners)


def parse_srs(name: str) -> pyproj.CRS:
    if "crs-compound" in name:  # Its parts are numbered parameters, each with a name of its own.
        numbered = sorted(re.findall(r"[?&;](\d)=([^&]+)", unquote(name)))
        return parse_crs("+".join(crs_name(parse_srs(part)) for _, part in numbered) or name)
    name = re.sub(r"^https?://[^/]+/def/crs/(\w+)/[\d.]+/(\w+)/?$", r"\1:\2", name.strip())
    if not name.casefold().startswith("urn:adv:crs:"):
        return parse_crs(re.sub(r".*/epsg\.xml#|urn:x-ogc:def:crs:EPSG:(?:[\d.]*:)?", "EPSG:", name))
    parts = name.upper().split(":")[-1].split("*")[:2]  # A third names the geoid that the heights came from.
    # A state's realization of a datum adds to its name, as DE_DHDN_3GK3_NW177 does.
    codes = [next((code for known, code in _ADV.items() if part.startswith(known)), None) for part in parts]
    return parse_crs(name if None in codes else "EPSG:" + "+".join(map(str, codes)))


def site(run: Ingestion, sample: Sequence[Building], options: BuildingOptions, is_model: bool) -> Georeference:
    """`sample` has one CRS. GDAL has put the axes of a vector file in order; a city model's may be either way."""
    srs = sample[0].srs
    try:
        stated = parse_srs(srs) if srs else None
    except InputError:
        if not options.crs:
            raise InputError(f"its CRS {srs!r} is not known. Name it with --crs, such as --crs EPSG:25832.") from None
        stated = None
    x, y = np.percentile([building.corner[:2] for building in sample], 50, axis=0, method="lower")
    stated = stated and _with_zone_prefix(stated, max(x, y))
    crs = parse_crs(options.crs) if options.crs else stated
    is_swapped = options.axes == "yx"
    if is_model and options.axes is None and crs is not None and (crs.is_projected or crs.is_geographic):
        is_swapped = _is_swapped(run, crs, x, y, sample)
    x, y = (y, x) if is_swapped else (x, y)
    if is_model or options.base_column or any(building.lod >= 1 for building in sample):
        placement = place(run, stated, x, y, options)
        return Georeference(placement, is_swapped, placement.unit)
    placement = place(run, stated, x, y, CrsOptions(crs=options.crs))
    assert crs is not None
    unit = crs.axis_info[0].unit_conversion_factor if crs.is_projected else 1.0
    if unit != 1 and not options.height_unit and any(building.height for building in sample):
        run.warn_once(f"heights are taken to be in {crs.axis_info[0].unit_name}. If not, use --height-unit.")
    return Georeference(placement, is_swapped, METRES_IN[options.height_unit] if options.height_unit else unit)


def _with_zone_prefix(crs: pyproj.CRS, largest: float) -> pyproj.CRS:
    """An easting such as 32,500,000 begins with its UTM zone, whatever the file says."""
    if not 31e6 < largest < 34e6:
        return crs
    horizontal, *vertical = crs.sub_crs_list or [crs]
    if not (code := _WITH_ZONE_PREFIX.get((horizontal.to_epsg() or 0, int(largest // 1e6)))):
        return crs
    return pyproj.CRS("+".join([f"EPSG:{code}", *(str(part.to_epsg()) for part in vertical)]))


def _is_swapped(run: Ingestion, crs: pyproj.CRS, x: float, y: float, sample: Sequence[Building]) -> bool:
    """Many CRSs put the northing first, and files follow that or not as they please."""
    horizontal = crs.sub_crs_list[0] if crs.is_compound else crs.to_2d()
    lon, lat = map(np.array, transformer(horizontal, WGS84).transform([x, y], [y, x]))
    fits = (abs(lon) <= 180) & (abs(lat) <= 90)
    if area := horizontal.area_of_use:
        reach = 16 if "UTM" in horizontal.name else 0.5
        fits &= (area.south - 0.5 <= lat) & (lat <= area.north + 0.5)
        fits &= area.east < area.west or (area.west - reach <= lon) & (lon <= area.east + reach)
    if not fits.all() or horizontal.axis_info[0].direction != "north":
        return bool(fits[1] and not fits[0])
    # Swapping axes mirrors a model, which turns its faces inside out.
    is_swapped = sum(np.sign(_volume(building)) for building in sample[:200]) < 0
    used, other = ("yx", "xy") if is_swapped else ("xy", "yx")
    run.warn_once(
        f"its axes could be in either order. They are read as {used}, which puts it near longitude "
        f"{lon[int(is_swapped)]:.1f}, latitude {lat[int(is_swapped)]:.1f}. If that is wrong, use --axes {other}.",
    )
    return bool(is_swapped)


def _volume(building: Building) -> float:
    """Above 0 if the faces look outward. A footprint counts as a roof."""
    origin = building.corner
    rings = [ring - origin for ring in building.rings() if len(ring) > 2]
    floor = min((ring[:, 2].min() for ring in rings), default=0) - (building.lod < 1)
    areas = (np.cross(ring, np.roll(ring, -1, axis=0))[:, 2].sum() for ring in rings)
    return float(sum(area * (ring[:, 2].mean() - floor) for area, ring in zip(areas, rings, strict=True)))
