"""An ingest reads local files by their path, which is what later refreshes read. So its runner must see them."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from urbanloc.errors import InputError
from urbanloc.ingest.stored import S3
from urbanloc.jobs.queue import uploads
from urbanloc.jobs.queue.records import Call
from urbanloc.jobs.session import Session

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
    if elsewhere and (own := [path for path in paths if not is_shared(session, str(path))]):
        raise InputError(f"The job may run on {elsewhere}, but {own[0]} is on {here}. {_ADVICE}")
    files = (next((Path(top, names[0]) for top, _, names in os.walk(path) if names), path) for path in paths)
    witnesses = [name for name in map(str, files) if name.isprintable()]
    return call.model_copy(update={"submitted_on": here, "witnesses": witnesses})


def check_witnesses(call: Call) -> None:
    """For a runner that started after the submission, or that lacks a folder which all are said to have."""
    here = socket.gethostname()
    if call.submitted_on != here and (unseen := [name for name in call.witnesses if not os.path.lexists(name)]):
        raise InputError(f"The runner on {here} cannot see {unseen[0]}, which is on {call.submitted_on}. {_ADVICE}")


def is_shared(session: Session, path: str) -> bool:
    """Whether it is an upload, or in a place that every runner is to read."""
    return is_inside(path, [*session.settings.allowed_sources, uploads.location(session.stores, "")])


def is_inside(path: str, roots: Sequence[str]) -> bool:
    spelt = _spelling(path)
    return any(spelt.startswith(_spelling(root)) for root in roots)


def _spelling(path: str) -> str:
    """With links followed, and one slash at the end."""
    return (path if path.startswith(S3) else os.path.realpath(path)).rstrip("/") + "/"
