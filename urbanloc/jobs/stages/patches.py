"""The stage `patches`: the backbone's view of each posed photo, as it is and, for one in three, restyled."""

import zlib

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.blobs import pack, unpack
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.street import quantization
from urbanloc.vision.street.light import restyled
from urbanloc.vision.street.patches import PATCH_PX, Layout, describe

RESTYLED_SHARE = 1 / 3


def compute(task: Task) -> Output:
    image = task.image
    layout = Layout.of(Camera.from_colmap(image.camera_model, image.camera_params, image.width, image.height))
    cut = layout.cut(decode(task.stores.blobs.get(image.blob), 2 * PATCH_PX * max(layout.rows, layout.columns)))
    random = np.random.default_rng(zlib.crc32(image.uid.encode()))
    styles = [cut, restyled(cut, random)] if random.random() < RESTYLED_SHARE else [cut]
    patches = np.stack([describe(backbone(), layout, style) for style in styles])
    return Output(pack(quantization.encode("patches", patches), compress=True))


def unpack_patches(blob: bytes) -> Array:
    """By style, patch and channel. The photo as it is comes first."""
    if "patches_levels" not in (arrays := unpack(blob)):  # A photo that fails keeps the result of an older version.
        raise InputError("the patches of one of its photos are out of date")
    return quantization.decode("patches", arrays)
