"""Requests as the bodies of routes."""

from typing import Any

import pydantic

from urbanloc.jobs.requests import Request
from urbanloc.options import Options


def body_of(request: type[Request], *in_path: str, **more: Any) -> Any:
    """A model of the request's fields, without those that are in the route's path or that only a local caller has."""
    left_out = {"region", *in_path, *request.not_in_jobs}
    fields: Any = {name: (each.annotation, each) for name, each in request.model_fields.items() if name not in left_out}
    return pydantic.create_model(request.__name__, __base__=Options, __doc__=request.__doc__, **fields | more)
