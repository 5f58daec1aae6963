"""Footprints, from GeoParquet and from any vector format that GDAL reads."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pyogrio
import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.buildings.model import (
    HEIGHT_NAMES,
    STOREY_NAMES,
    Building,
    NonBuilding,
    Shape,
    named,
    number,
    positive,
)
from urbanloc.ingest.files import Opener, SourceFile
from urbanloc.ingest.formats.vectors import vector_path
from urbanloc.ingest.options import BuildingOptions
from urbanloc.vision.arrays import Array

BATCH = 2000
ID_NAMES = ("osm_id", "osm_way_id", "gml_id", "building_id", "identificatie", "uuid", "id", "@id")
_OSM_TAG = re.compile(r'"([^"]+)"=>"([^"]*)"')
_FEET = re.compile(r"""([\d.]+)\s*(?:'|ft|feet)\s*(?:([\d.]+)\s*")?""")


def read_vectors(file: SourceFile, options: BuildingOptions) -> Iterator[Building | NonBuilding]:
    with vector_path(file, "a city model or as footprints") as (path, how):
        layer, where = _choose_layer(path, options)
        with pyogrio.open_arrow(
            path, layer=layer, where=where, batch_size=BATCH, return_fids=True, use_pyarrow=True, **how
        ) as (meta, batches):
            for batch in batches:
                wkb = meta["geometry_name"] or "wkb_geometry"
                shapes = _parse(batch[wkb])
                if len(curved := np.flatnonzero(shapely.is_missing(shapes) & np.array(batch[wkb].is_valid()))):
                    # GDAL turns arcs into lines only when it is not asked for Arrow.
                    wanted = np.array(batch.column(0))[curved]
                    again = pyogrio.raw.read(path, layer=layer, fids=wanted, columns=[], **how)[2]
                    shapes[curved] = shapely.from_wkb(again, on_invalid="fix")
                is_row_number = meta["fid_column"] == "OGC_FID"
                columns = [i for i, name in enumerate(batch.schema.names) if name != wkb][is_row_number:]
                yield from _buildings(shapes, batch.select(columns), meta["crs"], options)


def read_geoparquet(open_file: Opener, options: BuildingOptions) -> Iterator[Building | NonBuilding]:
    if options.where:
        raise InputError("--where cannot filter GeoParquet.")
    with open_file() as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            geo = json.loads(table.schema_arrow.metadata[b"geo"])
            name = geo["primary_column"]
            crs = geo["columns"][name].get("crs", "OGC:CRS84")
            srs = json.dumps(crs) if isinstance(crs, dict) else crs
            for batch in table.iter_batches(BATCH):
                yield from _buildings(_parse(batch[name]), batch.drop_columns(list(geo["columns"])), srs, options)
        except (pa.ArrowException, OSError, LookupError, TypeError) as error:
            raise InputError(f"it is not GeoParquet with geometry as WKB ({error}).") from None


def _choose_layer(path: str, options: BuildingOptions) -> tuple[str, str | None]:
    layers = dict(pyogrio.list_layers(path).tolist())
    if {"multipolygons", "other_relations"} <= layers.keys() and not options.layer:  # OpenStreetMap's own formats.
        return "multipolygons", options.where or "building is not null and building <> 'no'"
    areas = [name for name, kind in layers.items() if kind and "Point" not in kind and "Line" not in kind]
    if options.layer in layers or (len(areas) == 1 and not options.layer):
        return options.layer or areas[0], options.where
    if not areas:
        raise InputError("it holds no polygons.")
    raise InputError(f"choose one of its layers with --layer: {', '.join(areas)}.")


def _parse(column: pa.Array) -> Array:
    """None in place of what Shapely has no type for."""
    cells = column.to_pylist()
    is_plain = [cell and int.from_bytes(cell[1:5], "little" if cell[0] else "big") % 2**28 % 1000 < 8 for cell in cells]
    plain = [cell if keep else None for cell, keep in zip(cells, is_plain, strict=True)]
    return np.asarray(shapely.from_wkb(np.array(plain, object), on_invalid="fix"))


def _buildings(
    shapes: Array, table: pa.RecordBatch, srs: str | None, options: BuildingOptions
) -> Iterator[Building | NonBuilding]:
    ids = _column(table, options.id_column, ID_NAMES)
    heights = _column(table, options.height_column, HEIGHT_NAMES)
    bases = _column(table, options.base_column, ())
    rows = table.to_pylist() if table.num_columns else [{}] * len(shapes)
    for shape, row in zip(shapes, rows, strict=True):
        row = dict(_OSM_TAG.findall(str(row.get("other_tags")))) | {k: v for k, v in row.items() if v is not None}
        uid = named(row, ids)
        uid = str(int(uid) if isinstance(uid, float) and uid.is_integer() else uid) if uid not in (None, "") else None
        building = Building(uid, row, srs=srs)
        polygons = [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.geom_type == "Polygon"]
        if shape is None or shape.is_empty:
            building.fault = "it has no geometry that can be read"
        elif not polygons:
            yield NonBuilding(shape.geom_type)
            continue
        faces = [
            [_corners(ring) for ring in shapely.get_rings(polygon)] for polygon in polygons if not polygon.is_empty
        ]
        building.shapes, building.lod = [Shape(faces)], 2 if any(map(_is_wall, polygons)) else 0
        building.height, building.base = positive(named(row, heights)), number(named(row, bases))
        building.storeys = positive(named(row, STOREY_NAMES))
        if feet := _FEET.fullmatch(str(named(row, heights)).strip()):
            building.height_m = 0.3048 * (number(feet[1]) or 0) + 0.0254 * (number(feet[2]) or 0)
        yield building


def _column(table: pa.RecordBatch, given: str | None, usual: Sequence[str]) -> Sequence[str]:
    if given is None:
        return usual
    if given.casefold() not in map(str.casefold, table.schema.names):
        raise InputError(f"it has no column {given!r}. Its columns are: {', '.join(table.schema.names) or 'none'}.")
    return [given.casefold()]


def _corners(ring: shapely.LinearRing) -> Array:
    corners: Array = shapely.get_coordinates(ring, include_z=True)
    corners[np.isnan(corners[:, 2]), 2] = 0
    return corners


def _is_wall(polygon: shapely.Polygon) -> bool:
    """Walls tell a whole building, such as a multipatch, from a footprint whose corners have heights."""
    is_upright = polygon.has_z and not polygon.is_empty and polygon.area < 1e-4 * polygon.length**2
    return bool(is_upright and np.ptp(_corners(polygon.exterior)[:, 2]) > 1)
