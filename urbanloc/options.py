"""The base of every model of options, and the kinds of value that each interface spells in its own way."""

import os
import re
from datetime import date
from typing import Annotated, Any, Self

import pydantic

from urbanloc.errors import InputError

PathLike = str | os.PathLike[str]


class Options(
    pydantic.BaseModel,
    extra="forbid",
    frozen=True,
    use_attribute_docstrings=True,
    defer_build=True,
    ser_json_inf_nan="strings",
):
    """A field's docstring is its help, on the command line and in OpenAPI."""

    @classmethod
    def parse(cls, /, **given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            raise InputError.invalid(error) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _none_is_the_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None or name not in cls.model_fields}

    def values_of(self, part: type["Options"]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in part.model_fields if name in type(self).model_fields}


def _path_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_path_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _split_at_commas(value: Any) -> Any:
    """A query string's parameter arrives as a list of one text."""
    text = value[0] if isinstance(value, list) and len(value) == 1 else value
    try:
        return [float(part) for part in text.split(",")] if isinstance(text, str) else value
    except ValueError:
        raise ValueError(f"give numbers with commas between them, such as 11.5,48.1, not {text!r}") from None


def _first_day(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{4}(-\d\d?-\d\d?)?", value):
        return date(*map(int, f"{value}-1-1".split("-")[:3]))
    return value


IS_LOCATION = pydantic.BeforeValidator(_path_text)
"""Marks the fields that name files to read. A job makes them absolute, and HTTP confines them."""
HAS_COMMAS = pydantic.BeforeValidator(_split_at_commas)
ONE_OR_MORE = pydantic.BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Location = Annotated[str | None, IS_LOCATION]
Locations = Annotated[tuple[str, ...], IS_LOCATION]
Numbers = Annotated[tuple[float, ...] | None, HAS_COMMAS]
Day = Annotated[date | None, pydantic.BeforeValidator(_first_day)]
"""A year alone stands for its first day."""
