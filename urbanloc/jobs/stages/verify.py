"""The stage `verify`: a second look, in its best views, at each hypothesis that the detector is unsure of."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from urbanloc.ingest import pixels
from urbanloc.jobs.stages.fusion_inputs import FusionInputs, load_fusion_inputs, pack_looks
from urbanloc.jobs.stages.halos import CANDIDATES_M
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.detection import crops
from urbanloc.vision.fusion import choose_second_looks
from urbanloc.vision.fusion.class_priors import get_class_priors
from urbanloc.vision.models.weights import detector_weights, loading

if TYPE_CHECKING:
    from urbanloc.vision.detection.verifier import Verifier

_MARGIN_M = 2 * CANDIDATES_M  # A hypothesis just past the last candidate may still suppress one as its duplicate.
_PHOTOS_AT_ONCE = 32


def compute(task: Task) -> Output:
    if not (inputs := load_fusion_inputs(task)):
        return Output()
    west, south, east, north = task.tile.bounds(_MARGIN_M)

    def is_wanted(positions: Array) -> Array:
        return np.asarray(((positions[:, :2] > (west, south)) & (positions[:, :2] < (east, north))).all(axis=1))

    chosen = choose_second_looks(inputs.views, inputs.detections, inputs.points, inputs.by_model, is_wanted)
    if not len(chosen):
        return Output()
    classes = task.settings.classes
    verifier = load_verifier(task.settings.verifier, classes, task.unit.wanted.get("weights"))
    by_photo = np.split(chosen, np.flatnonzero(np.diff(inputs.detections.view[chosen])) + 1)
    log_odds = []
    for start in range(0, len(by_photo), _PHOTOS_AT_ONCE):
        batch = by_photo[start : start + _PHOTOS_AT_ONCE]
        images = [inputs.image_ids[inputs.detections.view[rows[0]]] for rows in batch]
        files = [task.stores.blobs.get(task.stores.db.row("images.by_id", image=image).blob) for image in images]
        cut = threads.pool(threads.count()).map(
            lambda file, rows: _crops(file, inputs, rows, verifier.side), files, batch
        )
        log_odds.append(verifier.log_odds([crop for of_photo in cut for crop in of_photo]))
    blob = pack_looks(inputs.detection_ids[chosen], classes, np.concatenate(log_odds))
    return Output(blob, summary={"looks": len(chosen)})


@lru_cache(maxsize=1)
def load_verifier(name: str, classes: tuple[str, ...], identity: str | None = None) -> "Verifier":
    """It stays loaded until the `identity` of its weights changes."""
    from urbanloc.vision.detection.verifier import Verifier

    advice = "Choose another with `urbanloc region set REGION verifier=NAME_OR_FOLDER`, or go without: verifier=none."
    with loading(f"the verifier {name}", advice):
        return Verifier(detector_weights(name).at(identity), classes)


def _crops(file: bytes, inputs: FusionInputs, rows: Array, side: int) -> list[Array]:
    """Cut a crop for each of one photo's detections."""
    photo, boxes = pixels.decode(file), inputs.detections.boxes[rows]
    in_pixels, priors = boxes * np.tile(photo.shape[1::-1], 2), get_class_priors(inputs.detections.classes[rows])
    return [
        crops.cut(photo, crops.crop_window(box, prior["flat"], prior["headed"]), side, wraps=right > 1)
        for box, prior, right in zip(in_pixels, priors, boxes[:, 2], strict=True)
    ]
