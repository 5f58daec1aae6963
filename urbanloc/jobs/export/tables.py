"""A view as CSV, a workbook, a GeoPackage, a shapefile or GeoParquet, written part by part."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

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

SHAPEFILE_TEXT_BYTES = 254


def as_rows(view: View, crs: pyproj.CRS) -> tuple[list[str], Iterator[Sequence[Any]]]:
    """The columns and the rows of a plain table, with coordinates in place of the geometry."""
    tables = (_with_coordinates(part) if view.geometry else part for part in _parts(view, crs))
    first = next(tables)
    rows = (row for table in chain([first], tables) for row in with_nones(table).itertuples(index=False))
    return list(first.columns), rows


def export_csv(view: View, path: Path, crs: pyproj.CRS) -> None:
    columns, rows = as_rows(view, crs)
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, chain([columns], rows))


def export_workbook(view: View, path: Path, crs: pyproj.CRS) -> None:
    from urbanloc.jobs.export.workbook import new_workbook

    with new_workbook(path) as book:
        book.add(view.name, *as_rows(view, crs))


def export_shapefile(view: View, path: Path, crs: pyproj.CRS) -> None:
    """GDAL shortens the columns' names to 10 characters, and keeps them apart."""
    kinds = {kind.removeprefix("Multi").removesuffix(" Z") for kind in _geometry_types(view)}
    if not view.geometry or len(kinds) > 1 or "GeometryCollection" in kinds:
        raise InputError("A shapefile needs geometries, all of one kind. Write .gpkg instead.")
    with warnings.catch_warnings(action="ignore"):
        _write_with_gdal(view, path, crs, _for_shapefile, encoding="UTF-8", layer_options={"RESIZE": "YES"})


def _for_shapefile(part: pd.DataFrame) -> pd.DataFrame:
    for name in part.select_dtypes("string"):
        if (part[name].str.encode("utf-8").str.len() > SHAPEFILE_TEXT_BYTES).any():
            raise InputError(
                f"The column {name} has a text of more than {SHAPEFILE_TEXT_BYTES} bytes, which a shapefile would cut. "
                "Write .gpkg, or export a query that leaves it out."
            )
    times = part.select_dtypes("datetimetz")  # A shapefile has dates, but no times.
    return part.assign(**{name: times[name].dt.strftime("%Y-%m-%dT%H:%M:%SZ").astype("string") for name in times})


def export_geopackage(view: View, path: Path, crs: pyproj.CRS) -> int:
    """Returns how many rows it wrote."""
    written = _write_with_gdal(view, path, crs, lambda part: part, layer=view.name)
    if view.geometry and not written["capabilities"]["fast_spatial_filter"]:
        raise OSError("GDAL could not finish it. The disk may be full")
    return int(written["features"])


def _write_with_gdal(
    view: View, path: Path, crs: pyproj.CRS, adapt: Callable[[pd.DataFrame], pd.DataFrame], **options: Any
) -> Any:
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
                yield from _to_arrow(adapt(part)).to_batches()
        except Exception as error:  # GDAL would swallow it.
            failures.append(error)

    kinds = _geometry_types(view)
    if view.geometry:
        kind = kinds[0] if len(kinds) == 1 else "Unknown"
        options |= {"geometry_name": view.geometry, "geometry_type": kind, "crs": crs.to_wkt()}
    reader = pa.RecordBatchReader.from_batches(_to_arrow(adapt(view.empty())).schema, batches())
    try:
        if path.exists():
            pyogrio.list_layers(path)  # pyogrio would replace a file that it cannot read.
        pyogrio.write_arrow(reader, path, **options)
        # GDAL writes the last rows and the spatial index as it closes the file, and reports no failure then.
        written = pyogrio.read_info(path, layer=options.get("layer"))
    except (DataSourceError, DataLayerError, CPLE_BaseError) as error:
        raise OSError(str(error).rpartition("failed: ")[2].rstrip(".")) from error
    if failures:
        raise failures[0]
    if written["features"] != rows:
        raise OSError("GDAL could not finish it. The disk may be full")
    return written


def export_parquet(session: Session, view: View, path: Path, crs: pyproj.CRS) -> None:
    import pyarrow.parquet

    schema = _to_arrow(view.empty()).schema
    if view.geometry:
        column = {"encoding": "WKB", "geometry_types": _geometry_types(view), "crs": crs.to_json_dict()}
        geo = {"version": "1.1.0", "primary_column": view.geometry, "columns": {view.geometry: column}}
        schema = schema.with_metadata({**schema.metadata, "geo": json.dumps(geo)})
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        tables: Iterator[pa.Table] = map(_to_arrow, _parts(view, crs))
        if view.has_ids:
            tables = in_order(session, partial(_read_arrow, view, crs), view.ranges(), view.name)
        for table in tables:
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
    if part.crs is None:
        raise InputError("The geometries have no SRID. Give them one with st_setsrid.")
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
