"""Query results as data frames."""

import json
from collections.abc import Iterable
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from urbanloc.storage.readonly import Answer

_DTYPES = {
    **dict.fromkeys(("int2", "int4", "int8"), "Int64"),
    **dict.fromkeys(("float4", "float8", "numeric"), "float64"),
    **dict.fromkeys(("text", "varchar"), "string"),
    "bool": "boolean",
    "timestamptz": "datetime64[us, UTC]",
}


def to_frame(answer: Answer, rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    """Column types follow the query, not the values, so every part of a long answer has the same ones."""
    values = list(zip(*rows, strict=True)) or [()] * len(answer.columns)
    columns = [_column(kind, list(cells)) for kind, cells in zip(answer.types, values, strict=True)]
    frame = pd.DataFrame(dict(enumerate(columns))).set_axis(answer.columns, axis="columns")
    shapes = [name for name, column in zip(answer.columns, columns, strict=True) if isinstance(column, gpd.GeoSeries)]
    if shapes and answer.columns.count(shapes[0]) == 1:
        return gpd.GeoDataFrame(frame, geometry=shapes[0])
    return frame


def to_plain_frame(answer: Answer, rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    """With types that every file format has: arrays and JSON become text, and so does any geometry after the first."""
    frame = to_frame(answer, rows)
    for name, kind in zip(answer.columns, answer.types, strict=True):
        if kind in ("geometry", "geography"):
            if name != frame.geometry.name:
                frame[name] = frame[name].to_wkt().astype("string")
        elif kind not in _DTYPES:
            frame[name] = frame[name].map(_text, na_action="ignore").astype("string")
    return frame


def with_nones(table: pd.DataFrame) -> pd.DataFrame:
    """None for each of pandas' kinds of missing value, which CSV and JSON do not know."""
    return table.astype(object).where(table.notna(), None)


def _text(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


def _column(kind: str, cells: list[Any]) -> pd.Series:
    if kind not in ("geometry", "geography"):
        return pd.Series(cells, dtype=_DTYPES.get(kind, object))
    shapes = shapely.from_wkb(cells)
    srid = next((srid for srid in shapely.get_srid(shapes) if srid >= 0), 4326)
    return gpd.GeoSeries(shapes, crs=int(srid) or None)
