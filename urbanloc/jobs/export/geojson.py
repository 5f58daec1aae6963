"""A view as GeoJSON, to RFC 7946, written feature by feature."""

import json
import math
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from urbanloc.errors import InputError
from urbanloc.geo.heights import ELLIPSOID
from urbanloc.jobs.export.views import View
from urbanloc.storage.work import batched

PART_ROWS = 5000
MAX_EXACT_INTEGER = 2**53 - 1
"""Most readers of JSON round integers beyond this, so those are written as strings."""


def export_geojson(view: View, path: Path, height_reference: str | None) -> None:
    with path.open("w", encoding="utf-8") as file, view.answer() as answer:
        file.write('{"type":"FeatureCollection","features":[')
        separator = "\n"
        for rows in batched(answer.rows, PART_ROWS):
            for feature in features(view, rows, height_reference):
                file.write(separator + feature)
                separator = ",\n"
        file.write("\n]}\n")


def features(view: View, rows: list[tuple[Any, ...]], height_reference: str | None) -> Iterator[str]:
    records = [dict(zip(view.columns, row, strict=True)) for row in rows]
    shapes = shapely.from_wkb([record.pop(view.geometry or "", None) for record in records])
    if not np.isin(shapely.get_srid(shapes), (-1, 4326)).all():
        raise InputError("GeoJSON is always in WGS 84. Select st_transform(geom, 4326), or write .gpkg.")
    if "alt" not in view.columns:
        for record, is_point, z in zip(records, shapely.get_type_id(shapes) == 0, shapely.get_z(shapes), strict=True):
            if is_point:
                record["alt"] = round(float(z), 4)
    # A third coordinate means height above the ellipsoid, so one above sea level is left to the properties.
    is_flat = np.array(
        [height_reference not in (None, ELLIPSOID) or record.get("alt", 0) is None for record in records]
    )
    shapes[is_flat] = shapely.force_2d(shapes[is_flat])
    shapes[shapely.is_empty(shapes)] = None
    shapes = shapely.transform(shapely.orient_polygons(shapes), lambda points: points.round(9), include_z=None)
    for record, shape in zip(records, shapely.to_geojson(shapes), strict=True):
        key = "" if record.get("id") is None else f'"id":{_dump(_plain(record["id"]))},'
        yield f'{{"type":"Feature",{key}"geometry":{shape or "null"},"properties":{_dump(_plain(record))}}}'


_dump = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str).encode


def _plain(value: Any) -> Any:
    match value:
        case float():
            return value if math.isfinite(value) else None
        case int():
            return value if abs(value) <= MAX_EXACT_INTEGER else str(value)
        case Decimal():
            return _plain(int(value) if value.as_tuple().exponent == 0 else float(value))
        case date():
            return value.isoformat()
        case dict():
            return {name: _plain(member) for name, member in value.items()}
        case list():
            return [_plain(member) for member in value]
    return value
