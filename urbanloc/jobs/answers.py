"""Results, such as the rows of a user's query, as plain values for tables, CSV and JSON."""

import json
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from urbanloc.errors import QueryError

if TYPE_CHECKING:
    from urbanloc.storage.readonly import Answer

_LONGEST_INTEGER = 300


def to_json(value: Any) -> str:
    text = json.dumps(value, default=lambda other: other.isoformat() if isinstance(other, datetime) else str(other))
    # JSON has no NaN and no infinity.
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def readable(answer: "Answer") -> Iterator[list[Any]]:
    try:
        for row in answer.rows:
            yield [_value(kind, value) for kind, value in zip(answer.types, row, strict=True)]
    except (RecursionError, ValueError) as error:
        raise QueryError(f"A value cannot be read ({error}). Cast it to text.") from None


def _value(kind: str, value: Any) -> Any:
    if kind in ("geometry", "geography"):
        return _wkt(value)
    if isinstance(value, Decimal):
        if value.adjusted() > _LONGEST_INTEGER:
            return str(value)
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


def _wkt(ewkb: str | None) -> str | None:
    import shapely

    try:
        return ewkb and str(shapely.to_wkt(shapely.from_wkb(ewkb), rounding_precision=9))
    except (shapely.errors.GEOSException, NotImplementedError) as error:
        raise QueryError(f"A geometry cannot be shown ({error}). Select ST_AsText of it.") from None
