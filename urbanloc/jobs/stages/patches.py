"""The stage `patches`: the backbone's view of each posed photo, as it is and, for every other one, restyled."""

import zlib

import numpy as np

from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.blobs import pack, unpack
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.street.light import restyled
from urbanloc.vision.street.patches import PATCH_PX, Layout, describe

RESTYLED_SHARE = 0.5
STEP_SIGMAS = 0.335
"""Each channel is stored in 4 bits. This step gives a normal distribution the least error: 11% of its sigma."""


def compute(task: Task) -> Output:
    image = task.image
    layout = Layout.of(Camera.from_colmap(image.camera_model, image.camera_params, image.width, image.height))
    cut = layout.cut(decode(task.stores.blobs.get(image.blob), 2 * PATCH_PX * max(layout.rows, layout.columns)))
    random = np.random.default_rng(zlib.crc32(image.uid.encode()))
    styles = [cut, restyled(cut, random)] if random.random() < RESTYLED_SHARE else [cut]
    patches = np.stack([describe(backbone(), layout, style) for style in styles])
    means, steps = patches.mean(axis=1, keepdims=True), STEP_SIGMAS * patches.std(axis=1, keepdims=True) + 1e-6
    levels = ((patches - means) / steps + 8).clip(0, 15).astype(np.uint8)
    return Output(pack({"levels": levels[..., ::2] << 4 | levels[..., 1::2], "means": means, "steps": steps}))


def unpack_patches(blob: bytes) -> Array:
    """By style, patch and channel. The photo as it is comes first."""
    arrays = unpack(blob)
    if "patches" in arrays:  # Version 0.1 stored 8 bits.
        return np.asarray(arrays["patches"] * arrays["steps"])
    levels = np.stack([arrays["levels"] >> 4, arrays["levels"] & 15], axis=-1).reshape(*arrays["levels"].shape[:2], -1)
    return np.asarray((levels - np.float32(7.5)) * arrays["steps"] + arrays["means"])
