"""An object's photos."""

from datetime import datetime
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from urbanloc.errors import NotFoundError
from urbanloc.jobs.export.crops import boxed_photo
from urbanloc.jobs.export.photos import load_photo
from urbanloc.platform.http.gis.requests import Id
from urbanloc.platform.http.security import Calling
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions
from urbanloc.storage.stores import Stores

router = APIRouter(tags=["objects"])


class JPEGResponse(Response):
    media_type = "image/jpeg"


class Photo(pydantic.BaseModel):
    sighting: int = pydantic.Field(description="The id in `sightings`.")
    name: str
    captured_at: datetime | None
    author: str | None
    licence: str | None
    has_pixels: bool
    mapillary_id: str | None
    lon: float | None = pydantic.Field(description="Of the camera.")
    lat: float | None


@router.get("/regions/{region}/objects/{object_id}/photos")
def list_photos(region: str, object_id: Id, stores: LentStores) -> list[Photo]:
    """Those that show the object, largest view first."""
    record = regions.get(stores.db, region)
    if not (found := stores.db.row("reviews.find", region=record.id, object=object_id)):
        raise NotFoundError(f"The region {region} has no object {object_id}.")
    return [Photo(**row._asdict()) for row in stores.db.rows("web_map.photos", region=record.id, object=found.id)]


@router.get("/regions/{region}/sightings/{sighting}.jpg", response_class=JPEGResponse)
async def get_photo(
    request: Request,
    region: str,
    sighting: Id,
    caller: Calling,
    whole: Annotated[bool, Query(description="Do not crop.")] = False,
) -> Response:
    """The photo around a sighting, with its box. Faces and plates are blurred for anyone but an admin."""

    def load(stores: Stores) -> tuple[Any, list[float]]:
        record = regions.get(stores.db, region)
        if not (found := stores.db.row("web_map.sighting", region=record.id, sighting=sighting)):
            raise NotFoundError(f"The region {region} has no sighting {sighting}.")
        return load_photo(stores, record, found.image_id, blurred=not caller.may("admin")), found.box

    async with request.app.state.sessions.lend() as session:  # Blurring may take a second, and needs no connection.
        photo, box = await run_in_threadpool(load, session.stores)
    return JPEGResponse(await run_in_threadpool(boxed_photo, photo, box, whole=whole))
