"""Localizes aerial photos on the orthophoto and the DSM."""

from typing import Any

from urbanloc.jobs.localize.methods import Localizer, Query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.locating import Pose

NEEDS = "which takes photos, ingest an orthophoto and a DSM or LiDAR that overlap, and run `urbanloc build`"


def published(stores: Stores, region: RegionRecord, masks: bool) -> tuple[Any, ...] | None:
    row = None if masks else stores.db.row("references.published", region=region.id)
    return row and (row.total, tuple(row.levels), row.results, row.rasters)


def load(stores: Stores, region: RegionRecord, masks: bool, published: tuple[Any, ...]) -> Localizer:
    from urbanloc.jobs.localize.reference_map import ReferenceMap
    from urbanloc.vision.aerial.refine import LONGEST_SIDE
    from urbanloc.vision.aerial.search import locate
    from urbanloc.vision.models.backbone import backbone

    model, references = backbone(), ReferenceMap(stores, region, *published[:2])

    def localize(query: Query) -> Pose:
        return locate(model, references, *query.image(LONGEST_SIDE), query.camera_source, query.prior)

    return localize
