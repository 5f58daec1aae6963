"""The one way by which a stored photo's pixels leave urbanloc: with faces and plates blurred, unless for an admin."""

import threading
from dataclasses import dataclass

import cachetools
import numpy as np

from urbanloc.errors import ModelError, NotFoundError, UnavailableError
from urbanloc.ingest.pixels import decode, opened, orientation_of
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.redaction import blur, find_private_areas, largest_side_px

REMEMBERED_PHOTOS = 10_000
"""A process keeps the areas of this many photos that no build has searched. They take about a kilobyte each."""
WITHHELD = "The photo is withheld, because it cannot be blurred."
_one_search = threading.Lock()


@dataclass(frozen=True)
class Photo:
    key: str
    data: bytes
    size: tuple[int, int]
    wraps: bool
    """Whether it is a panorama."""
    is_private: bool
    areas: Array | None
    """What to blur, if that is known yet."""

    def pixels(self, longest_side: int) -> Array:
        """RGB, shrunk to `longest_side` or less. It may run the detector, and needs no database."""
        if not self.is_private:
            return decode(self.data, longest_side)
        areas = _search(self) if self.areas is None else self.areas
        return blur(decode(self.data, min(longest_side, largest_side_px(*self.size))), areas)


def load_photo(stores: Stores, region: RegionRecord, image_id: int, *, blurred: bool = True) -> Photo:
    row = stores.db.row("blur.photo", region=region.id, image=image_id)
    if not (row and row.blob):
        raise NotFoundError(f"The region {region.name} has no stored photo {image_id}.")
    areas = None if row.areas is None else np.reshape(row.areas, (-1, 5))
    size, wraps = (row.width, row.height), row.camera_model == PANORAMA
    return Photo(row.blob, stores.blobs.get(row.blob), size, wraps, blurred, areas)


def blurred_picture(data: bytes) -> Array:
    """RGB, of a picture that is not stored."""
    with opened(data) as image:
        size = image.size if orientation_of(image) < 5 else image.size[::-1]
    rgb = decode(data, largest_side_px(*size))
    return blur(rgb, _areas_in(rgb))


@cachetools.cached(cachetools.LRUCache(REMEMBERED_PHOTOS), key=lambda photo: photo.key, condition=threading.Condition())
def _search(photo: Photo) -> Array:
    return _areas_in(decode(photo.data, largest_side_px(*photo.size)))


def _areas_in(rgb: Array) -> Array:
    try:
        with _one_search:
            return find_private_areas(rgb)
    except ModelError as error:
        raise UnavailableError(f"{WITHHELD} {error}") from error
