import base64
from typing import Annotated, Any, Literal

import anyio
import numpy as np
import pydantic
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from urbanloc.errors import InputError
from urbanloc.ingest import cameras_csv, pixels
from urbanloc.jobs.export.crops import as_jpeg
from urbanloc.jobs.export.photos import blurred_picture
from urbanloc.jobs.localize.options import LocalizeOptions
from urbanloc.jobs.localize.run import COLUMNS, TEXTS
from urbanloc.platform.http.geopose import geopose, offset_to_ellipsoid
from urbanloc.platform.http.localizers import Upload
from urbanloc.platform.http.security import Calling, needs
from urbanloc.storage import regions
from urbanloc.storage.regions import RegionRecord

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 120_000_000
UPLOAD_SECONDS = 120

router = APIRouter(tags=["localization"])

_PHOTO = {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}


_NUMBERS: dict[str, Any] = {
    name: (float | None, pydantic.Field(None, ge=low, le=high)) for name, (low, high) in cameras_csv.RANGES.items()
}
_CameraNumbers: Any = pydantic.create_model("CameraNumbers", **_NUMBERS)


class Parameters(LocalizeOptions, _CameraNumbers, allow_inf_nan=False, defer_build=False):
    """The options of `localize`, and the columns of `cameras.csv`."""

    camera_model: str | None = pydantic.Field(None, pattern=r"^[A-Za-z_]{1,40}$")
    camera_params: str = pydantic.Field("", pattern=r"^[0-9eE., +-]{0,500}$")
    name: str = pydantic.Field("upload", pattern=r"^[^\x00]{1,500}$", description="For the view `localizations`.")
    overlay: bool = False
    format: Literal["json", "geopose", "geopose-ypr"] = "json"
    height_offset: float | None = pydantic.Field(
        None, ge=-10_000, le=10_000, description="For GeoPose: the metres that make the region's heights ellipsoidal."
    )

    def camera(self) -> dict[str, Any]:
        try:
            params = [float(part) for part in self.camera_params.replace(",", " ").split()]
            return cameras_csv.checked_row(
                self.model_dump(include={*_NUMBERS, "camera_model"}) | {"camera_params": params}
            )
        except (InputError, ValueError) as error:
            raise InputError(f"Check the parameters: {error}") from None


_COLUMNS: dict[str, Any] = {name: (str | None if name in TEXTS else float | None, ...) for name in COLUMNS}
_COLUMNS |= {"name": (str, ...), "status": (Literal["localized", "refused"], ...)}
_OVERLAY = pydantic.Field(description="The map drawn over the photo, as a `data:` URL.")
Localization = pydantic.create_model("Localization", **_COLUMNS, overlay=(str | None, _OVERLAY))


@router.post(
    "/regions/{region}/localize",
    response_model=Localization,
    responses={200: {"content": {"application/geopose+json": {}}}},
    openapi_extra={"requestBody": _PHOTO} | needs("reviewer"),
    max_body_size=MAX_BYTES,
)
async def localize(region: str, options: Annotated[Parameters, Query()], request: Request, caller: Calling) -> Any:
    """Find where the photo in the body was taken. A refusal is a result, except in GeoPose, which cannot state one."""
    state = request.app.state
    with state.photos.place():
        async with state.sessions.lend() as session:
            stores = session.stores
            record = await run_in_threadpool(regions.get, stores.db, region)
        data, shared = np.frombuffer(await _photo(request), np.uint8), options.values_of(LocalizeOptions)
        address = stores.db.url, stores.store_location
        upload = Upload(
            address, record, data, options.camera(), options.name, LocalizeOptions(**shared), options.overlay
        )
        row, overlay = await state.localizers.localize(upload)
        if overlay and not caller.may("admin"):
            overlay = as_jpeg(await run_in_threadpool(blurred_picture, overlay))
    state.metrics.localizations.labels(region, row["status"]).inc()
    if options.format != "json":
        return await run_in_threadpool(_as_geopose, record, row, options)
    return row | {"overlay": overlay and f"data:image/jpeg;base64,{base64.b64encode(overlay).decode()}"}


async def _photo(request: Request) -> bytes:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HTTPException(415, "Send the photo itself as the body, not a form: curl --data-binary @photo.jpg")
    try:
        with anyio.fail_after(UPLOAD_SECONDS):
            data = await request.body()
    except TimeoutError:
        raise HTTPException(408, f"The photo did not arrive within {UPLOAD_SECONDS} s.") from None
    if await run_in_threadpool(_pixel_count, data) > MAX_PIXELS:
        raise HTTPException(413, f"The photo is larger than the limit of {MAX_PIXELS // 10**6} megapixels.")
    return data


def _pixel_count(data: bytes) -> int:
    """From the header alone."""
    try:
        with pixels.opened(data) as image:
            return image.width * image.height
    except InputError as error:
        raise InputError(f"The photo cannot be used: {error}.") from None


def _as_geopose(region: RegionRecord, row: dict[str, Any], options: Parameters) -> JSONResponse:
    if row["status"] != "localized":
        raise HTTPException(422, f"The photo was refused: {row['reason']}")
    if (offset := options.height_offset) is None:
        offset = offset_to_ellipsoid(region, row["lon"], row["lat"])
    return JSONResponse(geopose(row, offset, options.format == "geopose-ypr"), media_type="application/geopose+json")
