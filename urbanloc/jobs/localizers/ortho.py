"""Localizes aerial photos on the orthophoto and the DSM."""

from collections.abc import Hashable

from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores

NEEDS = "give photos, ingest an orthophoto and a DSM, and build"


def published(stores: Stores, region: RegionRecord, masks: bool) -> Hashable | None:
    return None
