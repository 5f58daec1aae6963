"""The stage `verify`: a second look, in its best views, at each hypothesis that is doubtful or a sign."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from urbanloc.ingest import pixels
from urbanloc.jobs.stages.fusion_inputs import FusionInputs, load_fusion_inputs, load_looks, pack_looks
from urbanloc.jobs.stages.halos import CANDIDATES_M
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.work import batched
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.detection import crops
from urbanloc.vision.detection.vocabulary import SIGN_BACK
from urbanloc.vision.fusion import SecondLooks, choose_second_looks
from urbanloc.vision.fusion.class_priors import get_class_priors
from urbanloc.vision.models.hosting import hosted
from urbanloc.vision.models.weights import detector_weights, loading

if TYPE_CHECKING:
    from urbanloc.vision.detection.verifier import Verifier

_MARGIN_M = 2 * CANDIDATES_M  # A hypothesis just past the last candidate may still suppress one as its duplicate.
_ROUNDS = 2  # The first looks change which rays meet, and the hypotheses that are new then need theirs.
_PHOTOS_AT_ONCE = 32


def compute(task: Task) -> Output:
    if not (inputs := load_fusion_inputs(task)):
        return Output()
    west, south, east, north = task.tile.bounds(_MARGIN_M)

    def is_wanted(positions: Array) -> Array:
        return np.asarray(((positions[:, :2] > (west, south)) & (positions[:, :2] < (east, north))).all(axis=1))

    # A look depends on its detection alone, so a tile that gains a photo pays only for the new ones.
    recipe = repr([task.unit.wanted.get(name) for name in ("version", "verifier", "weights", "detect_classes")])
    earlier, classes = load_looks(task, inputs, recipe), np.array([*task.settings.classes, SIGN_BACK])
    known = dict(zip(earlier.detection.tolist(), earlier.log_odds, strict=True))
    looks = SecondLooks(np.zeros(0, int), classes, np.zeros((0, len(classes))))
    for _ in range(_ROUNDS):
        chosen = choose_second_looks(inputs.views, inputs.detections, inputs.points, looks, inputs.by_model, is_wanted)
        if not len(chosen):
            break
        if len(new := np.setdiff1d(chosen, np.array(list(known), int))):
            known.update(zip(new.tolist(), np.vstack(list(_look(task, inputs, new))).round(2), strict=True))
        detection = np.append(looks.detection, chosen)
        looks = SecondLooks(detection, classes, np.array([known[index] for index in detection.tolist()]))
    return Output(pack_looks(looks, inputs, recipe), summary={"looks": len(looks.detection)})


def _look(task: Task, inputs: FusionInputs, chosen: Array) -> Iterator[Array]:
    """Yield the log odds of the `chosen` detections, which are in the order of their photos, some photos at a time."""
    verifier = load_verifier(task.settings.verifier, task.settings.classes, task.unit.wanted.get("weights"))
    by_photo = np.split(chosen, np.flatnonzero(np.diff(inputs.detections.view[chosen])) + 1)
    for batch in batched(by_photo, _PHOTOS_AT_ONCE):
        images = [inputs.image_ids[inputs.detections.view[rows[0]]] for rows in batch]
        files = [task.stores.blobs.get(task.stores.db.row("images.by_id", image=image).blob) for image in images]
        cut = threads.pool(threads.count()).map(partial(_crops, inputs, verifier.side), files, batch)
        yield from verifier.log_odds([crop for of_photo in cut for crop in of_photo])


@hosted
def load_verifier(name: str, classes: tuple[str, ...], identity: str | None = None) -> "Verifier":
    """It stays loaded until the `identity` of its weights changes."""
    from urbanloc.vision.detection.verifier import Verifier

    advice = "Choose another with `urbanloc region set REGION verifier=NAME_OR_FOLDER`, or go without: verifier=none."
    with loading(f"the verifier {name}", advice):
        return Verifier(detector_weights(name).at(identity), (*classes, SIGN_BACK))


def _crops(inputs: FusionInputs, side: int, file: bytes, rows: Array) -> list[Array]:
    """Cut a crop for each of one photo's detections."""
    photo, boxes = pixels.decode(file), inputs.detections.boxes[rows]
    in_pixels, priors = boxes * np.tile(photo.shape[1::-1], 2), get_class_priors(inputs.detections.classes[rows])
    return [
        crops.cut(photo, crops.crop_window(box, prior["flat"], prior["headed"]), side, wraps=right > 1)
        for box, prior, right in zip(in_pixels, priors, boxes[:, 2], strict=True)
    ]
