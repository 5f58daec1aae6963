"""A COCO file, read in one pass. Its images and annotations wait on disk, so that it may be of any size."""

import json
import unicodedata
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest.classes import STREET_CLASSES, TRANSIENT, class_of
from urbanloc.ingest.coco.masks import Mask
from urbanloc.ingest.disk_maps import DiskDict, DiskLists
from urbanloc.ingest.formats.json_file import Element, stream_arrays
from urbanloc.ingest.stored import Stored

CHUNK_ANNOTATIONS, CHUNK_CHARACTERS = 2000, 2**21
"""A worker converts so many in a fraction of a second."""


class Entry(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    pass


class Image(Entry):
    id: str
    file_name: str
    width: pydantic.NonNegativeInt | None = None
    height: pydantic.NonNegativeInt | None = None


class Category(Entry):
    id: str
    name: str
    supercategory: Any = None

    @pydantic.field_validator("name")
    @classmethod
    def _tidied(cls, name: str) -> str:
        if "\0" in name or not class_of(name):
            raise ValueError("a category needs a name in letters or digits")
        return " ".join(unicodedata.normalize("NFC", name).split())


class Annotation(Entry):
    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: Mask | list[list[float]] | list[float] | None = None
    score: float | None = pydantic.Field(
        None, ge=0, le=1, validation_alias=pydantic.AliasChoices("score", "confidence")
    )
    attributes: Any = None

    @property
    def rotation_deg(self) -> float:
        """CVAT turns a box clockwise about its centre."""
        with suppress(TypeError, KeyError, ValueError, OverflowError):
            if np.isfinite(degrees := float(self.attributes["rotation"])):
                return degrees
        return 0


Listed = TypeVar("Listed", Image, Category)


class Chunk(NamedTuple):
    """Consecutive annotations, as they are written."""

    first: int
    """Its number in the file, from 1."""
    texts: list[str]
    image_ids: set[str]


class Document:
    def __init__(self, file: Stored) -> None:
        self._file = file
        self.images, self.chunks = DiskDict[str, Image](), DiskDict[int, Chunk]()
        self.categories: dict[str, Category] = {}
        missing = {"images", "categories", "annotations"}
        for name, elements in stream_arrays(file):
            missing.discard(name)
            if name == "images":
                self._add(self.images, Image, name, elements)
            elif name == "categories":
                self._add(self.categories, Category, name, elements)
            elif name == "annotations":
                self.chunks = DiskDict((chunk.first, chunk) for chunk in _chunks(elements))
        if missing:
            raise InputError(f"{file} is not a COCO data set, since it has no list of {' or '.join(sorted(missing))}.")

    def _add(
        self, entries: MutableMapping[str, Listed], model: type[Listed], name: str, elements: Iterator[Element]
    ) -> None:
        for number, (value, _) in enumerate(elements, 1):
            try:
                entry = model.model_validate(value)
            except pydantic.ValidationError as error:
                where = f"{self._file} is not a COCO data set. In entry {number} of its {name}, "
                raise InputError.invalid(error, where) from None
            if entries.setdefault(entry.id, entry) != entry:
                raise InputError(
                    f"{self._file} gives the id {entry.id} to two {name}. Were two files joined? Ingest each."
                )

    @cached_property
    def by_image(self) -> DiskLists[str, Any]:
        grouped = DiskLists[str, Any]()
        for chunk in self.chunks.values():
            for annotation in map(json.loads, chunk.texts):
                if isinstance(annotation, dict):
                    grouped.add(str(annotation.get("image_id")), annotation)
        return grouped

    @cached_property
    def projects(self) -> set[str]:
        """Roboflow lists its project as a category, and makes that the parent of all the others."""
        parents = [category.supercategory for category in self.categories.values()]
        return {each.name for each in self.categories.values() if each.supercategory == "none" and each.name in parents}

    @cached_property
    def classes(self) -> dict[str, str]:
        """By category id. A name that is none of our classes, such as a sign's code, takes its supercategory's."""
        classes = {}
        for category in self.categories.values():
            own, parent = class_of(category.name), class_of(str(category.supercategory))
            # A "bicycle" among traffic signs is a sign, but not in a project that is only called so.
            is_own = own in STREET_CLASSES or (own in TRANSIENT and str(category.supercategory) in self.projects)
            classes[category.id] = parent if parent in STREET_CLASSES and not is_own else own
        return classes


def _chunks(elements: Iterator[Element]) -> Iterator[Chunk]:
    chunk, characters = Chunk(1, [], set()), 0
    for value, text in elements:
        if len(chunk.texts) == CHUNK_ANNOTATIONS or characters > CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = Chunk(chunk.first + len(chunk.texts), [], set()), 0
        chunk.texts.append(text)
        characters += len(text)
        if isinstance(value, dict):
            chunk.image_ids.add(str(value.get("image_id")))
    if chunk.texts:
        yield chunk
