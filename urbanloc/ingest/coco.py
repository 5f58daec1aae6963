"""Reads detections from COCO JSON: boxes, polygons or run-length masks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
import pydantic
from pycocotools import mask as run_lengths

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.cameras_csv import normal_name
from urbanloc.ingest.classes import TRANSIENT, class_of
from urbanloc.ingest.run import Ingestion, ReaderOptions
from urbanloc.storage.database import Row
from urbanloc.vision.arrays import Array

MAX_BYTES = 2**30


class Options(ReaderOptions):
    photos: str | None = None
    """The folder that the photos were ingested from, where several have photos of these names."""


class _Entry(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    pass


class _Image(_Entry):
    id: str
    file_name: str
    width: pydantic.NonNegativeInt | None = None
    height: pydantic.NonNegativeInt | None = None


class _Category(_Entry):
    id: str
    name: str = pydantic.Field(pattern=r"^[^\x00]*\w[^\x00]*$")


class _Mask(_Entry):
    size: tuple[pydantic.PositiveInt, pydantic.PositiveInt]
    counts: list[pydantic.NonNegativeInt] | str


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float] | tuple[()] | None = None
    segmentation: _Mask | list[list[float]] | list[float] | None = None
    score: float | None = None


class _Document(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any]


def ingest(run: Ingestion, options: Options) -> None:
    document = _load(Path(run.location))
    photos = _find_photos(run, document.images, options.photos)
    images.replace_detections(run, _detections(run, document, photos))


def _load(path: Path) -> _Document:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB. Split it.")
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a COCO data set, which has images, categories and annotations.")
    try:
        return _Document.model_validate(content)
    except pydantic.ValidationError as error:
        raise InputError.invalid(error, f"{path} is not a COCO data set. ") from None


def _find_photos(run: Ingestion, listed: list[_Image], folder: str | None) -> dict[str, Row]:
    """The ingested photo for each COCO id: the one whose path ends most alike, then the one nearest the file."""
    paths = {image.id: PurePosixPath(normal_name(image.file_name).replace("\0", "")) for image in listed}
    by_stem = defaultdict(list)
    for row in run.stores.db.rows("images.ending_in", region=run.region.id, stems=[p.stem for p in paths.values()]):
        if folder is None or Path(row.path).is_relative_to(folder):
            by_stem[PurePosixPath(row.path).stem.lower()].append(row)

    def likeness(path: PurePosixPath, row: Row) -> tuple[int, int]:
        ends = [PurePosixPath(each).parts[::-1] for each in (str(path).lower(), row.path.lower())]
        starts = [PurePosixPath(each).parts for each in (run.location, row.path)]
        return _shared(*ends), _shared(*starts)

    found = {}
    for coco_id, path in paths.items():
        ranked = sorted(by_stem[path.stem.lower()], key=lambda row: likeness(path, row), reverse=True)
        if len(ranked) > 1 and likeness(path, ranked[0]) == likeness(path, ranked[1]):
            raise InputError(
                f"{run.location}: {path} may be {ranked[0].path} or {ranked[1].path}. Say which folder with --photos."
            )
        if ranked:
            found[coco_id] = ranked[0]
    if listed and not found:
        raise InputError(
            f"{run.location}: none of its photos, such as {listed[0].file_name}, is in the region {run.region.name}. "
            "Ingest the photos first."
        )
    return found


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def _detections(run: Ingestion, document: _Document, photos: dict[str, Row]) -> Iterator[dict[str, Any]]:
    listed = {image.id: image for image in document.images}
    labels = {category.id: category.name.strip() for category in document.categories}
    for number, content in enumerate(document.annotations, 1):
        try:
            annotation = _Annotation.model_validate(content)
            if annotation.image_id not in listed or annotation.category_id not in labels:
                raise InputError("its image_id or category_id is not listed in the file")
            image, label = listed[annotation.image_id], labels[annotation.category_id]
            if class_of(label) in TRANSIENT:
                run.report.counts["not street objects"] += 1
                continue
            if image.id not in photos:
                raise InputError(f"its photo {image.file_name} is not in the region")
            shape = _shape(annotation, image, photos[image.id])
        except pydantic.ValidationError as error:
            run.report.skip(f"{run.location}, annotation {number}", InputError.invalid(error))
        except InputError as error:
            run.report.skip(f"{run.location}, annotation {number}", error)
        else:
            named = {"class": class_of(label), "label": label, "score": annotation.score}
            yield {"image_id": photos[image.id].id, **named, **shape}


def _shape(annotation: _Annotation, image: _Image, photo: Row) -> dict[str, Any]:
    """The box and outline as fractions of the upright photo, whether it was labelled resized or as stored."""
    size = np.array([image.width or photo.width, image.height or photo.height])
    parts = _outlines(annotation.segmentation, size)
    if parts:
        corners = np.vstack(parts)
    elif annotation.bbox:
        left, top, width, height = annotation.bbox
        corners = np.array([[left, top], [left + width, top + height]])
        if min(width, height) <= 0:
            raise InputError("its bbox has no area; a bbox is left, top, width and height")
        if corners.max() <= 1.5:
            raise InputError("its bbox is in fractions of the image, not in pixels")
    else:
        raise InputError("it has neither a bbox nor a segmentation")

    def has_shape(width: int, height: int) -> bool:
        return bool(abs(size[0] / size[1] * height / width - 1) < 0.02)

    orientation = 1 if has_shape(photo.width, photo.height) else photo.orientation
    if orientation >= 5 and not has_shape(photo.height, photo.width):
        orientation = 1
    if orientation < 5 and not has_shape(photo.width, photo.height):
        raise InputError(
            f"{image.file_name} is {photo.width} x {photo.height}, another shape than {size[0]} x {size[1]}"
        )
    corners = pixels.upright(corners / size, orientation)
    box = np.concatenate([corners.min(axis=0), corners.max(axis=0)]).clip(0, 1)
    if (box[2:] <= box[:2]).any():
        raise InputError("it lies outside its image")
    outline = None
    if parts:
        largest = max(parts, key=lambda part: cv2.contourArea(part.astype(np.float32)))
        outline = pixels.upright(largest / size, orientation).clip(0, 1).ravel().round(6).tolist()
    return {"box": box.round(6).tolist(), "outline": outline}


def _outlines(segmentation: _Mask | list[list[float]] | list[float] | None, size: Array) -> list[Array]:
    if isinstance(segmentation, _Mask):
        return [outline * size / segmentation.size[::-1] for outline in mask_outlines(_decode(segmentation))]
    rings: list[Any] = segmentation or []
    if rings and not isinstance(rings[0], list):
        rings = [rings]
    if any(len(ring) % 2 for ring in rings):
        raise InputError("its polygon has an odd number of coordinates")
    return [np.reshape(ring, (-1, 2)) for ring in rings if len(ring) >= 6]


def _decode(mask: _Mask) -> Array:
    height, width = mask.size
    if height * width > pixels.MAX_PIXELS:
        raise InputError(f"its mask is larger than the limit of {pixels.MAX_PIXELS // 10**6} megapixels")
    try:
        if isinstance(mask.counts, str):
            return np.ascontiguousarray(run_lengths.decode({"size": [height, width], "counts": mask.counts}))
        if sum(mask.counts) == height * width:
            filled = np.repeat(np.arange(len(mask.counts)) % 2, mask.counts).astype(np.uint8)
            return np.ascontiguousarray(filled.reshape(width, height).T)
    except ValueError:
        pass
    raise InputError("its run lengths do not add up to its size")


def mask_outlines(mask: Array) -> list[Array]:
    """Polygons along the outer edges of a mask's pixels."""
    # Each set pixel stands for its four corners.
    corners = cv2.dilate(np.pad(mask, ((0, 1), (0, 1))), np.ones((2, 2), np.uint8), anchor=(1, 1))
    contours = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [contour.reshape(-1, 2).astype(float) for contour in contours]
