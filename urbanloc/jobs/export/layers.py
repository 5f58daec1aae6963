"""Writing a region's layers to files."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

import pyproj

from urbanloc.errors import InputError
from urbanloc.geo import heights
from urbanloc.geo.frame import parse_crs
from urbanloc.jobs.export import mosaics
from urbanloc.jobs.export.drafts import folder_beside, put_in_place
from urbanloc.jobs.session import Session
from urbanloc.storage.regions import RegionRecord

WGS84 = pyproj.CRS.from_epsg(4326)
_OF_SFM = ("colmap", "points")
_SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")
"""A GIS may have left these beside an older file, and would use them for the new one."""


def export(
    session: Session,
    region: RegionRecord,
    layer: str,
    path: Path,
    crs: str | None,
    bbox: Sequence[float] | None,
    resolution: float | None,
    where: str | None,
) -> int:
    target_crs = horizontal(region, crs)
    if layer not in mosaics.LAYERS and (bbox is not None or resolution is not None):
        raise InputError(f"--bbox and --resolution are for the raster layers: {', '.join(mosaics.LAYERS)}.")
    if where is not None and (layer in (*mosaics.LAYERS, *_OF_SFM) or _is_query(layer)):
        raise InputError(f"--where picks rows of a view, and {layer} is not one.")
    with folder_beside(path) as scratch:
        draft = scratch / path.name
        if layer in _OF_SFM:
            from urbanloc.jobs.export.sfm import export_sfm

            count = export_sfm(session.stores, region, layer, draft, target_crs)
        elif layer in mosaics.LAYERS:
            from urbanloc.jobs.export.cog import export_cog

            mosaic = mosaics.open_mosaic(session.stores, region, layer, bbox, resolution, target_crs)
            count = export_cog(session, mosaic, draft)
        elif path.suffix.lower() == ".gpkg":
            from urbanloc.jobs.export.geopackage import updating

            with updating(path, draft):
                return _export_view(session, region, layer, draft, target_crs or WGS84, where)
        else:
            count = _export_view(session, region, layer, draft, target_crs or WGS84, where)
        if path.suffix.lower() == ".shp":
            _put_shapefile_in_place(scratch, path)
            return count
        put_in_place(draft, path)
    return count


def horizontal(region: RegionRecord, name: str | None) -> pyproj.CRS | None:
    """Heights leave as they are stored, so a CRS that promises other heights is refused."""
    if name is None:
        return None
    crs = parse_crs(name)
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"{crs.name} is neither a projected nor a geographic CRS.")
    ours = region.height_reference and heights.parse_heights(region.height_reference)[0]
    if heights.stated_heights(crs) not in ((None, None), (ours, 1)):
        held = heights.describe(ours) if ours else "a reference that is not stated"
        raise InputError(f"Heights are written as metres in {held}, which {crs.name} is not. Give a horizontal CRS.")
    return crs.to_2d()


def _is_query(layer: str) -> bool:
    return len(layer.split()) > 1


def _put_shapefile_in_place(scratch: Path, path: Path) -> None:
    for suffix in _SHAPEFILE_INDEXES:
        path.with_suffix(suffix).unlink(missing_ok=True)
    for part in scratch.glob(f"{glob.escape(path.stem)}.*"):
        put_in_place(part, path.with_name(part.name))


def _export_view(
    session: Session, region: RegionRecord, layer: str, path: Path, crs: pyproj.CRS, where: str | None
) -> int:
    from urbanloc.jobs.export import geojson, tables
    from urbanloc.jobs.export.queries import Query
    from urbanloc.jobs.export.views import View

    db, name = session.stores.db, re.sub(r"\W", "_", path.stem)[:25]  # A sheet's name is short and plain.
    opened = Query.of(db, region, layer, name) if _is_query(layer) else View.open(db, region, layer, where)
    with opened.frozen() as view:
        match path.suffix.lower():
            case ".csv":
                tables.export_csv(view, path, crs)
            case ".gpkg":
                tables.export_geopackage(view, path, crs)
            case ".shp":
                tables.export_shapefile(view, path, crs)
            case ".xlsx":
                tables.export_workbook(view, path, crs)
            case ".parquet":
                tables.export_parquet(session, view, path, crs)
            case ".geojson" if crs.equals(WGS84, ignore_axis_order=True):
                geojson.export_geojson(view, path, region.height_reference)
            case ".geojson":
                raise InputError(f"GeoJSON is always in WGS 84. For {crs.name}, write .gpkg or .parquet.")
            case _:
                raise InputError(f"Cannot write {path.name}. Use .csv, .xlsx, .geojson, .gpkg, .shp or .parquet.")
        with view.connected() as db:
            return int(db.value(view.statement("count"), region=region.name))
