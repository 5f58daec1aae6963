"""All that is known of one object, what examples have taught the map, and the search."""

import re
from datetime import datetime
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query

from urbanloc.errors import NotFoundError
from urbanloc.jobs.build.learning import what_was_learned
from urbanloc.jobs.inventory.search import Found, search
from urbanloc.platform.http.gis.requests import Id
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions

router = APIRouter(tags=["objects"])

NEARBY_M = 12.0  # A duplicate from a drive with poor positions can lie this far away.
LISTED = 12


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
    reviews: list[Review] = pydantic.Field(description="The reviews that are in force, the latest first.")
    nearby: list[Neighbour]


class Learned(pydantic.BaseModel):
    checks: list[str] = pydantic.Field(description="As the build reported them.")
    found: int = pydantic.Field(description="How many objects on the map nothing else detected.")
    latest: list[int] = pydantic.Field(description="The ids of the newest objects that only learning found.")
    dropped: int = pydantic.Field(description="How many of the detector's boxes were dropped.")


@router.get("/regions/{region}/objects/{object_id}")
def describe_object(region: str, object_id: Id, stores: LentStores) -> MapObject:
    """An id that a build merged away gives the object that it became."""
    record = regions.get(stores.db, region)
    if not (found := stores.db.row("reviews.find", region=record.id, object=object_id)):
        raise NotFoundError(f"The region {region} has no object {object_id}.")
    place = {"region": record.id, "x": found.x, "y": found.y, "radius": NEARBY_M}
    return MapObject(**stores.db.value("web_map.object", object=found.id, **place), x=found.x, y=found.y)


@router.get("/regions/{region}/learned")
def describe_learning(region: str, kind: Annotated[str, Query(alias="class")], stores: LentStores) -> Learned:
    """What builds have learned about one class, from reviews and labels."""
    record = regions.get(stores.db, region)
    model = stores.db.row("learn.current", region=record.id)
    words = re.compile(rf"\b{re.escape(kind)}\b" + "|types of sign" * (kind == "traffic_sign"))
    checks = [line for line in what_was_learned(model.summary) if words.search(line)] if model else []
    effects = stores.db.row("web_map.learned", region=record.id, most=LISTED, **{"class": kind})
    return Learned(checks=checks, **effects._asdict())


@router.get("/regions/{region}/search")
def search_region(region: str, q: Annotated[str, Query(max_length=200)], stores: LentStores) -> list[Found]:
    """Objects by id, class or status; entries by their own id; streets by name; or a position."""
    return search(stores.db, regions.get(stores.db, region), q)
