import tempfile
from pathlib import Path
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query, Response, UploadFile

from urbanloc.jobs.localize.options import Format
from urbanloc.jobs.queue import calls, uploads
from urbanloc.jobs.queue.client import JobQueue
from urbanloc.jobs.queue.confinement import UPLOAD
from urbanloc.jobs.queue.records import Job, Status
from urbanloc.jobs.requests import Request
from urbanloc.platform.http.bodies import body_of
from urbanloc.platform.http.sessions import LentSession, LentStores

router = APIRouter(tags=["jobs"])

MAX_UPLOAD_BYTES = 2 * 2**30
_FILES = {
    "csv": ("poses.csv", "text/csv"),
    "geojson": ("poses.geojson", "application/geo+json"),
    "odm": ("geo.txt", "text/plain"),
    "pix4d": ("pix4d.csv", "text/csv"),
    "pix4dmatic": ("pix4dmatic.csv", "text/csv"),
}


class Upload(pydantic.BaseModel):
    path: str = pydantic.Field(description="Names the files in a job's `paths`. Add `/NAME` for one of them.")


@router.post("/uploads", status_code=201, max_body_size=MAX_UPLOAD_BYTES)
def upload(files: list[UploadFile], stores: LentStores) -> Upload:
    """Up to 1,000 files and 2 GiB, for a job to read. A file's name may have folders in it."""
    return Upload(path=f"{UPLOAD}{uploads.add(stores, ((file.filename or '', file.file) for file in files))}")


def _add_submission(method: str, request: type[Request]) -> None:
    def submit(region: str, session: LentSession, response: Response, body: Any = None) -> Job:
        given = body.model_dump(exclude_unset=True) if body else {}
        job = JobQueue(session).add(request.parse(region=region, **given), confined=True)
        response.headers["Location"] = f"/jobs/{job.id}"
        return job

    submit.__annotations__["body"] = body_of(request) | None
    path = f"/regions/{{region}}/jobs/{method.replace('_', '/')}"
    router.post(path, status_code=202, name=f"submit_{method}")(submit)


for _method, _request in calls.METHODS.items():
    _add_submission(_method, _request)


@router.get("/jobs")
def list_jobs(
    session: LentSession,
    region: str | None = None,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="For the next page, the last id.")] = None,
) -> list[Job]:
    """The newest first, without their reports."""
    return JobQueue(session).list(region, status, limit, before)


@router.get("/jobs/{job}")
def describe_job(job: int, session: LentSession) -> Job:
    return JobQueue(session).get(job)


@router.post("/jobs/{job}/cancel")
def cancel_job(job: int, session: LentSession) -> Job:
    return JobQueue(session).cancel(job)


@router.post("/jobs/{job}/retry", status_code=202)
def retry_job(job: int, session: LentSession) -> Job:
    return JobQueue(session).retry(job)


@router.get(
    "/jobs/{job}/results",
    response_class=Response,
    responses={200: {"content": {media_type: {} for _, media_type in _FILES.values()}}},
)
def job_results(
    job: int,
    session: LentSession,
    format: Format = "geojson",
    epsg: Annotated[int, Query(description="The code of the file's CRS.")] = 4326,
) -> Response:
    """The poses that a localization found, as the file that `urbanloc localize --output` writes."""
    name, media_type = _FILES[format]
    with tempfile.TemporaryDirectory() as folder:
        JobQueue(session).results(job, output=Path(folder, name), format=format, crs=f"EPSG:{epsg}")
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(Path(folder, name).read_bytes(), media_type=media_type, headers=headers)
