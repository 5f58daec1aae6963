"""Gives a command the fields of a model as its arguments and options."""

import inspect
from collections.abc import Callable, Collection
from datetime import date
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from urbanloc.errors import InputError
from urbanloc.options import HAS_COMMAS, Options

_FLAGS = {
    "asset_class": "class",
    "creators": "creator",
    "displaced_m": "displaced",
    "drop_classes": "drop-class",
    "layers": "layer",
    "organizations": "organization",
    "reviewer": "by",
    "sigma_m": "sigma",
    "size_m": "size",
    "within_m": "within",
}
"""The options that are not spelt as their fields are."""
_METAVARS = {"bbox": "W,S,E,N", "near": "LON,LAT[,ALT]", "rename": "THEIRS=OURS", "stretch": "BLACK WHITE"}
_METAVARS |= {"format": "FORMAT", "only": "PRODUCT", "object_id": "ID", "object_class": "[CLASS]", "path": "FILE"}
_METAVARS |= dict.fromkeys(("captured_on", "since", "until"), "YYYY-MM-DD") | {"region": "REGION"}

Command = Callable[..., None]


def taking(model: type[Options], *arguments: str, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command gets the fields that the user set as `**options`. Those not named as `arguments` are options."""
    fields = {name: field for name, field in model.model_fields.items() if name not in without}
    names = [*arguments, *(name for name in fields if name not in arguments)]
    taken = [_parameter(name, fields[name], name in arguments) for name in names]

    def decorate(function: Command) -> Command:
        def command(_context: typer.Context, **values: Any) -> None:
            for name, field in fields.items():
                if getattr(_context.get_parameter_source(name), "name", "") == "DEFAULT":
                    del values[name]
                elif get_origin(field.annotation) is dict:
                    values[name] = _pairs(name, values[name])
            function(**values)

        own = [
            p.replace(kind=p.KEYWORD_ONLY)
            for p in inspect.signature(function).parameters.values()
            if p.name != "options"
        ]
        context = inspect.Parameter("_context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
        vars(command)["__signature__"] = inspect.Signature([context, *taken, *own])
        command.__doc__ = function.__doc__ or model.__doc__
        return command

    return decorate


def _parameter(name: str, field: FieldInfo, is_argument: bool) -> inspect.Parameter:
    kind, flag = (
        str if HAS_COMMAS in field.metadata else _typed(field.annotation),
        _FLAGS.get(name, name.replace("_", "-")),
    )
    described: dict[str, Any] = {"help": field.description, "metavar": _METAVARS.get(name)}
    flags = f"--{flag}/--no-{flag}" if field.default is True else f"--{flag}"
    marker = typer.Argument(**described) if is_argument else typer.Option(flags, **described)
    default = inspect.Parameter.empty if field.is_required() else None if field.default in ((), {}) else field.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[kind, marker], default=default)


def _typed(annotation: Any) -> Any:
    """The type by which typer reads a value. The model checks it."""
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if origin in (Annotated, Union, UnionType):
        return _typed(parts[0])
    if origin is dict or ... in parts:
        return list.__class_getitem__(_typed(parts[0]))
    if origin is tuple:
        return tuple.__class_getitem__(tuple(map(_typed, parts)))
    return str if annotation is date else annotation


def _pairs(name: str, pairs: list[str]) -> dict[str, str]:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"Write --{name} as {_METAVARS.get(name, 'NAME=VALUE')}, not {bare[0]!r}.")
    return dict(pair.rsplit("=", 1) for pair in pairs)
