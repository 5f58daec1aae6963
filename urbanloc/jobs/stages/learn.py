"""Trains the region's own model on its labels, reviews and pictures of signs, and checks each part on held-out ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from urbanloc.ingest import pixels
from urbanloc.ingest.classes import class_of
from urbanloc.jobs.stages import detect
from urbanloc.jobs.stages.redetect import load_photo
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.blobs import pack, unpack
from urbanloc.storage.database import Row
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.detection.found import Found
from urbanloc.vision.learning.boxes import average_precision, without_post
from urbanloc.vision.learning.classifier import train_classifier
from urbanloc.vision.learning.detector import LabelledPhoto, train_detector
from urbanloc.vision.learning.features import describe_boxes
from urbanloc.vision.learning.model import RegionModel, family
from urbanloc.vision.learning.options import CHECK, LIMITS, SIGNS, TEMPLATES
from urbanloc.vision.learning.samples import Labels
from urbanloc.vision.learning.signs import choose_types, describe_picture, describe_signs
from urbanloc.vision.learning.templates import Example, train_templates
from urbanloc.vision.models.backbone import backbone

Summary = dict[str, Any]
NOT_FOR_HEAD = ("reviews", "examples", "pictures")


def compute(task: Task) -> Output:
    backbone()
    model = RegionModel()
    summary: Summary = {"replaces": [], "adds": [], "rejects": [], "sign_types": 0}
    examples = task.stores.db.rows("learn.examples", region=task.region.id, most=LIMITS.example_boxes)
    if classes := task.unit.wanted.get("classes"):
        model = replace(model, **_reuse_or_learn_head(task, classes, summary))
    if any(row.kind == "added" for row in examples):
        model = replace(model, **_learn_templates(task, examples, summary))
    model = replace(model, **_learn_classes(task, examples, summary))
    model = replace(model, **_learn_sign_types(task, summary))
    return Output(pack(model.to_arrays()), summary=summary)


def _reuse_or_learn_head(task: Task, classes: list[str], summary: Summary) -> dict[str, Any]:
    """The head takes minutes to train, and no review or picture bears on it."""
    inputs = {name: str(value) for name, value in task.unit.wanted.items() if name not in NOT_FOR_HEAD}
    summary["head_inputs"], last = dict(sorted(inputs.items())), task.unit.summary or {}
    if last.get("head_inputs") != inputs:
        return _learn_head(task, classes, summary)
    summary |= {"heads": last["heads"], "replaces": last["replaces"]}
    model = RegionModel.from_arrays(unpack(task.stores.blobs.get(task.unit.blob)))
    return {"head": model.head, "head_classes": model.head_classes}


def _learn_head(task: Task, classes: list[str], summary: Summary) -> dict[str, Any]:
    db, photos = task.stores.db, []
    rows = db.rows("learn.labelled_photos", region=task.region.id, classes=classes, most=LIMITS.photos)
    for row in rows:
        given = db.rows("learn.boxes", image=row.id, classes=classes)
        boxes, names = np.reshape([each.box for each in given], (-1, 4)), [classes.index(each.name) for each in given]
        labels = Labels(boxes, np.array(names, int), np.isin(classes, row.searched))
        photos.append(LabelledPhoto(partial(load_photo, task.stores.blobs, row), labels))
    # Neighbouring photos show the same objects, so two whole stretches are held out.
    is_held = np.arange(len(rows)) * 2 * LIMITS.folds // len(rows) % LIMITS.folds == LIMITS.folds // 2
    training, held_out = ([photos[index] for index in np.flatnonzero(mask)] for mask in (~is_held, is_held))
    head, found = train_detector(training, held_out, task.seed)
    by_default = _detect_by_default(task, [rows[index] for index in np.flatnonzero(is_held)])
    summary["heads"] = {}
    for index, name in enumerate(classes):
        tested = [number for number, photo in enumerate(held_out) if photo.labels.searched[index]]
        truth = [held_out[number].labels.boxes[held_out[number].labels.classes == index] for number in tested]
        own = average_precision([found[number][index] for number in tested], truth)
        default = average_precision([_of_class(by_default[number], name) for number in tested], truth)
        summary["heads"][name] = {"ap": round(own, 2), "default_ap": round(default, 2), "boxes": sum(map(len, truth))}
        if sum(map(len, truth)) >= CHECK.min_boxes and own > default and own >= CHECK.min_ap:
            summary["replaces"].append(name)
    return {"head": head, "head_classes": np.array(classes)} if summary["replaces"] else {}


def _detect_by_default(task: Task, rows: list[Row]) -> list[list[Found]]:
    settings = task.settings
    photos = [
        detect.Photo(
            task.stores.blobs.get(row.blob),
            Camera.from_colmap(row.camera_model, row.camera_params, row.width, row.height),
        )
        for row in rows
    ]
    detector = detect.load_detector(settings.detector, settings.classes)
    found = detect.detect(detector, photos, settings.min_score, settings.detect_tiles)
    return [[] if isinstance(each, Exception) else each for each in found]


def _of_class(found: list[Found], name: str) -> tuple[Array, Array]:
    own = [each for each in found if class_of(each.label) == name]
    return np.array([each.score or 1 for each in own]), np.reshape([each.box for each in own], (-1, 4))


def _learn_templates(task: Task, rows: list[Row], summary: Summary) -> dict[str, Any]:
    rows = [row for row in rows if row.kind == "added"]
    classes, objects = sorted({row.name for row in rows}), list(dict.fromkeys(row.object_id for row in rows))
    loaders = {row.image_uid: partial(load_photo, task.stores.blobs, row) for row in rows}
    boxes = [without_post(np.array(row.box), row.name, np.array([row.width, row.height])) for row in rows]
    examples = [
        Example(loaders[row.image_uid], box, classes.index(row.name), objects.index(row.object_id))
        for row, box in zip(rows, boxes, strict=True)
    ]
    templates, is_found = train_templates(examples, task.seed)
    names, summary["templates"] = np.array([row.name for row in rows]), {}
    for name in classes:
        own = is_found[names == name]
        summary["templates"][name] = {"found": int(own.sum()), "boxes": len(own)}
        if own.mean() >= TEMPLATES.min_recall:
            summary["adds"].append(name)
    is_used = np.isin(classes, summary["adds"])
    return {"templates": templates.of_classes(is_used), "template_classes": np.array(classes)} if is_used.any() else {}


def _learn_classes(task: Task, rows: list[Row], summary: Summary) -> dict[str, Any]:
    """Learn what is false, and how to tell apart the look-alike classes that people have shown examples of."""
    names, kinds = np.array([row.name for row in rows], str), np.array([row.kind for row in rows], str)
    is_false, is_shown = kinds == "rejected", np.isin(kinds, ["added", "confirmed"])
    rejected, shown = np.unique(names[is_false]), np.unique(names[is_shown])
    families = [family(name) for name in shown]
    alike = shown[[families.count(each) > 1 for each in families]] if summary["adds"] else shown[:0]
    if not len(rejected) + len(alike):
        return {}
    descriptors, parts = _describe(task, rows), {"rejected_classes": rejected, "look_alike_classes": alike}
    summary["rejects"], classifiers = rejected.tolist(), {}
    if len(rejected):
        classifiers["rejections"] = train_classifier(descriptors, is_false[:, None] & (names[:, None] == rejected))[0]
    if len(alike):
        classifiers["look_alikes"] = train_classifier(descriptors[is_shown], names[is_shown, None] == alike)[0]
    return parts | classifiers


def _learn_sign_types(task: Task, summary: Summary) -> dict[str, Any]:
    db, region = task.stores.db, task.region.id
    rows = db.rows("learn.typed_signs", region=region, min_px=LIMITS.min_sign_px, most=LIMITS.signs)
    labels, descriptors = [row.label for row in rows], [_describe(task, rows, as_signs=True)] if rows else []
    for picture in db.rows("learn.pictures", region=region):
        with pixels.opened(task.stores.blobs.get(picture.blob)) as image:
            descriptors.append(describe_picture(np.array(image)))
        labels += [picture.label] * len(descriptors[-1])
    if not labels:
        return {}
    types, index = np.unique(labels, return_inverse=True)
    classifier, held_out = train_classifier(np.concatenate(descriptors), np.eye(len(types))[index], SIGNS.length_scale)
    chosen = choose_types(held_out)[: len(rows)]
    summary["sign_types"] = len(types)
    summary["signs"] = {
        "boxes": len(rows),
        "sure": int((chosen >= 0).sum()),
        "right": int((chosen == index[: len(rows)]).sum()),
    }
    return {"signs": classifier, "sign_types": types}


def _describe(task: Task, rows: Sequence[Row], as_signs: bool = False) -> Array:
    """Return a descriptor of each row's box. The rows of one photo come together."""
    parts = []
    for group in (list(group) for _, group in groupby(rows, lambda row: row.blob)):
        image, boxes = load_photo(task.stores.blobs, group[0]).image, np.array([row.box for row in group])
        descriptors = describe_boxes(image, boxes)
        parts.append(describe_signs(image, boxes, descriptors) if as_signs else descriptors)
    return np.concatenate(parts)
