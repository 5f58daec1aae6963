"""The stage `features`: each photo's keypoints, extracted once."""

from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages.feature_io import pack_features
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.features import extract, extractor_named


def compute(task: Task) -> Output:
    image = task.image
    factor = 2 if image.camera_model == PANORAMA else 1
    rgb = decode(task.stores.blobs.get(image.blob), factor * task.settings.max_image_px)
    extractor = extractor_named(task.settings.features, task.settings.aliked_weights)
    features = extract(rgb, extractor, factor * task.settings.max_keypoints)
    return Output(pack_features(features), summary={"keypoints": len(features.positions)})
