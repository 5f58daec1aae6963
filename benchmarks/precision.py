"""How far bfloat16 moves the models' results from float32's, on real photos: `python -m benchmarks.precision`.

The yardstick is float32 on the same photos after they were saved again as JPEG, at quality 90.
"""

import sys
from unittest.mock import patch

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from benchmarks.harness import data, print_table, step
from urbanloc.ingest.classes import CLASSES
from urbanloc.ingest.pixels import decode
from urbanloc.jobs.settings import RegionSettings
from urbanloc.jobs.stages.detect import load_detector
from urbanloc.vision.models import hosting
from urbanloc.vision.models.backbone import backbone

SETS = ("street/mapillary-fisheye", "street/kitti-00/photos", "aerial/fengyuan/queries")
PHOTOS_OF_EACH = 4


def results(photos, in_bfloat16):
    hosting.unload()
    with (
        patch("torch.cuda.is_available", lambda: False),
        patch("torch.cpu._is_avx512_bf16_supported", lambda: in_bfloat16),
        patch("torch.backends.cpu.get_cpu_capability", lambda: "DEFAULT"),
    ):
        features = [backbone().features(cv2.resize(each, (336, 252)), np.ones((18, 24), bool)) for each in photos]
        return np.array(features), load_detector(RegionSettings().detector, CLASSES).detect(photos)


def difference(found, expected):
    def is_kept(box, others):
        alike = np.reshape([other.box for other in others if other.label == box.label], (-1, 4))
        return bool((box_iou(torch.tensor(box.box[None]), torch.tensor(alike)) >= 0.7).any())

    kept = [is_kept(box, others) for boxes, others in zip(expected[1], found[1], strict=True) for box in boxes]
    error = np.linalg.norm(found[0] - expected[0]) / np.linalg.norm(expected[0] - expected[0].mean(1, keepdims=True))
    return {"Error of DINOv2, %": 100 * error, "Boxes lost": f"{kept.count(False)} of {len(kept)}"}


def measure():
    paths = [sorted(data(name).rglob("*.[jJ][pP][gG]"))[:PHOTOS_OF_EACH] for name in SETS]
    photos = [decode(path.read_bytes(), 1024) for of_set in paths for path in of_set]
    saved = [cv2.imdecode(cv2.imencode(".jpg", each, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], 1) for each in photos]
    expected, changed = results(photos, False), {"bfloat16": results(photos, True), "JPEG": results(saved, False)}
    return [{"Change": name} | difference(found, expected) for name, found in changed.items()]


if __name__ == "__main__":
    if not torch.cpu._is_avx512_bf16_supported():
        sys.exit("This processor has no bfloat16.")
    print_table("Differences from float32", step("precision", measure))
