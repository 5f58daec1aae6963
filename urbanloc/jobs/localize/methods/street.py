"""Localizes street photos on the SfM map."""

import math
from typing import TYPE_CHECKING, NamedTuple

from urbanloc.jobs.localize.methods import Localizer, Query
from urbanloc.jobs.settings import parse_settings
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.features import Extractor, extractor_named
from urbanloc.vision.locating import Pose, Refusal
from urbanloc.vision.models.weights import has_xfeat

if TYPE_CHECKING:
    from urbanloc.vision.street.photo import Photo

NEEDS = "which takes photos, ingest street photos that overlap and have GPS positions, and run `urbanloc build`"
STEEPEST_DEG = 50


class Published(NamedTuple):
    """Only the kinds of features: each query looks up the tiles that are published by then."""

    features: str
    use_xfeat: bool


def published(stores: Stores, region: RegionRecord, masks: bool) -> Published | None:
    row = None if masks else stores.db.row("street.features", region=region.id)
    return Published(row.features, row.has_xfeat and has_xfeat()) if row else None


def load(stores: Stores, region: RegionRecord, masks: bool, published: Published) -> Localizer:
    from urbanloc.jobs.localize.street_map import StreetMap
    from urbanloc.vision.models.backbone import backbone
    from urbanloc.vision.street import localization

    street_map = StreetMap(stores, region)
    extractor = extractor_named(published.features, parse_settings(region.settings).aliked_weights)
    backbone()  # The models are loaded here, so that no photo's `seconds` include them.
    if published.use_xfeat:
        from urbanloc.vision.models.xfeat import lighterglue, xfeat

        xfeat()
        lighterglue()

    def localize(query: Query) -> Pose:
        rotation = query.prior.rotation
        if rotation is not None and rotation[2, 2] < -math.sin(math.radians(STEEPEST_DEG)):
            raise Refusal("it looks down too steeply to be a street photo")
        return localization.localize(street_map, read_photo(query, extractor, published.use_xfeat), query.prior)

    return localize


def read_photo(query: Query, sfm_extractor: Extractor, use_xfeat: bool) -> "Photo":
    from urbanloc.vision.models.backbone import backbone
    from urbanloc.vision.street.features import SFM_FEATURES
    from urbanloc.vision.street.photo import Photo

    rgb, camera = query.image(SFM_FEATURES.longest_side(query.camera))
    return Photo.of(rgb, camera, query.camera_source, backbone(), sfm_extractor, use_xfeat)
