"""`cameras.csv`: what the user knows of each photo, over and above its tags."""

import logging
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.coordinates import LON_LAT, X_Y, ToLonLat, altitude_column, names_crs, needs_crs, position_columns
from urbanloc.ingest.formats.table import Record, Table
from urbanloc.ingest.listing import normal_name
from urbanloc.ingest.stored import Readable
from urbanloc.vision.camera import Camera

log = logging.getLogger(__name__)

FILE_NAME = "cameras.csv"

RANGES = {
    "lon": (-180, 180),
    "lat": (-90, 90),
    "alt": (-1000, 50_000),
    "heading": (-360, 360),
    "pitch": (-180, 180),
    "roll": (-360, 360),
    "accuracy_m": (0, 100_000),
    "accuracy_deg": (0, 360),
    "width": (1, 100_000),
    "height": (1, 100_000),
}
ALIASES = {"longitude": "lon", "lng": "lon", "latitude": "lat", "altitude": "alt", "yaw": "heading"}
ALIASES |= {"filename": "name", "file_name": "name", "long": "lon", "easting": "x", "northing": "y"}
_TEXTS = ("name", "camera_model", "camera_params", "captured_at", "sequence")


def read_cameras(
    path: Readable | Path,
    warn: Callable[[str], None] = log.warning,
    spelled: Callable[[str], str] = normal_name,
    to_lonlat: ToLonLat = needs_crs,
) -> dict[str, dict[str, Any]]:
    """Each photo's filled cells, by its name as `spelled` gives it. The keys are those of `PhotoTags`."""
    cameras: dict[str, dict[str, Any]] = {}
    table = Table(path, ["name"], ALIASES, nfc=False)
    axes, alt = position_columns(table, to_lonlat) or LON_LAT, altitude_column(table)
    if axes == X_Y and not names_crs(to_lonlat):
        warn(f"{path}: its columns x and y are not read without their CRS. Name it with --crs.")
        axes, alt = LON_LAT, "alt"
    if unknown := [column for column in table.columns if column and column not in (*RANGES, *_TEXTS, *X_Y, "z")]:
        warn(f"{path} has columns that are not read: {', '.join(unknown)}. See docs/photos.md for their names.")
    for record in table:
        values = _values(record, axes, alt)
        if (name := record.text("name")) is None:
            raise record.error("the name is empty")
        name = re.sub(r"^'(?=[=+@-])", "", name)  # As an export guards it from spreadsheets.
        if cameras.setdefault(spelled(name), values) != values:
            raise record.error(f"{name} is listed twice, with different values")
    try:
        _convert([values for values in cameras.values() if "lon" in values], axes, to_lonlat)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return cameras


def _convert(rows: list[dict[str, Any]], axes: tuple[str, str], to_lonlat: ToLonLat) -> None:
    if rows:
        stated = np.array([[row["lon"], row["lat"], row.pop("alt", np.nan)] for row in rows])
        for row, (lon, lat, alt) in zip(rows, np.transpose(to_lonlat(axes, *stated.T)).tolist(), strict=True):
            row |= {"lon": lon, "lat": lat} | ({} if np.isnan(alt) else {"alt": alt})


def _values(record: Record, axes: tuple[str, str], alt: str) -> dict[str, Any]:
    """`lon`, `lat` and `alt` are still in the table's own CRS."""
    values: dict[str, Any] = {column: record.number(column, *limits) for column, limits in RANGES.items()}
    values["alt"] = record.number(alt, *RANGES["alt"])
    if axes == X_Y:
        values["lon"], values["lat"] = map(record.number, X_Y)
        if (values["lon"] is None) != (values["lat"] is None):
            raise record.error("x and y must be given together")
    values |= {"captured_at": record.time("captured_at"), "camera_params": record.numbers("camera_params")}
    values["sequence"] = unicodedata.normalize("NFC", record.text("sequence") or "") or None
    try:
        return checked_row(values | {"camera_model": record.text("camera_model")})
    except InputError as error:
        raise record.error(str(error)) from None


def checked_row(values: dict[str, Any]) -> dict[str, Any]:
    """The cells that are filled, given every column with None where it is empty."""
    for first, second in (("lon", "lat"), ("width", "height")):
        if (values[first] is None) != (values[second] is None):
            raise InputError(f"{first} and {second} must be given together")
    if values["lon"] == values["lat"] == 0:  # Receivers write this until they have a fix.
        values |= dict.fromkeys(("lon", "lat", "alt", "accuracy_m"))
    values |= {column: values[column] or None for column in ("accuracy_m", "accuracy_deg")}
    values |= {column: values[column] and round(values[column]) for column in ("width", "height")}
    model, params = values.pop("camera_model"), values.pop("camera_params")
    if params and not model:
        raise InputError("camera_params needs a camera_model")
    if model:
        Camera.from_colmap(model.upper(), params, 2, 1)
        values |= {"camera_model": model.upper(), "camera_params": params, "camera_source": "given"}
    return {column: value for column, value in values.items() if value is not None}
