"""From a call of one of `Region`'s methods to a queued job, and back to its arguments."""

import inspect
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from types import GenericAlias
from typing import Any, get_args, get_origin, get_type_hints

import pydantic
import pydantic_core

from urbanloc.errors import InputError
from urbanloc.ingest.run import READERS
from urbanloc.ingest.stored import resolved
from urbanloc.jobs.queue.records import Call
from urbanloc.jobs.stages.pipeline import stages_for
from urbanloc.platform.api.region import Region
from urbanloc.platform.api.session import PathLike
from urbanloc.storage.database import Database

METHODS = ("build", "refresh", "localize", *(f"ingest_{kind}" for kind in READERS))
PATH_OPTIONS = ("geoid", "photos")
_FOR_RESULTS = ("output", "format", "crs", "overlays")


@cache
def options_model(method: str) -> type[pydantic.BaseModel]:
    """The method's keyword arguments, as a model that checks them and reads them back from JSON."""
    fields: dict[str, Any] = {}
    for parameter in list(inspect.signature(getattr(Region, method)).parameters.values())[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            hints = get_type_hints(get_args(parameter.annotation)[0])
            fields |= {name: (_plain(hint), None) for name, hint in hints.items()}
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            fields[parameter.name] = (_plain(parameter.annotation), parameter.default)
    if method == "localize":
        fields = {name: field for name, field in fields.items() if name not in _FOR_RESULTS}
    config = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model(f"{method.title().replace('_', '')}Options", __config__=config, **fields)


def _plain(hint: Any) -> Any:
    if hint == PathLike | None:
        return str | None
    return GenericAlias(list, get_args(hint)) if get_origin(hint) is Collection else hint


def describe(method: str, paths: Sequence[PathLike], options: Mapping[str, Any]) -> Call:
    """Checks the arguments, and makes every path absolute, since the runner has another working directory."""
    given = {name: _as_given(name, value) for name, value in options.items()}
    if method == "localize" and [name for name in _FOR_RESULTS if given.pop(name, None)]:
        raise InputError("A job writes no files and no overlays. Once it has run, see `urbanloc jobs results --help`.")
    try:
        checked = options_model(method).model_validate(given).model_dump(exclude_unset=True)
        as_json = json.loads(pydantic_core.to_json(checked, inf_nan_mode="strings"))  # `nodata` may be NaN.
    except pydantic.ValidationError as error:
        raise InputError.invalid(error) from None
    except pydantic_core.PydanticSerializationError:
        raise InputError("An option is not valid UTF-8 text.") from None
    stages_for(checked.get("only", ()))
    if not paths and method not in ("build", "refresh", "ingest_mapillary") and not checked.get("mapillary"):
        raise InputError("Name the files or folders to read.")
    return Call(method=method, paths=[place(path) for path in paths], options=as_json)


def _as_given(name: str, value: Any) -> Any:
    if name in PATH_OPTIONS and value is not None:
        return place(value)
    return [value] if isinstance(value, str) and name in ("only", "creators", "organizations") else value


def place(path: PathLike) -> str:
    text = resolved(path) if "\0" not in os.fspath(path) else os.fspath(path)
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise InputError(f"{text!r} cannot name a file of a job: it is not valid UTF-8 text.")
    if "://" in text and not re.match(r"s3://[\w.-]+(/|$)", text):
        raise InputError("An address must be of the form s3://bucket/prefix, with no credentials in it.")
    return text


def places(call: Call) -> list[str]:
    """Every path and address that the call names."""
    return call.paths + [call.options[name] for name in PATH_OPTIONS if call.options.get(name)]


def arguments(call: Call) -> dict[str, Any]:
    return options_model(call.method).model_validate(call.options).model_dump(exclude_unset=True)


def enqueue(db: Database, region: str, call: Call) -> int:
    with db.transaction():
        job: int = db.value("jobs.add", region=region, call=call.model_dump(mode="json", exclude_defaults=True))
        db.execute("jobs.issue_ticket", job=job)
    return job
