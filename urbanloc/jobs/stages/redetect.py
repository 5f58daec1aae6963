"""Searches a photo with what the region has learned, and revises the detections that it has."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from urbanloc.ingest import pixels
from urbanloc.ingest.images import detection_uid
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.blobs import BlobStore, unpack
from urbanloc.storage.database import Row
from urbanloc.vision.learning.features import Photo
from urbanloc.vision.learning.model import Box, RegionModel

PHOTO_PX = 2048  # Crops are cut from a photo of this size, and from a panorama of twice this.


def compute(task: Task) -> Output:
    db, image = task.stores.db, task.unit.image_id
    model = _load_model(task.stores.blobs, db.row("learn.current", region=task.region.id).blob)
    rows, replaced = db.rows("redetect.boxes", image=image), task.unit.wanted.get("classes", [])
    before = [Box(row.name, row.label, row.score, np.array(row.box), row.is_given, row.may_label) for row in rows]
    after = [replace(box) for box in before]
    new = model.revise(load_photo(task.stores.blobs, db.row("images.by_id", image=image)), after, replaced)
    # Templates find only the likes of their examples, so their misses count only for a class that nothing else finds.
    searched = sorted({*replaced, *set(model.matched_classes) - set(task.settings.classes)})
    revisions = [
        {"detection_id": row.id, "label": box.label, "score": box.score and round(box.score, 4)}
        for row, box in zip(rows, after, strict=True)
        if (box.label, box.score) != (row.label, row.score)
    ]
    return Output(
        rows={
            "detection": [{"image_id": image, **_columns(box)} for box in new],
            "revision": revisions,
            "inspection": [{"image_id": image, "classes": searched}] if searched else [],
        }
    )


def load_photo(blobs: BlobStore, image: Row) -> Photo:
    is_panorama = image.camera_model == "EQUIRECTANGULAR"
    return Photo(pixels.decode(blobs.get(image.blob), PHOTO_PX * (1 + is_panorama)), is_panorama)


@lru_cache(maxsize=1)
def _load_model(blobs: BlobStore, key: str) -> RegionModel:
    return RegionModel.from_arrays(unpack(blobs.get(key)))


def _columns(box: Box) -> dict[str, Any]:
    score, corners = round(box.score or 0, 4), box.box.round(5).tolist()
    columns = {"class": box.name, "label": box.label, "score": score, "box": corners, "outline": None}
    return columns | {"uid": detection_uid(columns)}
