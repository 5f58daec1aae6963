"""The stage `blur`: where each photo shows faces and number plates, found before a viewer asks for it."""

from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.vision.redaction import find_private_areas, largest_side_px


def compute(task: Task) -> Output:
    image = task.image
    rgb = decode(task.stores.blobs.get(image.blob), largest_side_px(image.width, image.height))
    return Output(summary={"areas": find_private_areas(rgb).round(5).tolist()})
