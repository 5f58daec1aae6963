"""Images a second of `detect` beside the transformers pipeline, with the same model, photos and device.

    python -m benchmarks.detect [MODEL]

Both start from the JPEG files' bytes and end with boxes, after a warm-up, and see each photo whole, in no tiles.
The pipeline's boxes are the reference for accuracy: a box agrees when the other side has one of the same label
with an IoU of at least 0.7.
"""

import io
import sys
from collections.abc import Callable

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torchvision.ops import box_iou

from benchmarks.harness import data, measured, print_table
from urbanloc.ingest.classes import CLASSES, prompts_for
from urbanloc.jobs.settings import RegionSettings
from urbanloc.jobs.stages.detect import Photo, detect, load_detector
from urbanloc.vision.camera import Camera
from urbanloc.vision.detection.found import Found, distinct
from urbanloc.vision.detection.models import BoxDetector, Detector
from urbanloc.vision.detection.vocabulary import DISTRACTORS, PHRASES

MIN_SCORE = 0.1

Runner = Callable[[list[bytes]], list[list[Found]]]


def ours(detector: Detector) -> Runner:
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [1, 1, 1], 2, 2)
    return lambda files: list(detect(detector, [Photo(file, camera) for file in files], MIN_SCORE, 1))


def peer(model: str, detector: Detector) -> Runner:
    is_closed = isinstance(detector, BoxDetector)
    pipeline = transformers.pipeline(
        "object-detection" if is_closed else "zero-shot-object-detection", model, device=detector.device
    )
    labels = {
        f"a photo of a {phrase}": name
        for name in (*prompts_for(CLASSES), *DISTRACTORS)
        for phrase in PHRASES.get(name, [name])
    }
    arguments = {} if is_closed else {"candidate_labels": list(labels)}

    def run(file: bytes) -> list[Found]:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        found = [
            Found(
                labels.get(each["label"], each["label"]),
                each["score"],
                (np.array(list(each["box"].values())) / (image.size * 2)).clip(0, 1),
            )
            for each in pipeline(image, threshold=MIN_SCORE, **arguments)
        ]
        return distinct([each for each in found if each.label in detector.labels])

    return lambda files: list(map(run, files))


def agreeing(first: list[list[Found]], second: list[list[Found]]) -> str:
    def same(a: Found, b: Found) -> bool:
        return a.label == b.label and float(box_iou(torch.tensor(a.box[None]), torch.tensor(b.box[None]))) >= 0.7

    hits = [any(same(a, b) for b in others) for found, others in zip(first, second, strict=True) for a in found]
    return f"{sum(hits)} of {len(hits)}"


def main() -> None:
    model = sys.argv[1] if len(sys.argv) > 1 else RegionSettings().detector
    detector = load_detector(model, (*CLASSES, "car"))  # Every model finds cars, which gives boxes to compare.
    files = [path.read_bytes() for path in sorted(data("street/mapillary-fisheye").glob("*.jpg"))]
    on_gpu = detector.device.type == "cuda"
    # The pipeline encodes the image once for each prompt, which on a CPU leaves time for few images.
    compared = files if on_gpu or isinstance(detector, BoxDetector) else files[:2]
    rows, results = [], []
    for name, run, photos in (
        ("urbanloc", ours(detector), files * (20 if on_gpu else 1)),
        ("transformers pipeline", peer(model, detector), compared),
    ):
        run(photos[: 16 if on_gpu else 1])
        with measured() as usage:
            results.append(run(photos)[: len(compared)])
        rows.append({"method": name, "images": len(photos), "images/s": len(photos) / usage.seconds})
    for row, found, others in zip(rows, results, results[::-1], strict=True):
        row |= {"speed-up": row["images/s"] / rows[1]["images/s"], "boxes that agree": agreeing(found, others)}
    print_table(f"{model} on {detector.device}, {torch.get_num_threads()} threads", rows)


if __name__ == "__main__":
    main()
