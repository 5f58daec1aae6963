"""Localizes aerial photos on the orthophoto, and on the DSM if there is one."""

from typing import TYPE_CHECKING, Any

from urbanloc.jobs.localize.methods import Localizer, Query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.locating import Pose

if TYPE_CHECKING:
    from urbanloc.vision.aerial.alignment import Matcher

NEEDS = "which takes photos, ingest an orthophoto, and a DSM or LiDAR if you have one, and run `urbanloc build`"


def published(stores: Stores, region: RegionRecord, masks: bool) -> tuple[Any, ...] | None:
    row = None if masks else stores.db.row("references.published", region=region.id)
    return row and (row.total, tuple(row.levels), row.results, row.rasters)


def load(stores: Stores, region: RegionRecord, masks: bool, published: tuple[Any, ...]) -> Localizer:
    from urbanloc.jobs.localize.reference_map import ReferenceMap
    from urbanloc.vision.aerial import alignment
    from urbanloc.vision.aerial.localization import locate
    from urbanloc.vision.models.backbone import backbone
    from urbanloc.vision.pose import Lens

    model, matcher, references = backbone(), learned_matcher(), ReferenceMap(stores, region, *published[:2])

    def localize(query: Query) -> Pose:
        image, camera = query.image(alignment.OPTIONS.longest_side)
        return locate(model, matcher, references, image, Lens.of(camera, query.camera_source), query.prior)

    return localize


def learned_matcher() -> "Matcher | None":
    from urbanloc.vision.aerial.alignment import Matcher
    from urbanloc.vision.models.weights import has_xfeat

    if not has_xfeat():
        return None
    from urbanloc.vision.models.xfeat import lighterglue, xfeat

    return Matcher(xfeat(), lighterglue())
