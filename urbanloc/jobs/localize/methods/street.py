"""Localizes street photos on the SfM map, by recognizing its buildings."""

import math
from typing import TYPE_CHECKING

import cv2

from urbanloc.jobs.localize.methods import Localizer, Query
from urbanloc.jobs.settings import RegionSettings, parse_settings
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.features import extractor_named
from urbanloc.vision.locating import Pose, Refusal

if TYPE_CHECKING:
    from urbanloc.vision.street.photo import Photo

NEEDS = "which takes photos, ingest street photos that overlap and have GPS positions, and run `urbanloc build`"
STEEPEST_DEG = 50
MAX_PIXELS = 700_000
"""Of a photo, and a panorama has twice as many. Finding keypoints takes most of a query's time."""


def published(stores: Stores, region: RegionRecord, masks: bool) -> str | None:
    """Only the kind of features: each query looks up the tiles that are published by then."""
    return None if masks else stores.db.value("street.features", region=region.id)


def load(stores: Stores, region: RegionRecord, masks: bool, published: str) -> Localizer:
    from urbanloc.jobs.localize.street_map import StreetMap
    from urbanloc.vision.models.backbone import backbone
    from urbanloc.vision.street.locate import locate

    settings = parse_settings(region.settings).model_copy(update={"features": published})
    street_map = StreetMap(stores, region)
    backbone()  # The models are loaded here, so that no photo's `seconds` include them.
    extractor_named(settings.features, settings.aliked_weights)

    def localize(query: Query) -> Pose:
        rotation = query.prior.rotation
        if rotation is not None and rotation[2, 2] < -math.sin(math.radians(STEEPEST_DEG)):
            raise Refusal("it looks down too steeply to be a street photo")
        cores = threads.count()
        with threads.spread():  # The search is many small steps, which several libraries' threads only slow.
            cv2.setNumThreads(cores)  # But SIFT outlasts the backbone that runs beside it, and can use its core then.
            return locate(street_map, read_photo(query, settings), query.prior)

    return localize


def read_photo(query: Query, settings: RegionSettings) -> "Photo":
    from urbanloc.vision.models.backbone import backbone
    from urbanloc.vision.street.photo import Photo

    extractor = extractor_named(settings.features, settings.aliked_weights)
    budget = _factor(query) * settings.max_keypoints
    return Photo.of(*read_pixels(query, settings), query.camera_source, backbone(), extractor, budget)


def read_pixels(query: Query, settings: RegionSettings) -> tuple[Array, Camera]:
    short, long = sorted((query.camera.width, query.camera.height))
    return query.image(
        min(_factor(query) * settings.max_image_px, math.isqrt(_factor(query) * MAX_PIXELS * long // short))
    )


def _factor(query: Query) -> int:
    return 2 if query.camera.projection == SPHERICAL else 1
