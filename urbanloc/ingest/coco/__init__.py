"""Reads detections from COCO JSON: boxes, polygons or run-length masks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest import images
from urbanloc.ingest.classes import TRANSIENT
from urbanloc.ingest.coco.conversion import ConversionTask, Target, convert
from urbanloc.ingest.coco.document import Annotation, Chunk, Document
from urbanloc.ingest.coco.links import Boxes, link_entries, store_links
from urbanloc.ingest.coco.masks import mask_outlines
from urbanloc.ingest.coco.overwrites import review_overwritten
from urbanloc.ingest.coco.photo_names import Photo
from urbanloc.ingest.coco.shapes import shape_of, size_of
from urbanloc.ingest.disk_maps import DiskDict
from urbanloc.ingest.distribute import distribute
from urbanloc.ingest.listing import Listing, as_text
from urbanloc.ingest.options import DetectionOptions
from urbanloc.ingest.run import Ingestion, IngestReport

__all__ = ["files_in", "ingest", "mask_outlines"]

FEW_CHUNKS = 10
"""So few are converted sooner than a cluster's workers start."""


def files_in(listing: Listing) -> list[str] | None:
    return None if listing.only else [name for name in listing.files if name.lower().endswith(".json")]


def ingest(run: Ingestion, options: DetectionOptions) -> None:
    document, db = Document(run.listing.named), run.stores.db
    run.uses.add("images")
    entries = DiskDict((key, as_text(image.file_name)) for key, image in document.images.items())
    listed = (each for each in document.categories.values() if each.name not in document.projects)
    classes = {document.classes[category.id] for category in listed} - TRANSIENT
    with db.transaction():
        links = link_entries(run, entries, options.photos, partial(_boxes_on, document))
        if entries and not links.photos:
            name = next(iter(entries.values()))
            advice = " If Roboflow augmented them, export them without." if ".rf." in name else ""
            raise InputError(
                f"{run.location}: none of its photos, such as {name}, is in the region {run.region.name}. "
                f"Ingest the photos first.{advice}"
            )
        review_overwritten(run, links)
        inspected = sorted(photo.id for photo in links.photos.values())
        db.execute("labels.retire", source=run.source_id, retired=list(links.retired), linked=inspected)
        images.replace_detections(run, _detections(run, document, links.photos), inspected=inspected, classes=classes)
        store_links(run, entries, links)


def _boxes_on(document: Document, image_id: str, photo: Photo) -> Boxes:
    boxes, size = [], size_of(document.images[image_id], photo)
    for content in document.by_image[image_id]:
        with suppress(pydantic.ValidationError, InputError):  # It is reported when its turn comes.
            annotation = Annotation.model_validate(content)
            if document.classes.get(annotation.category_id) not in TRANSIENT:
                boxes.append(shape_of(annotation, size, photo)["box"])
    return boxes


def _detections(run: Ingestion, document: Document, photos: Mapping[str, Photo]) -> Iterator[dict[str, Any]]:
    names = {key: (document.classes[key], category.name) for key, category in document.categories.items()}
    deleted = {_base_name(row.name) for row in run.stores.db.rows("deleted_photos.list", region=run.region.id)}

    def task_of(chunk: Chunk) -> ConversionTask:
        listed = ((image, photos.get(image.id)) for image in map(document.images.get, chunk.image_ids) if image)
        targets = {
            image.id: Target(image, photo, not photo and _base_name(image.file_name) in deleted)
            for image, photo in listed
        }
        return ConversionTask(chunk, targets, names)

    count, taken, boxes, report, first_fault = len(document.chunks), 0, Counter[str](), IngestReport(), None
    workers = run.workers if count > FEW_CHUNKS else None
    results = distribute(run.stores, workers, convert, map(task_of, document.chunks.values()), count)
    for done, (_, result) in enumerate(results, 1):
        if isinstance(result, Exception):
            raise result
        yield from result.detections
        taken += len(result.detections)
        boxes += result.boxes
        report.counts += result.left_out
        for number, fault in result.faults:
            first_fault = first_fault or f"In number {number}, {fault}."
            report.skip(f"{run.location}, annotation {number}", fault)
        if workers:
            run.progress("detections", done, count)
    # Raising undoes the transaction, so the detections of an earlier reading stay.
    if first_fault and not taken:
        raise InputError(f"No annotation in {run.location} can be used. {first_fault}")
    if boxes["sizes over offsets"] == boxes["plain"] and boxes["overflow"] > boxes["plain"] / 4:
        raise InputError(f"{run.location} seems to give each bbox as two corners. COCO's are left, top, width, height.")
    run.report.add(report)


def _base_name(path: str) -> str:
    return PureWindowsPath(path).name
