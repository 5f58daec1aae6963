"""An object's photos, and its reviews."""

from datetime import datetime
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

import pydantic
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from urbanloc.errors import NotFoundError
from urbanloc.jobs.export.crops import boxed_photo
from urbanloc.jobs.export.photos import load_photo
from urbanloc.jobs.requests.reviews import REVIEWS, AddObject
from urbanloc.platform.http.bodies import body_of
from urbanloc.platform.http.gis.pages import MAX_ID
from urbanloc.platform.http.security import Calling, needs
from urbanloc.platform.http.sessions import LentSession, LentStores
from urbanloc.storage import regions
from urbanloc.storage.stores import Stores
from urbanloc.storage.tokens import Caller

router = APIRouter(tags=["objects"])

Id = Annotated[int, Path(ge=0, le=MAX_ID)]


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


_BODIES = (body_of(request, "object_id", action=(Literal[action], ...)) for action, request in REVIEWS.items())
_Review: Any = Annotated[reduce(or_, _BODIES), pydantic.Field(discriminator="action")]
_Addition: Any = body_of(AddObject)


class Reviewed(pydantic.BaseModel):
    id: int = pydantic.Field(description="The object's id.")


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


@router.post("/regions/{region}/objects/{object_id}/reviews", status_code=201, openapi_extra=needs("reviewer"))
def review_object(region: str, object_id: Id, review: _Review, session: LentSession, caller: Calling) -> Reviewed:
    given = _signed(review.model_dump(exclude={"action"}), caller)
    return Reviewed(id=REVIEWS[review.action].parse(region=region, object_id=object_id, **given).run(session))


@router.post("/regions/{region}/objects", status_code=201, openapi_extra=needs("reviewer"))
def add_object(region: str, addition: _Addition, session: LentSession, caller: Calling) -> Reviewed:
    """Add an object that was missed, from its pixel in one or more photos."""
    return Reviewed(id=AddObject.parse(region=region, **_signed(addition.model_dump(), caller)).run(session))


def _signed(review: dict[str, Any], caller: Caller) -> dict[str, Any]:
    """A review carries the name of its token. Only an admin may give another."""
    return review if review["reviewer"] and caller.may("admin") else review | {"reviewer": caller.name}
