"""Scenes as blobs."""

from collections.abc import Iterable

from urbanloc.storage.blobs import BlobStore, pack, unpack
from urbanloc.vision.scene import Scene


def pack_scene(scene: Scene) -> bytes:
    return pack(vars(scene))


def load_scene(blobs: BlobStore, keys: Iterable[str]) -> Scene:
    """The scenes that `align` stored for some tiles, side by side, in the region's frame."""
    return Scene.joined([Scene.from_arrays(unpack(blobs.get(key))) for key in keys])
