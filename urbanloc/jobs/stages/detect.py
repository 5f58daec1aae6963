"""Finds street objects of the classes that a photo's labels do not cover."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from urbanloc.errors import ModelError
from urbanloc.ingest import pixels
from urbanloc.ingest.classes import NARROW_LABELS, class_of, prompts_for
from urbanloc.ingest.images import detection_uid
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.detection import panorama, tiles
from urbanloc.vision.detection.found import Found, distinct
from urbanloc.vision.models.hosting import hosted
from urbanloc.vision.models.weights import detector_weights, loading

if TYPE_CHECKING:
    from urbanloc.vision.detection.models import Detector

PHOTOS_AT_ONCE = 16


class Photo(NamedTuple):
    data: bytes
    camera: Camera


def compute_batch(tasks: list[Task]) -> Iterator[Output | Exception]:
    stores, settings = tasks[0].stores, tasks[0].settings
    wanted = settings.classes
    detector = load_detector(settings.detector, wanted, tasks[0].unit.wanted.get("weights"))
    seen = sorted({class_of(label) for label in detector.labels if label not in NARROW_LABELS})
    partly = {class_of(label): f" (except {label})" for label in sorted(detector.labels & NARROW_LABELS)[::-1]}
    summary = {
        "model": settings.detector,
        "unseen": [name + partly.get(name, "") for name in wanted if name not in seen],
    }
    rows = [task.image for task in tasks]
    photos = [
        Photo(
            stores.blobs.get(row.blob), Camera.from_colmap(row.camera_model, row.camera_params, row.width, row.height)
        )
        for row in rows
    ]
    results = detect(detector, photos, settings.min_score, settings.detect_tiles)
    for task, row, found in zip(tasks, rows, results, strict=True):
        if isinstance(found, Exception):
            yield found
        else:
            unlabelled = task.unit.wanted.get("classes", wanted)
            detections = [{"image_id": row.id, **_columns(f)} for f in found if class_of(f.label) in unlabelled]
            searched = [name for name in seen if name in unlabelled]
            inspection = [{"image_id": row.id, "classes": searched}] if searched else []
            yield Output(rows={"detection": detections, "inspection": inspection}, summary=summary)


@hosted
def load_detector(name: str, classes: tuple[str, ...], identity: str | None = None) -> "Detector":
    """It stays loaded until the `identity` of its weights changes."""
    from urbanloc.vision.detection.models import load

    advice = "Choose another with `urbanloc region set REGION detector=NAME_OR_FOLDER`, or go without: detector=none."
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise ModelError(f"Cannot load the detector {name}: a worker has no such folder. {advice}")
    with loading(f"the detector {name}", advice):
        weights = detector_weights(name).at(identity)
        detector = load(weights, prompts_for(classes), lambda label: class_of(label) in classes)
    if not detector.labels:
        raise ModelError(f"The detector {name} knows none of the classes in the setting detect_classes. {advice}")
    return detector


def detect(
    detector: "Detector", photos: Sequence[Photo], min_score: float | None, tiles_across: int | None = None
) -> Iterator[list[Found] | Exception]:
    """Yield what is in each photo. The next photos are decoded while the model works on earlier ones."""
    across = tiles_across or detector.usual_tiles
    with ThreadPoolExecutor(threads.count()) as decoders:
        decoded = zip(photos, decoders.map(partial(_views, detector, across), photos), strict=True)
        while batch := list(islice(decoded, max(1, PHOTOS_AT_ONCE // across))):
            images = [view for _, views in batch if isinstance(views, dict) for view in views.values()]
            results = iter(_detect_in_tiles(detector, images, min_score, across))
            for photo, views in batch:
                if isinstance(views, Exception):
                    yield views
                elif photo.camera.projection == SPHERICAL:
                    yield distinct([f for yaw in views for f in panorama.restore(next(results), photo.camera, yaw)])
                else:
                    yield distinct(next(results))


def _detect_in_tiles(
    detector: "Detector", images: list[Array], min_score: float | None, across: int
) -> list[list[Found]]:
    layouts = [tiles.layout(image.shape[1], image.shape[0], across) for image in images]
    cut = [
        image[top:bottom, left:right]
        for image, windows in zip(images, layouts, strict=True)
        for left, top, right, bottom in windows
    ]
    found = iter(detector.detect(cut, min_score))
    lamps = {label for label in detector.labels if class_of(label) == "street_light"}
    return [list(tiles.restore(list(islice(found, len(windows))), windows, lamps)) for windows in layouts]


def _views(detector: "Detector", across: int, photo: Photo) -> dict[float, Array] | Exception:
    """Decode a photo as finely as its tiles can show, and return its views by their yaw."""
    try:
        if photo.camera.projection == SPHERICAL:
            whole = pixels.decode(photo.data, 4 * detector.side * across)
            side = min(detector.side * across, max(detector.side, panorama.native_side(photo.camera)))
            return panorama.cut(whole, photo.camera, side)
        return {0.0: pixels.decode(photo.data, max(detector.longest_side, detector.side * across))}
    except Exception as error:
        return error


def _columns(found: Found) -> dict[str, Any]:
    columns = {
        "class": class_of(found.label),
        "label": found.label,
        "score": None if found.score is None else round(found.score, 4),
        "box": found.box.round(5).tolist(),
        "outline": None if found.outline is None else found.outline.ravel().round(5).tolist(),
    }
    return columns | {"uid": detection_uid(columns)}
