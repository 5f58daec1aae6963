"""The methods of `localize`. Each is a module of this package, listed in `options.METHODS`, that is a `Method`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from importlib import import_module
from typing import Literal, Protocol, cast

from urbanloc.ingest import pixels
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Pose, Prior


@dataclass(frozen=True)
class Query:
    name: str
    data: bytes
    """The file."""
    camera: Camera
    """Of the upright image at its full size."""
    camera_source: Literal["given", "exif", "guess"]
    prior: Prior

    def image(self, longest_side: int, gray: bool = False) -> tuple[Array, Camera]:
        """The upright pixels, shrunk if they are larger, and their camera."""
        image = pixels.decode(self.data, longest_side, gray)
        return image, self.camera.resized(image.shape[1], image.shape[0])


Localizer = Callable[[Query], Pose]
"""Raises `Refusal` unless it is sure."""


class Method(Protocol):
    """The driver imports it too, so it leaves models to `load`."""

    NEEDS: str
    """What to do to a region that it cannot serve, such as "ingest buildings"."""

    def published(self, stores: Stores, region: RegionRecord, masks: bool) -> Hashable | None:
        """Names the published versions that it would read, or None if it cannot serve these queries.

        Called once for a batch. Workers keep a localizer for as long as this stays the same.
        """

    def load(self, stores: Stores, region: RegionRecord, masks: bool, published: Hashable) -> Localizer: ...


def method_named(name: str) -> Method:
    return cast(Method, import_module(f"{__name__}.{name}"))
