"""From a request to the call that a job stores, and back."""

import json
import re

from urbanloc.errors import InputError
from urbanloc.ingest.stored import resolved
from urbanloc.jobs.queue.records import Call
from urbanloc.jobs.requests import Request
from urbanloc.jobs.requests.build import Build, Refresh
from urbanloc.jobs.requests.ingest import INGESTS
from urbanloc.jobs.requests.localize import Localize
from urbanloc.storage.database import Database, storable

METHODS: dict[str, type[Request]] = {"build": Build, "refresh": Refresh, "localize": Localize}
METHODS |= {f"ingest_{kind}": request for kind, request in INGESTS.items()}
"""The requests that can be jobs, by the names that are stored."""


def to_call(request: Request) -> Call:
    """Makes every path absolute, since the runner has another working directory."""
    if request.model_fields_set & set(request.not_in_jobs):
        raise InputError("A job writes no files and no overlays. Once it has run, see `urbanloc jobs results --help`.")
    if (paths := type(request).model_fields.get("paths")) and paths.is_required() and not dict(request)["paths"]:
        raise InputError("Name the files or folders to read.")
    try:
        options = json.loads(request.with_locations(_place).model_dump_json(exclude_unset=True, exclude={"region"}))
    except ValueError:
        raise InputError("An option is not valid UTF-8 text.") from None
    method = next(name for name, model in METHODS.items() if isinstance(request, model))
    return Call(method=method, paths=options.pop("paths", []), options=options)


def to_request(region: str, call: Call) -> Request:
    model = METHODS[call.method]
    extras = {"paths": call.paths} | ({"retry_failed": True} if call.retry_failed else {})
    return model.parse(region=region, **call.options | {k: v for k, v in extras.items() if k in model.model_fields})


def _place(path: str) -> str:
    text = path if "\0" in path else resolved(path)
    if storable(text) != text:
        raise InputError(f"{text!r} cannot name a file of a job: it is not valid UTF-8 text.")
    if "://" in text and not re.match(r"s3://[\w.-]+(/|$)", text):
        raise InputError("An address must be of the form s3://bucket/prefix, with no credentials in it.")
    return text


def enqueue(db: Database, region: str, call: Call) -> int:
    with db.transaction():
        job: int = db.value("jobs.add", region=region, call=call.model_dump(mode="json", exclude_defaults=True))
        db.execute("jobs.issue_ticket", job=job)
    return job
