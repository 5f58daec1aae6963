"""The stage `features`: each photo's keypoints, extracted once."""

from urbanloc.ingest.pixels import decode
from urbanloc.jobs.settings import RegionSettings
from urbanloc.jobs.stage import Output, Task
from urbanloc.storage.blobs import pack
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.features import Extractor, extract, sift


def compute(task: Task) -> Output:
    image = task.stores.db.row("images.by_id", image=task.unit.image_id)
    factor = 2 if image.camera_model == PANORAMA else 1
    rgb = decode(task.stores.blobs.get(image.blob), factor * task.settings.max_image_px)
    features = extract(rgb, _extractor(task.settings), factor * task.settings.max_keypoints)
    return Output(pack(vars(features)), summary={"keypoints": len(features.positions)})


def _extractor(settings: RegionSettings) -> Extractor:
    if settings.features == "sift":
        return sift
    from urbanloc.vision.learned import aliked

    return aliked(settings.aliked_weights)
