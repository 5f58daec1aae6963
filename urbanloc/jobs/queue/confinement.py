"""What a job that came over HTTP may read: uploads, and places that the server's settings allow.

That a file cannot lead to another, as a VRT does, is the readers' care, for every caller.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from uuid import UUID

from urbanloc.errors import InputError
from urbanloc.ingest.stored import S3
from urbanloc.jobs.queue import local_files, uploads
from urbanloc.jobs.requests import Request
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


def check_links(session: Session, request: Request) -> None:
    """Run just before the job, since a folder may have changed while it waited. An upload holds no links."""
    for place in request.locations:
        for name in chain([place], () if place.startswith(S3) else _links(Path(place))):
            if not local_files.is_shared(session, name):
                raise InputError(f"{name} leads outside the runner's URBANLOC_ALLOWED_SOURCES, so nothing was read.")


def _links(place: Path) -> Iterator[str]:
    """Each is yielded before it is followed. A single file's neighbours count, such as its `cameras.csv`."""
    is_folder, visited = place.is_dir(), set()
    for folder, subfolders, names in os.walk(place if is_folder else place.parent, followlinks=True):
        if not is_folder or (target := os.path.realpath(folder)) in visited:
            subfolders.clear()
        else:
            visited.add(target)
        yield from (str(path) for name in subfolders + names if (path := Path(folder, name)).is_symlink())
