"""Reads detections from COCO JSON: boxes, polygons or run-length masks."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.classes import STREET_CLASSES, TRANSIENT, class_of
from urbanloc.ingest.coco.links import Boxes, link_entries, store_links
from urbanloc.ingest.coco.masks import Mask, mask_outlines, traced
from urbanloc.ingest.coco.photo_names import Photo
from urbanloc.ingest.formats.json_file import read_json
from urbanloc.ingest.listing import Listing, as_text
from urbanloc.ingest.options import DetectionOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import Stored
from urbanloc.vision.arrays import Array

__all__ = ["files_in", "ingest", "mask_outlines"]

MAX_BYTES = 2**30


class _Entry(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    pass


class _Image(_Entry):
    id: str
    file_name: str
    width: pydantic.NonNegativeInt | None = None
    height: pydantic.NonNegativeInt | None = None


class _Category(_Entry):
    id: str
    name: str
    supercategory: Any = None

    @pydantic.field_validator("name")
    @classmethod
    def _tidied(cls, name: str) -> str:
        if "\0" in name or not class_of(name):
            raise ValueError("a category needs a name in letters or digits")
        return " ".join(unicodedata.normalize("NFC", name).split())


class _Annotation(_Entry):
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


class _Document(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any]

    @cached_property
    def by_image(self) -> dict[str, list[Any]]:
        grouped = defaultdict(list)
        for annotation in self.annotations:
            if isinstance(annotation, dict):
                grouped[str(annotation.get("image_id"))].append(annotation)
        return grouped

    @cached_property
    def projects(self) -> set[str]:
        """Roboflow lists its project as a category, and makes that the parent of all the others."""
        parents = [category.supercategory for category in self.categories]
        return {each.name for each in self.categories if each.supercategory == "none" and each.name in parents}

    @cached_property
    def classes(self) -> dict[str, str]:
        """By category id. A name that is none of our classes, such as a sign's code, takes its supercategory's."""
        classes = {}
        for category in self.categories:
            own, parent = class_of(category.name), class_of(str(category.supercategory))
            # A "bicycle" among traffic signs is a sign, but not in a project that is only called so.
            is_own = own in STREET_CLASSES or (own in TRANSIENT and str(category.supercategory) in self.projects)
            classes[category.id] = parent if parent in STREET_CLASSES and not is_own else own
        return classes


def files_in(listing: Listing) -> list[str] | None:
    return None if listing.only else [name for name in listing.files if name.lower().endswith(".json")]


def ingest(run: Ingestion, options: DetectionOptions) -> None:
    document = _load(run.listing.named)
    _check(run.location, document)
    run.uses.add("images")
    listed = {image.id: image for image in document.images}

    def boxes_on(image_id: str, photo: Photo) -> Boxes:
        boxes = []
        for content in document.by_image.get(image_id, ()):
            with suppress(pydantic.ValidationError, InputError):  # It is reported when its turn comes.
                annotation = _Annotation.model_validate(content)
                if document.classes.get(annotation.category_id) not in TRANSIENT:
                    boxes.append(_shape(annotation, _size(listed[image_id], photo), photo)["box"])
        return boxes

    entries = {image.id: as_text(image.file_name) for image in document.images}
    links = link_entries(run, entries, options.photos, boxes_on)
    if entries and not links.photos:
        raise InputError(
            f"{run.location}: none of its photos, such as {document.images[0].file_name}, is in the region "
            f"{run.region.name}. Ingest the photos first.{_advice(document.images[0])}"
        )
    classes = {document.classes[each.id] for each in document.categories if each.name not in document.projects}
    inspected, db = sorted({photo.id for photo in links.photos.values()}), run.stores.db
    with db.transaction():
        db.execute("labels.retire", source=run.source_id, retired=list(links.retired), linked=inspected)
        detections = _detections(run, document, links.photos)
        images.replace_detections(run, detections, inspected=inspected, classes=classes - TRANSIENT)
        store_links(run, entries, links)


def _advice(image: _Image) -> str:
    return " If Roboflow augmented them, export them without." if ".rf." in image.file_name else ""


def _load(path: Stored) -> _Document:
    content = read_json(path, MAX_BYTES)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a COCO data set, which has images, categories and annotations.")
    try:
        return _Document.model_validate(content)
    except pydantic.ValidationError as error:
        raise InputError.invalid(error, f"{path} is not a COCO data set. ") from None


def _check(path: str, document: _Document) -> None:
    for kind, entries in (("images", document.images), ("categories", document.categories)):
        first: dict[str, object] = {}
        if reused := [entry.id for entry in entries if first.setdefault(entry.id, entry) != entry]:
            raise InputError(f"{path} gives the id {reused[0]} to two {kind}. Were two files joined? Ingest each.")


def _check_not_corners(location: str, boxes: list[tuple[float, ...]]) -> None:
    """`boxes` are fractions of their images. Given as two corners, sizes exceed offsets, and many overflow."""
    if boxes:
        offsets, sizes = np.hsplit(np.array(boxes), 2)
        if (sizes > offsets).all() and (offsets + sizes > 1.05).any(axis=1).mean() > 0.25:
            raise InputError(f"{location} seems to give each bbox as two corners. COCO's are left, top, width, height.")


def _base_name(path: str) -> str:
    return PureWindowsPath(path).name


def _detections(run: Ingestion, document: _Document, photos: dict[str, Photo]) -> Iterator[dict[str, Any]]:
    listed = {image.id: image for image in document.images}
    labels = {category.id: category.name for category in document.categories}
    deleted = {_base_name(row.name) for row in run.stores.db.rows("deleted_photos.list", region=run.region.id)}
    boxes, faults, taken = [], [], 0
    for number, content in enumerate(document.annotations, 1):
        try:
            annotation = _Annotation.model_validate(content)
            if annotation.image_id not in listed or annotation.category_id not in labels:
                raise InputError("its image_id or category_id is not listed in the file")
            image, label = listed[annotation.image_id], labels[annotation.category_id]
            if document.classes[annotation.category_id] in TRANSIENT:
                run.report.counts["not street objects"] += 1
                continue
            if image.id not in photos and _base_name(image.file_name) in deleted:
                run.report.counts["of deleted photos"] += 1
                continue
            if image.id not in photos:
                raise InputError(f"its photo {image.file_name} is not in the region")
            size = _size(image, photos[image.id])
            shape = _shape(annotation, size, photos[image.id])
        except pydantic.ValidationError as error:
            faults.append((number, str(InputError.invalid(error))))
        except InputError as error:
            faults.append((number, str(error)))
        else:
            taken += 1
            if annotation.bbox and not shape["outline"] and not annotation.rotation_deg:
                boxes.append(tuple(np.divide(annotation.bbox, np.tile(size, 2))))
            named: dict[str, Any] = {"class": document.classes[annotation.category_id], "label": label}
            named |= {"score": annotation.score, "attributes": _as_json(annotation.attributes)}
            yield {"image_id": photos[image.id].id, **named, **shape}
    # Raising undoes the transaction, so the detections of an earlier reading stay.
    if faults and not taken:
        raise InputError(f"No annotation in {run.location} can be used. In number {faults[0][0]}, {faults[0][1]}.")
    _check_not_corners(run.location, boxes)
    for number, fault in faults:
        run.report.skip(f"{run.location}, annotation {number}", fault)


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


def _size(image: _Image, photo: Photo) -> Array:
    return np.array([image.width or photo.width, image.height or photo.height])


def _shape(annotation: _Annotation, size: Array, photo: Photo) -> dict[str, Any]:
    """The box and outline as fractions of the upright photo, whether it was labelled resized or as stored."""
    parts = [part for part in _outlines(annotation.segmentation, size) if np.ptp(part, axis=0).all()]
    wraps = photo.is_whole_panorama
    if parts:
        parts = _joined_at_seam(parts, size[0]) if wraps else parts
        corners = np.vstack(parts)
    elif annotation.bbox:
        if len(annotation.bbox) != 4:
            raise InputError("its bbox is not four numbers: left, top, width and height")
        left, top, width, height = annotation.bbox
        corners = np.array([[left, top], [left + width, top + height]])
        if min(width, height) <= 0:
            raise InputError("its bbox has no area; a bbox is left, top, width and height")
        if corners.max() <= 1.5:
            raise InputError("its bbox is in fractions of the image, not in pixels")
        if angle := np.radians(annotation.rotation_deg):
            cos, sin = abs(np.cos(angle)), abs(np.sin(angle))
            extent = np.array([cos * width + sin * height, sin * width + cos * height])
            corners = corners.mean(axis=0) + np.array([-extent, extent]) / 2
    else:
        raise InputError("it has neither a bbox nor a segmentation")

    def has_shape(width: int, height: int) -> bool:
        return bool(abs(size[0] / size[1] * height / width - 1) < 0.02)

    orientation = 1 if has_shape(photo.width, photo.height) else photo.orientation
    if orientation >= 5 and not has_shape(photo.height, photo.width):
        orientation = 1
    if orientation < 5 and not has_shape(photo.width, photo.height):
        raise InputError(f"{photo.path} is {photo.width} x {photo.height}, another shape than {size[0]} x {size[1]}")
    corners = pixels.upright(corners / size, orientation)
    box = np.concatenate([corners.min(axis=0), corners.max(axis=0)]).clip(0, (1, 1, 1 + wraps, 1))
    if (box[2:].clip(0, 1) <= box[:2]).any():
        raise InputError("it lies outside its image")
    outline = None
    if parts:
        largest = max(parts, key=images.ring_area)
        outline = pixels.upright(largest / size, orientation).clip(0, (1 + wraps, 1)).ravel().round(6).tolist()
    return {"box": box.round(6).tolist(), "outline": outline}


def _joined_at_seam(parts: list[Array], width: int) -> list[Array]:
    """An object cut in two by a panorama's seam, with its left parts moved beyond the right edge."""
    joined = [part + np.array([width * (part[:, 0].max() < width / 2), 0]) for part in parts]
    return min(parts, joined, key=lambda whole: float(np.ptp(np.vstack(whole)[:, 0])) + (whole is joined))


def _outlines(segmentation: Mask | list[list[float]] | list[float] | None, size: Array) -> list[Array]:
    if isinstance(segmentation, Mask):
        return [outline * size / segmentation.size[::-1] for outline in traced(segmentation)]
    rings: list[Any] = segmentation or []
    if rings and not isinstance(rings[0], list):
        rings = [rings]
    if any(len(ring) % 2 for ring in rings):
        raise InputError("its polygon has an odd number of coordinates")
    return [np.reshape(ring, (-1, 2)) for ring in rings if len(ring) >= 6]
