"""One reading of one source: what every reader is given, and what it reports.

A reader is the module that `READERS` names. It has a pydantic model `Options`, which is remembered with the
source, and a function `ingest(run: Ingestion, options: Options)`.
"""

import logging
from collections import Counter
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pydantic

from urbanloc.errors import InputError
from urbanloc.storage import regions
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers

if TYPE_CHECKING:
    from shapely import Geometry

log = logging.getLogger(__name__)

READERS = {
    "photos": "urbanloc.ingest.photos",
    "detections": "urbanloc.ingest.coco",
    "mapillary": "urbanloc.ingest.mapillary",
    "ortho": "urbanloc.ingest.ortho",
    "dsm": "urbanloc.ingest.dsm",
    "lidar": "urbanloc.ingest.lidar",
    "buildings": "urbanloc.ingest.buildings",
    "assets": "urbanloc.ingest.assets",
}
MAX_MESSAGES = 1000


class ReaderOptions(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


@dataclass
class IngestReport:
    counts: Counter[str] = field(default_factory=Counter)
    """How many were `added`, `updated`, `unchanged`, `skipped` and so on."""
    problems: list[str] = field(default_factory=list)
    """What was skipped, and why. Any of these makes the ingest a partial success."""
    warnings: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.problems

    def skip(self, what: str, cause: object) -> None:
        self.counts["skipped"] += 1
        if len(self.problems) < MAX_MESSAGES:
            self.problems.append(f"{what}: {cause}")

    def warn(self, message: str) -> None:
        if len(self.warnings) < MAX_MESSAGES:
            self.warnings.append(message)


@dataclass
class Ingestion:
    stores: Stores
    workers: Workers
    progress: Progress
    report: IngestReport
    region: RegionRecord
    source_id: int
    location: str
    extent: "Geometry | None" = None
    """What the source covers, in longitude and latitude. Readers of images need not set it."""

    def settle(self, lon: float, lat: float, crs: str | None = None) -> None:
        """Give a region that has no CRS yet the one named, or else the UTM zone of this place."""
        from urbanloc.geo.frame import utm_crs

        if self.region.crs is None:
            self.region = regions.ensure(self.stores.db, self.region.name, crs or utm_crs(lon, lat))
            log.info("The region %s is around %.4f, %.4f, in %s", self.region.name, lon, lat, self.region.crs)


def read_source(
    stores: Stores,
    workers: Workers,
    progress: Progress,
    report: IngestReport,
    region_name: str,
    kind: str,
    location: str,
    options: dict[str, Any],
) -> None:
    """Read a source into a region, creating the region if need be, and remember the source for refreshes."""
    reader, db = import_module(READERS[kind]), stores.db
    try:
        checked = reader.Options(**options)
    except pydantic.ValidationError as error:
        raise InputError.invalid(error) from None
    is_new_region = regions.find(db, region_name) is None
    region = regions.ensure(db, region_name, None)
    source = db.row(
        "regions.remember_source",
        region=region.id,
        kind=kind,
        location=location,
        options=checked.model_dump(mode="json"),
    )
    run = Ingestion(stores, workers, progress, report, region, source.id, location)
    counted_before = _taken(report)
    try:
        with stores.writing(region):
            reader.ingest(run, checked)
    except InputError:
        if source.is_new and _taken(report) == counted_before:
            db.execute("regions.remove_source", region=region.id, source=source.id)
            if is_new_region:
                db.execute("regions.remove_if_empty", region=region.id)
        raise
    db.execute("regions.finish_source", source=source.id, extent=None if run.extent is None else run.extent.wkb)
    if is_new_region:
        log.info("Created the region %s", region_name)


def _taken(report: IngestReport) -> int:
    return report.counts["added"] + report.counts["updated"]
