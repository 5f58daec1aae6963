"""All that is known of one object, and the search for one."""

from datetime import datetime
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query

from urbanloc.errors import NotFoundError
from urbanloc.jobs.inventory.search import Found, search
from urbanloc.platform.http.gis.requests import Id
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions

router = APIRouter(tags=["objects"])

NEARBY_M = 12.0  # A duplicate from a drive with poor positions can lie this far away.


class Review(pydantic.BaseModel, extra="allow"):
    """The columns of `reviews`."""

    id: int
    action: str
    reviewed_at: datetime


class Neighbour(pydantic.BaseModel, extra="allow"):
    id: int
    distance_m: float


class MapObject(pydantic.BaseModel, extra="allow"):
    """The columns of `objects`, or of `removed_objects`."""

    id: int
    status: str
    lon: float
    lat: float
    x: float = pydantic.Field(description="In the region's CRS.")
    y: float
    entry: dict[str, Any] | None = pydantic.Field(description="The `id`, `asset_id` and `status` in `asset_matches`.")
    examples: dict[str, int] = pydantic.Field(description="How many of its boxes the map learns from, by their kind.")
    reviews: list[Review] = pydantic.Field(description="Those in force, the latest first.")
    nearby: list[Neighbour]


@router.get("/regions/{region}/objects/{object_id}")
def describe_object(region: str, object_id: Id, stores: LentStores) -> MapObject:
    """An id that a build merged away gives the object that it became."""
    record = regions.get(stores.db, region)
    if not (found := stores.db.row("reviews.find", region=record.id, object=object_id)):
        raise NotFoundError(f"The region {region} has no object {object_id}.")
    place = {"region": record.id, "x": found.x, "y": found.y, "radius": NEARBY_M}
    return MapObject(**stores.db.value("web_map.object", object=found.id, **place), x=found.x, y=found.y)


@router.get("/regions/{region}/search")
def search_region(region: str, q: Annotated[str, Query(max_length=200)], stores: LentStores) -> list[Found]:
    """Objects by id, class or status; entries by their own id; streets by name; or a position."""
    return search(stores.db, regions.get(stores.db, region), q)
