"""A trajectory as a table, with a time and a position in each row."""

import math
import re

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest import cameras_csv
from urbanloc.ingest.coordinates import ToLonLat, altitude_column, position_columns
from urbanloc.ingest.formats.table import Record, Table
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tracks.track import FIX, Fix, Track

MIN_DATED_S = 1e8
"""Fewer seconds since 1970 are a time before satellite navigation, so they count from the start of a video."""
MAX_START_S = 3600.0
"""A track that counts from the start of its video has a fix by then."""

_TIMES = "captured_at", "timestamp", "datetime", "date_time", "utc", "utc_time", "time_utc", "seconds", "time_s", "t"
_ALIASES = cameras_csv.ALIASES | dict.fromkeys(_TIMES, "time") | {"elevation": "alt", "ele": "alt", "height": "alt"}


def read_trajectory(file: Stored, to_lonlat: ToLonLat) -> Track:
    table = Table(file, ["lon", "x"], _ALIASES)
    if "time" not in table.columns or (axes := position_columns(table, to_lonlat)) is None:
        raise InputError("a trajectory needs the columns time, lon and lat, or time, x and y")
    fixes = np.fromiter((_fix(record, (*axes, altitude_column(table))) for record in table), FIX)
    fixes = fixes[np.isfinite(fixes["lon"] + fixes["lat"]) & ((fixes["lon"] != 0) | (fixes["lat"] != 0))]
    if len(fixes):
        fixes["lon"], fixes["lat"], fixes["alt"] = to_lonlat(axes, fixes["lon"], fixes["lat"], fixes["alt"])
    track = Track.of(fixes, is_dated=bool((fixes["seconds"] > MIN_DATED_S).any()))
    if not track.is_dated and track.start > MAX_START_S:
        raise InputError(
            f"its first time, {track.start:.10g}, may count a spreadsheet's days, or seconds of a day or GPS week. "
            "Write YYYY-MM-DD HH:MM:SS"
        )
    return track


def _fix(record: Record, position: tuple[str, ...]) -> Fix:
    columns = *position, "accuracy_m", "heading", "pitch", "roll"
    numbers = (record.number(column, *cameras_csv.RANGES.get(column, ())) for column in columns)
    fix = Fix(_seconds(record), *(math.nan if number is None else number for number in numbers))
    return fix._replace(accuracy_m=fix.accuracy_m or math.nan)


def _seconds(record: Record) -> float:
    text = record.cells.get("time", "")
    if re.fullmatch(r"\d+([.,]\d+)?([Ee][+-]?\d+)?", text) and (number := record.number("time")) is not None:
        while number > 1e11:  # Loggers also count in milli-, micro- and nanoseconds.
            number /= 1000
        return number
    time = record.time("time", "date")
    return time.timestamp() if time else math.nan
