"""Street photos: those of an object or of a place, one with the objects in it, and their pixels."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from urbanloc.errors import InputError, NotFoundError
from urbanloc.jobs.export.crops import as_jpeg, boxed_photo
from urbanloc.jobs.export.photos import Photo as Pixels
from urbanloc.jobs.export.photos import load_photo
from urbanloc.jobs.inventory.photos import objects_in_photo, photos_of_place
from urbanloc.jobs.inventory.views import load_posed
from urbanloc.options import Numbers
from urbanloc.platform.http.gis.requests import Id
from urbanloc.platform.http.security import Calling
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.camera import PANORAMA, Camera

router = APIRouter(tags=["photos"])

VIEWER_PX = 4096  # Every device that has WebGL takes a texture of this size.

_BOX = "Left, top, right and bottom, in fractions of the photo. Right exceeds 1 across a panorama's seam."


class JPEGResponse(Response):
    media_type = "image/jpeg"


class Photo(pydantic.BaseModel):
    image_id: int = pydantic.Field(description="The id in `cameras`.")
    name: str
    captured_at: datetime | None
    author: str | None
    licence: str | None
    has_pixels: bool
    mapillary_id: str | None
    lon: float | None = pydantic.Field(description="Of the camera.")
    lat: float | None


class PhotoOfPlace(Photo):
    box: list[float] | None = pydantic.Field(description=_BOX)


class PhotoOfObject(PhotoOfPlace):
    sighting: int | None = pydantic.Field(description="The id in `sightings`. Null where a person marked the object.")


class ObjectInPhoto(pydantic.BaseModel):
    id: int
    kind: str = pydantic.Field(serialization_alias="class")
    label: str
    box: list[float] = pydantic.Field(description=_BOX)
    is_seen: bool = pydantic.Field(description="False for one that is only projected from the map.")


class WholePhoto(Photo):
    width: int
    height: int
    heading: float | None
    pitch: float | None
    pose_source: str | None
    sigma_m: float | None
    left_out: str | None
    is_posed: bool = pydantic.Field(description="Whether its pose is precise enough to mark an object in it.")
    panorama: list[float] | None = pydantic.Field(description="Pixels per radian in x and y, and the centre's pixel.")
    previous: int | None = pydantic.Field(description="Along its drive.")
    next: int | None
    objects: list[ObjectInPhoto]


@router.get("/regions/{region}/objects/{object_id}/photos")
def list_photos(region: str, object_id: Id, stores: LentStores) -> list[PhotoOfObject]:
    """Those that show the object, largest view first."""
    db, record = stores.db, regions.get(stores.db, region)
    if not (found := db.row("reviews.find", region=record.id, object=object_id)):
        raise NotFoundError(f"The region {region} has no object {object_id}.")
    seen = db.rows("web_map.photos", object=found.id)
    credited = zip(seen, _credits(db, record, (row.image_id for row in seen)), strict=False)
    return [PhotoOfObject(**photo, box=row.box, sighting=row.sighting) for row, photo in credited]


@router.get("/regions/{region}/photos")
def list_photos_of_place(
    region: str,
    lon: Annotated[float, Query(ge=-180, le=180)],
    lat: Annotated[float, Query(ge=-90, le=90)],
    stores: LentStores,
    kind: Annotated[str, Query(alias="class", description="Of the asset that is looked for.")] = "",
    since: pydantic.AwareDatetime | None = None,
    until: pydantic.AwareDatetime | None = None,
) -> list[PhotoOfPlace]:
    """The best that look at a place, whatever stands there, from each of the last days on which any did."""
    record = regions.get(stores.db, region)
    boxes = photos_of_place(stores.db, record, lon, lat, kind, since, until)
    return [PhotoOfPlace(**photo, box=boxes[photo["image_id"]]) for photo in _credits(stores.db, record, boxes)]


@router.get("/regions/{region}/photos/{photo}.jpg", response_class=JPEGResponse)
async def get_pixels(
    request: Request,
    region: str,
    photo: Id,
    caller: Calling,
    box: Annotated[Numbers, Query(description=f"Crop around this box, and draw it. {_BOX}")] = None,
) -> Response:
    """Faces and plates are blurred for anyone but an admin."""
    if box and not (len(box) == 4 and -1 <= box[0] <= box[2] <= 2 and -1 <= box[1] <= box[3] <= 2):
        raise InputError("Give box as LEFT,TOP,RIGHT,BOTTOM, in fractions of the photo's width and height.")
    pixels, _ = await _load(request, region, lambda *_: (photo, []), blurred=not caller.may("admin"))
    draw = (lambda: boxed_photo(pixels, box)) if box else (lambda: as_jpeg(pixels.pixels(VIEWER_PX)))
    return JPEGResponse(await run_in_threadpool(draw))


@router.get("/regions/{region}/photos/{photo}")
def describe_photo(region: str, photo: Id, stores: LentStores) -> WholePhoto:
    db, record = stores.db, regions.get(stores.db, region)
    if not (found := _credits(db, record, [photo])):
        raise NotFoundError(f"The region {region} has no photo {photo}.")
    (row,), posed = found, load_posed(db, record, [photo]).get(photo)
    camera = Camera.from_colmap(row["camera_model"], row["camera_params"], row["width"], row["height"])
    return WholePhoto(
        **row,
        **db.row("viewer.neighbours", image=photo)._asdict(),
        is_posed=posed is not None,
        panorama=list(camera.lens[:4]) if row["camera_model"] == PANORAMA else None,
        objects=[ObjectInPhoto(**each._asdict()) for each in objects_in_photo(db, record, photo, posed)],
    )


@router.get("/regions/{region}/sightings/{sighting}.jpg", response_class=JPEGResponse)
async def get_photo(
    request: Request,
    region: str,
    sighting: Id,
    caller: Calling,
    whole: Annotated[bool, Query(description="Do not crop.")] = False,
) -> Response:
    """The photo around a sighting, with its box. Faces and plates are blurred for anyone but an admin."""

    def find(db: Database, record: RegionRecord) -> tuple[int, list[float]]:
        if not (found := db.row("web_map.sighting", region=record.id, sighting=sighting)):
            raise NotFoundError(f"The region {region} has no sighting {sighting}.")
        return found.image_id, found.box

    pixels, box = await _load(request, region, find, blurred=not caller.may("admin"))
    return JPEGResponse(await run_in_threadpool(boxed_photo, pixels, box, whole=whole))


async def _load(
    request: Request, region: str, find: Callable[[Database, RegionRecord], tuple[int, list[float]]], *, blurred: bool
) -> tuple[Pixels, list[float]]:
    """The session is given back before the photo is blurred, which may take a second."""
    async with request.app.state.sessions.lend() as session:

        def load() -> tuple[Pixels, list[float]]:
            record = regions.get(session.stores.db, region)
            image_id, box = find(session.stores.db, record)
            return load_photo(session.stores, record, image_id, blurred=blurred), box

        return await run_in_threadpool(load)


def _credits(db: Database, region: RegionRecord, images: Iterable[int]) -> list[dict[str, Any]]:
    return [row._asdict() for row in db.rows("viewer.credits", region=region.id, images=list(images))]
