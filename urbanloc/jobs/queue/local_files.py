"""An ingest reads local files by their path, which is what later refreshes read. So its runner must see them."""

import os
import socket
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from urbanloc.errors import InputError
from urbanloc.ingest.links import real_prefix
from urbanloc.jobs.queue import uploads
from urbanloc.jobs.queue.records import Call
from urbanloc.jobs.session import Session
from urbanloc.storage.database import Database

_ADVICE = (
    "Ingest without --detach, which copies what workers need to the store; or put the files on S3, or in a folder "
    "that every runner mounts, and name that in URBANLOC_ALLOWED_SOURCES."
)


def submitted(session: Session, call: Call, locations: Sequence[str]) -> Call:
    """Notes a file in each local folder, so that a runner does not take an empty mount point for the folder."""
    here, paths = socket.gethostname(), [Path(name) for name in locations if "://" not in name]
    if missing := [path for path in paths if not os.path.lexists(path)]:
        raise InputError(f"There is no file or folder {missing[0]}.")
    # Whoever reaches an embedded server is on its machine, by whatever name.
    elsewhere = not session.server and session.stores.db.value("jobs.runner_elsewhere", node=here)
    if elsewhere and (own := [path for path in paths if not is_inside(str(path), shared_prefixes(session))]):
        raise InputError(f"The job may run on {elsewhere}, but {own[0]} is on {here}. {_ADVICE}")
    files = (next((Path(top, names[0]) for top, _, names in os.walk(path) if names), path) for path in paths)
    witnesses = [name for name in map(str, files) if name.isprintable()]
    return call.model_copy(update={"submitted_on": here, "witnesses": witnesses})


def check_witnesses(call: Call) -> None:
    """For a runner that started after the submission, or that lacks a folder which all are said to have."""
    here = socket.gethostname()
    if call.submitted_on != here and (unseen := [name for name in call.witnesses if not os.path.lexists(name)]):
        raise InputError(f"The runner on {here} cannot see {unseen[0]}, which is on {call.submitted_on}. {_ADVICE}")


def has_better_runner(db: Database, ticket: int) -> bool:
    """Whether a refresh needs files that this machine lacks, and a runner is up where they were last read."""
    return not all(
        _is_there(row.location) for row in db.rows("jobs.read_elsewhere", ticket=ticket, node=socket.gethostname())
    )


def _is_there(location: str) -> bool:
    """An empty folder is taken for a mount point with nothing mounted."""
    return Path(location).is_file() or any(names or folders for _, folders, names in islice(os.walk(location), 1))


def shared_prefixes(session: Session) -> list[str]:
    """Of the uploads, and of the places that every runner is to read."""
    return list(map(real_prefix, [*session.settings.allowed_sources, uploads.location(session.stores, "")]))


def is_inside(path: str, roots: Sequence[str]) -> bool:
    return real_prefix(path).startswith(tuple(map(real_prefix, roots)))
