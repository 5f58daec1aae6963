"""The review queue, and the register's entries that it asks about."""

from datetime import datetime
from typing import Annotated, Any, cast

import pydantic
from fastapi import APIRouter, Query

from urbanloc.errors import NotFoundError
from urbanloc.jobs.inventory.review_queue import KINDS, Kind, count_items, next_items
from urbanloc.platform.http.gis.requests import Id
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions

router = APIRouter(tags=["reviews"])

Cursor = Annotated[str, Query(pattern=rf"^({'|'.join(KINDS)}):[0-9]{{1,18}}$", description="An item's `cursor`.")]


class Item(pydantic.BaseModel):
    kind: Kind
    id: int = pydantic.Field(description="In `object_changes` for a change, `objects` or else `asset_matches`.")
    object_class: str = pydantic.Field(alias="class")
    lon: float
    lat: float
    cursor: str


class Entry(pydantic.BaseModel, extra="allow"):
    """The columns of `asset_matches`."""

    id: int
    status: str
    looked_at: datetime | None
    lon: float
    lat: float
    map_lon: float = pydantic.Field(description="Where the photos would show it, with the offset of its street.")
    map_lat: float
    attributes: dict[str, Any]


@router.get("/regions/{region}/queue")
def list_queue(
    region: str,
    stores: LentStores,
    kind: Annotated[list[Kind] | None, Query(description="By default, all.")] = None,
    after: Cursor = f"{KINDS[0]}:0",
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[Item]:
    """What waits for a person, with the most urgent first."""
    first, _, position = after.partition(":")
    record = regions.get(stores.db, region)
    rows = next_items(stores.db, record, kind or KINDS, (cast(Kind, first), int(position)), limit)
    return [Item(**row._asdict(), **{"class": row.name}, cursor=f"{row.kind}:{row.position}") for row in rows]


@router.get("/regions/{region}/queue/counts")
def count_queue(region: str, stores: LentStores) -> dict[Kind, int]:
    return count_items(stores.db, regions.get(stores.db, region))


@router.get("/regions/{region}/entries/{entry_id}")
def describe_entry(region: str, entry_id: Id, stores: LentStores) -> Entry:
    record = regions.get(stores.db, region)
    if not (place := stores.db.row("decisions.entry", region=record.id, entry=entry_id)):
        raise NotFoundError(f"The region {region} has no entry {entry_id}.")
    lon, lat = map(float, record.frame.to_lonlat(place.x, place.y))
    return Entry(**stores.db.value("web_map.entry", entry=entry_id), map_lon=lon, map_lat=lat)
