"""What a job that came over HTTP may read: uploads, and places that the server's settings allow.

That a file cannot lead to another, as a VRT does, is the readers' care, for every caller.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from urbanloc.errors import InputError
from urbanloc.ingest import links
from urbanloc.ingest.stored import S3
from urbanloc.jobs.queue import local_files, uploads
from urbanloc.jobs.requests import Request
from urbanloc.jobs.requests.ingest import Ingest
from urbanloc.jobs.session import Session

UPLOAD = "upload:"
_UPLOADED = re.compile(rf"{UPLOAD}([\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}})(/.*)?")
_CODE = re.compile(r"[a-z]+:\w+(\+\d+)?|ellipsoid(al)?", re.IGNORECASE | re.ASCII)


def confine(session: Session, request: Request) -> Request:
    """The request with each upload's name replaced by its location."""
    options = dict(request)
    for name in ("crs", "heights"):  # PROJ strings and WKT can name grids, by path or URL.
        if options.get(name) is not None and not _CODE.fullmatch(options[name]):
            raise InputError(f"Over HTTP, {name} must be a code, such as EPSG:25832.")
    if options.get("where"):  # GDAL hands it to SQLite, whose functions can read files.
        raise InputError("Over HTTP, there is no `where`. Filter the file first, or use the command line.")
    return request.with_locations(lambda path: _allowed(session, path))


def _allowed(session: Session, path: str) -> str:
    """The refusal is the same whether or not the place exists."""
    if path.isprintable() and not {".", ".."} & set(path.split("/")):
        if uploaded := _UPLOADED.fullmatch(path):
            return uploads.find(session.stores, UUID(uploaded[1])) + (uploaded[2] or "")
        if path.startswith(("/", S3)) and local_files.is_inside(path, session.settings.allowed_sources):
            return path
    raise InputError(
        f"{path!r} is not an upload, and not under URBANLOC_ALLOWED_SOURCES. Send the files to POST /uploads, or have "
        "the server's operator allow their folder or s3:// prefix."
    )


@contextmanager
def confining(session: Session, request: Request) -> Iterator[None]:
    """Checks links just before the job, since a folder may change while it waits, and has refreshes do so too."""
    prefixes = local_files.shared_prefixes(session)
    for place in request.locations:
        if name := links.first_way_out(place, prefixes):
            raise InputError(f"{name} leads outside the runner's URBANLOC_ALLOWED_SOURCES, so nothing was read.")
    try:
        yield
    finally:
        if isinstance(request, Ingest):
            where = {"region": request.region, "kind": request.kind, "paths": list(request.paths)}
            session.stores.db.execute("sources.confine", prefixes=prefixes, **where)
