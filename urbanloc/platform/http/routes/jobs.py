import tempfile
from pathlib import Path
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query, Response, UploadFile

from urbanloc.jobs.queue import batches, calls, uploads
from urbanloc.jobs.queue.confinement import UPLOAD, confined_call
from urbanloc.jobs.queue.records import Job, Status
from urbanloc.platform.api.localize import Format
from urbanloc.platform.http.workspaces import LentStores, LentWorkspace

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


def _add_submission(method: str) -> None:
    """A route whose body is the method's own arguments."""
    options = calls.options_model(method)
    name = options.__name__.removesuffix("Options")
    fields: dict[str, Any] = {} if method in ("build", "refresh") else {"paths": (list[str], [])}
    body = pydantic.create_model(f"{name}Job", __base__=options, **fields)

    def submit(region: str, workspace: LentWorkspace, response: Response, arguments: Any = None) -> Job:
        given = arguments.model_dump(exclude_unset=True) if arguments else {}
        call = confined_call(workspace._session, method, given.pop("paths", ()), given)
        if method == "localize":
            batches.check(workspace.region(region), call)
        job = workspace.jobs.enqueue(region, call)
        response.headers["Location"] = f"/jobs/{job.id}"
        return job

    submit.__annotations__["arguments"] = body | None
    path = f"/regions/{{region}}/jobs/{method.replace('_', '/')}"
    router.post(path, status_code=202, name=f"submit_{method}")(submit)


for _method in calls.METHODS:
    _add_submission(_method)


@router.get("/jobs")
def list_jobs(
    workspace: LentWorkspace,
    region: str | None = None,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="For the next page, the last id.")] = None,
) -> list[Job]:
    """The newest first, without their reports."""
    return workspace.jobs.list(region, status, limit, before)


@router.get("/jobs/{job}")
def describe_job(job: int, workspace: LentWorkspace) -> Job:
    return workspace.jobs.get(job)


@router.post("/jobs/{job}/cancel")
def cancel_job(job: int, workspace: LentWorkspace) -> Job:
    return workspace.jobs.cancel(job)


@router.post("/jobs/{job}/retry", status_code=202)
def retry_job(job: int, workspace: LentWorkspace) -> Job:
    return workspace.jobs.retry(job)


@router.get(
    "/jobs/{job}/results",
    response_class=Response,
    responses={200: {"content": {media_type: {} for _, media_type in _FILES.values()}}},
)
def job_results(
    job: int,
    workspace: LentWorkspace,
    format: Format = "geojson",
    epsg: Annotated[int, Query(description="The code of the file's CRS.")] = 4326,
) -> Response:
    """The poses that a localization found, as the file that `urbanloc localize --output` writes."""
    name, media_type = _FILES[format]
    with tempfile.TemporaryDirectory() as folder:
        workspace.jobs.results(job, output=Path(folder, name), format=format, crs=f"EPSG:{epsg}")
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(Path(folder, name).read_bytes(), media_type=media_type, headers=headers)
