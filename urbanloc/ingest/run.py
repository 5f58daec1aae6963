"""One reading of one source: what every reader is given, and what it reports."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from urbanloc.errors import InputError, WorkerError
from urbanloc.ingest import options
from urbanloc.ingest.listing import Listing, as_text
from urbanloc.ingest.stored import UnreadableError
from urbanloc.ingest.unread import unread_warnings
from urbanloc.options import Options
from urbanloc.storage import regions
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers

if TYPE_CHECKING:
    from shapely import Geometry

log = logging.getLogger(__name__)

READERS: dict[str, tuple[str, type[Options]]] = {
    "photos": ("urbanloc.ingest.photos", options.PhotoOptions),
    "mapillary": ("urbanloc.ingest.mapillary", options.MapillaryOptions),
    "detections": ("urbanloc.ingest.coco", options.DetectionOptions),
    "signs": ("urbanloc.ingest.signs", Options),
    "ortho": ("urbanloc.ingest.ortho", options.OrthoOptions),
    "dsm": ("urbanloc.ingest.dsm", options.DsmOptions),
    "lidar": ("urbanloc.ingest.lidar", options.LidarOptions),
    "buildings": ("urbanloc.ingest.buildings.source", options.BuildingOptions),
    "assets": ("urbanloc.ingest.assets", options.AssetOptions),
    "control": ("urbanloc.ingest.control", options.ControlOptions),
    "streets": ("urbanloc.ingest.streets", options.StreetOptions),
}
"""Each kind's module and options. A kind comes after those whose data it reads."""
MAX_MESSAGES = 1000
TAGS_UPDATED = "tags updated"
"""The count of photos that an older version had misread."""
PIXELS_REMOVED = "pixels removed"
"""The count of photos that are used in place, and whose objects have gone."""


@dataclass
class IngestReport:
    counts: Counter[str] = field(default_factory=Counter)
    """How many were `added`, `updated`, `unchanged`, `skipped` and so on."""
    problems: list[str] = field(default_factory=list)
    """What was skipped, and why. Any of these makes the ingest a partial success."""
    warnings: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    """The problems that are changes which a refresh has held back."""
    may_pass: bool = False
    """Whether a problem may be gone at the next try, with no file changed."""

    @property
    def has_changes(self) -> bool:
        return any(count for outcome, count in self.counts.items() if outcome.endswith(("added", "updated", "removed")))

    @property
    def complete(self) -> bool:
        return not self.problems

    def skip(self, what: str, cause: object) -> None:
        self.counts["skipped"] += 1
        self.may_pass |= isinstance(cause, UnreadableError | WorkerError)
        if len(self.problems) < MAX_MESSAGES:
            self.problems.append(as_text(f"{what}: {cause}"))

    def warn(self, message: str) -> None:
        if len(self.warnings) < MAX_MESSAGES:
            self.warnings.append(as_text(message))

    def name_unread(self, paths: Iterable[str], what: str) -> None:
        for warning in unread_warnings(paths, what):
            self.warn(warning)

    def add(self, other: "IngestReport") -> None:
        self.counts.update(other.counts)
        self.problems += other.problems[: max(0, MAX_MESSAGES - len(self.problems))]
        self.warnings += other.warnings[: max(0, MAX_MESSAGES - len(self.warnings))]
        self.held += other.held
        self.may_pass |= other.may_pass

    def add_failures(self, errors: list[InputError], sources: int | None = None) -> None:
        """Of whole sources. Raises them if that is all the `sources`."""
        if errors and len(errors) == sources:
            raise errors[0] if sources == 1 else InputError("\n".join(map(str, errors)))
        self.problems += [as_text(str(error)) for error in errors]
        self.may_pass |= bool(errors)


@dataclass
class Ingestion:
    stores: Stores
    workers: Workers
    progress: Progress
    report: IngestReport
    region: RegionRecord
    source_id: int
    listing: Listing
    extent: "Geometry | None" = None
    """What the source covers, in longitude and latitude. Readers of images need not set it."""
    is_listed: bool = True
    """Unless it is known what the source holds, it does not count as read."""
    uses: set[Literal["images", "heights"]] = field(default_factory=set)
    """The data of other sources that the outcome rests on. A refresh reads the source again when that changes."""
    added: list[int] | None = None
    """The ids of its new images, if it is known that no other changed. The source's summary then needs only those."""
    may_hold: bool = False
    """Whether a mass change is to be held, as in a refresh that does not accept one."""

    @property
    def location(self) -> str:
        return self.listing.location

    def warn_once(self, message: str) -> None:
        if (told := f"{self.location}: {message}") not in self.report.warnings:
            self.report.warn(told)

    def settle(self, lon: float, lat: float, crs: str | None = None) -> None:
        """Give a region that has no CRS yet the one named, or else the UTM zone of this place."""
        from urbanloc.geo.frame import utm_crs

        if self.region.crs is None:
            self.region = regions.ensure(self.stores.db, self.region.name, crs or utm_crs(lon, lat))
            log.info("The region %s is around %.4f, %.4f, in %s", self.region.name, lon, lat, self.region.crs)
