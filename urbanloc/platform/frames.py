"""Query results as data frames."""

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


def _column(kind: str, cells: list[Any]) -> pd.Series:
    if kind not in ("geometry", "geography"):
        return pd.Series(cells, dtype=_DTYPES.get(kind, object))
    shapes = shapely.from_wkb(cells)
    srid = next((srid for srid in shapely.get_srid(shapes) if srid >= 0), 4326)
    return gpd.GeoSeries(shapes, crs=int(srid) or None)
