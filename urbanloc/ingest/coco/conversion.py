"""A worker's task: turn some annotations into rows of `detection`."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest.classes import TRANSIENT
from urbanloc.ingest.coco.document import Annotation, Chunk, Image
from urbanloc.ingest.coco.photo_names import Photo
from urbanloc.ingest.coco.shapes import shape_of, size_of
from urbanloc.ingest.listing import as_text
from urbanloc.storage.stores import Stores


class Target(NamedTuple):
    image: Image
    photo: Photo | None
    is_deleted: bool


class ConversionTask(NamedTuple):
    chunk: Chunk
    targets: dict[str, Target]
    """By image id."""
    names: dict[str, tuple[str, str]]
    """The class and the label, by category id."""


@dataclass
class Conversion:
    detections: list[dict[str, Any]] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)
    """With each annotation's number."""
    left_out: Counter[str] = field(default_factory=Counter)
    boxes: Counter[str] = field(default_factory=Counter)
    """How many are `plain`, and of those, how many have `sizes over offsets` and `overflow`, as two corners would."""


def convert(_: Stores, task: ConversionTask) -> Conversion:
    result = Conversion()
    for number, text in enumerate(task.chunk.texts, task.chunk.first):
        try:
            _add(result, Annotation.model_validate(json.loads(text)), task)
        except pydantic.ValidationError as error:
            result.faults.append((number, str(InputError.invalid(error))))
        except InputError as error:
            result.faults.append((number, str(error)))
    return result


def _add(result: Conversion, annotation: Annotation, task: ConversionTask) -> None:
    if annotation.image_id not in task.targets or annotation.category_id not in task.names:
        raise InputError("its image_id or category_id is not listed in the file")
    (image, photo, is_deleted), (name, label) = task.targets[annotation.image_id], task.names[annotation.category_id]
    if name in TRANSIENT or (photo is None and is_deleted):
        result.left_out["not street objects" if name in TRANSIENT else "of deleted photos"] += 1
        return
    if photo is None:
        raise InputError(f"its photo {image.file_name} is not in the region")
    shape = shape_of(annotation, size := size_of(image, photo), photo)
    if annotation.bbox and not shape["outline"] and not annotation.rotation_deg:
        (left, top, width, height), (right, bottom) = annotation.bbox, (1.05 * size).tolist()
        result.boxes["plain"] += 1
        result.boxes["sizes over offsets"] += width > left and height > top
        result.boxes["overflow"] += left + width > right or top + height > bottom
    facts = {"class": name, "label": label, "score": annotation.score, "attributes": _as_json(annotation.attributes)}
    result.detections.append({"image_id": photo.id, **facts, **shape})


def _as_json(attributes: Any) -> str | None:
    """Text for a `jsonb` column, which takes no NUL, no half of a surrogate pair and no NaN."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {as_text(key): cleaned(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        if isinstance(value, float) and not np.isfinite(value):
            return None
        return as_text(value) if isinstance(value, str) else value

    return json.dumps(cleaned(attributes)) if attributes else None
