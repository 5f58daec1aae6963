"""A view as CSV, GeoPackage or GeoParquet, written part by part."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyproj
import shapely

from urbanloc.errors import InputError
from urbanloc.jobs.export import views
from urbanloc.jobs.export.frames import to_plain_frame, with_nones
from urbanloc.jobs.export.parts import in_order
from urbanloc.jobs.export.spreadsheet import write_csv
from urbanloc.jobs.export.views import IdRange, View
from urbanloc.jobs.session import Session


def export_csv(view: View, path: Path, crs: pyproj.CRS) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, part in enumerate(_parts(view, crs)):
            table = _with_coordinates(part) if view.geometry else part
            if number == 0:
                write_csv(file, [list(table.columns)])
            write_csv(file, with_nones(table).itertuples(index=False))


def export_geopackage(view: View, path: Path, crs: pyproj.CRS) -> None:
    import pyogrio
    from pyogrio._err import CPLE_BaseError
    from pyogrio.errors import DataLayerError, DataSourceError

    failures: list[Exception] = []
    rows = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        try:
            for part in _parts(view, crs):
                rows += len(part)
                yield from _to_arrow(part).to_batches()
        except Exception as error:  # GDAL would swallow it.
            failures.append(error)

    kinds = _geometry_types(view)
    shapes = {"geometry_name": view.geometry, "geometry_type": kinds[0] if len(kinds) == 1 else "Unknown"}
    reader = pa.RecordBatchReader.from_batches(_to_arrow(view.empty()).schema, batches())
    try:
        if path.exists():
            pyogrio.list_layers(path)  # pyogrio would replace a file that it cannot read.
        pyogrio.write_arrow(reader, path, layer=view.name, **(shapes | {"crs": crs.to_wkt()} if view.geometry else {}))
        # GDAL writes the last rows and the spatial index as it closes the file, and reports no failure then.
        written = pyogrio.read_info(path, layer=view.name)
    except (DataSourceError, DataLayerError, CPLE_BaseError) as error:
        raise OSError(str(error).rpartition("failed: ")[2].rstrip(".")) from error
    if failures:
        raise failures[0]
    if written["features"] != rows or (view.geometry and not written["capabilities"]["fast_spatial_filter"]):
        raise OSError("GDAL could not finish it. The disk may be full")


def export_parquet(session: Session, view: View, path: Path, crs: pyproj.CRS) -> None:
    import pyarrow.parquet

    schema = _to_arrow(view.empty()).schema
    if view.geometry:
        column = {"encoding": "WKB", "geometry_types": _geometry_types(view), "crs": crs.to_json_dict()}
        geo = {"version": "1.1.0", "primary_column": view.geometry, "columns": {view.geometry: column}}
        schema = schema.with_metadata({**schema.metadata, "geo": json.dumps(geo)})
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for table in in_order(session, partial(_read_arrow, view, crs), view.ranges(), view.name):
            writer.write_table(table)


def _read_arrow(view: View, crs: pyproj.CRS, ids: IdRange) -> pa.Table:
    return _to_arrow(_projected(view.part(ids), crs))


def _parts(view: View, crs: pyproj.CRS) -> Iterator[pd.DataFrame]:
    """At least one part, so that an empty layer still has its columns."""
    with view.answer() as answer:
        while True:
            part = to_plain_frame(answer, islice(answer.rows, views.PART_ROWS))
            yield _projected(part, crs)
            if len(part) < views.PART_ROWS:
                return


def _projected(part: pd.DataFrame, crs: pyproj.CRS) -> pd.DataFrame:
    if not isinstance(part, gpd.GeoDataFrame):
        return part
    projected = part.to_crs(crs)
    if (abs(projected.total_bounds) == float("inf")).any():
        raise InputError(f"{crs.name} cannot hold the region. Choose another CRS.")
    return projected


def _to_arrow(part: pd.DataFrame) -> pa.Table:
    if not isinstance(part, gpd.GeoDataFrame):
        return pa.Table.from_pandas(part, preserve_index=False)
    name = part.geometry.name
    wkb = pd.arrays.ArrowExtensionArray(pa.array(part.geometry.to_wkb(flavor="iso"), pa.binary()))
    return pa.Table.from_pandas(pd.DataFrame(part).assign(**{name: wkb}), preserve_index=False)


def _geometry_types(view: View) -> list[str]:
    if not view.geometry:
        return []
    with view.connected() as db:
        return sorted(row[0] for row in db.rows(view.statement("geometry_types"), region=view.region))


def _with_coordinates(part: gpd.GeoDataFrame) -> pd.DataFrame:
    """`lon, lat, alt` in place of the geometry, or `x, y, alt` in a projected CRS. An area gives a point inside it."""
    shapes = part.geometry.to_numpy()
    points = shapes.copy()
    is_area = shapely.get_type_id(shapes) > 0
    points[is_area] = shapely.point_on_surface(shapes[is_area])
    names, decimals = (("lon", "lat"), 9) if part.crs.is_geographic else (("x", "y"), 4)
    table = pd.DataFrame(part.drop(columns=part.geometry.name))
    table = table.rename(columns={name: f"{name}_1" for name in names})  # A tile has an x and a y of its own.
    heights = table.pop("alt") if "alt" in table else shapely.get_z(points)
    coordinates = {names[0]: shapely.get_x(points).round(decimals), names[1]: shapely.get_y(points).round(decimals)}
    start = min(part.columns.get_loc(part.geometry.name), len(table.columns))
    for offset, (name, values) in enumerate((coordinates | {"alt": heights.round(4)}).items()):
        table.insert(start + offset, name, values)
    return table
