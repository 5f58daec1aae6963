"""Finds what a person typed: an id, a class, a street or a position."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from urbanloc.ingest.classes import class_of
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord

MOST = 20
"""Of each kind."""
_POSITION = re.compile(r"([-+]?\d{1,9}(?:\.\d+)?)°?[\s,;]+([-+]?\d{1,9}(?:\.\d+)?)°?")


@dataclass(frozen=True)
class Found:
    kind: Literal["object", "entry", "street", "position"]
    id: int | None
    name: str
    """An object's or an entry's class, or a street's name."""
    detail: str | None
    lon: float
    lat: float


def search(db: Database, region: RegionRecord, text: str) -> list[Found]:
    if not (text := text.strip()) or region.crs is None:
        return []
    number = int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None
    terms = {"text": text, "number": number, "class": class_of(text), "most": MOST}
    found = [Found(*row) for row in db.rows("web_map.search", region=region.id, name=region.name, **terms)]
    pair = _POSITION.fullmatch(text)
    return [*(_read_position(db, region, float(pair[1]), float(pair[2])) if pair else []), *found]


def _read_position(db: Database, region: RegionRecord, first: float, second: float) -> list[Found]:
    """Read two numbers as degrees or as the region's metres, in whichever order lies nearest to the region."""
    west, south, east, north = db.value("collections.extent", regions=[region.name]) or (first, second) * 2
    pairs = [(first, second), (second, first)]
    if max(abs(first), abs(second)) > 180:
        pairs = [(float(lon), float(lat)) for lon, lat in (region.frame.to_lonlat(*pair) for pair in pairs)]
    if not (places := [(lon, lat) for lon, lat in pairs if abs(lon) <= 180 and abs(lat) <= 90]):
        return []
    lon, lat = min(places, key=lambda place: math.dist(place, ((west + east) / 2, (south + north) / 2)))
    return [Found("position", None, f"{lat:.6f}, {lon:.6f}", None, lon, lat)]
