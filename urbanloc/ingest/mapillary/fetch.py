"""A worker's side: fetch some images' records, detections and pixels, and store them together."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.classes import MAPILLARY_CLASSES
from urbanloc.ingest.mapillary.client import BATCH, THREADS, Client, Record, ServiceError, UnknownIdError
from urbanloc.ingest.mapillary.detections import street_objects
from urbanloc.ingest.mapillary.records import Image
from urbanloc.ingest.options import MapillaryOptions
from urbanloc.ingest.run import IngestReport
from urbanloc.storage import history
from urbanloc.storage.database import as_recordset
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import batched
from urbanloc.vision.camera import PANORAMA


@dataclass(frozen=True)
class FetchRequest:
    client: Client
    region: RegionRecord
    source_id: int
    options: MapillaryOptions
    uids: list[str]
    checkpoint: int | None
    """That of the refresh under way."""


@dataclass
class FetchResult:
    report: IngestReport = field(default_factory=IngestReport)
    stored: dict[int, str] = field(default_factory=dict)
    """The sequence of each image, by its id."""
    gone: list[str] = field(default_factory=list)
    set_aside: Counter[str] = field(default_factory=Counter)
    """How many images cannot be used, by reason."""


class _Pixels(NamedTuple):
    blob: str
    size: tuple[int, int]


class _Parts(NamedTuple):
    detections: list[Record]
    pixels: _Pixels | ServiceError | None


def fetch(stores: Stores, order: FetchRequest) -> FetchResult:
    return _Fetch(stores, order).run()


class _Fetch:
    def __init__(self, stores: Stores, order: FetchRequest) -> None:
        self.stores, self.region, self.source_id = stores, order.region, order.source_id
        self._uids, self._client, self._options = order.uids, order.client, order.options
        self._delivery = FetchResult()
        self.report = self._delivery.report
        self._blobs, self._checkpoint = stores.blobs, order.checkpoint
        self._notes: dict[str, dict[str, Any]] = {}
        stored = stores.db.rows("mapillary.pixels", region=order.region.id, uids=order.uids)
        self._stored = {row.uid: _Pixels(row.blob, (row.width, row.height)) for row in stored}

    def run(self) -> FetchResult:
        fields = [*Image.model_fields, "detections.value", "detections.geometry"]
        with ThreadPoolExecutor(THREADS) as threads:
            uids = self._uids
            if self._options.creators:  # Tiles do not name creators, so ask for that alone first.
                uids = [record["id"] for record in self._records(threads, uids, ["id", "creator", "captured_at"])]
            records = self._records(threads, uids, fields + self._options.pixel_fields * self._options.images)
            parts = list(threads.map(self._parts, records))
        rows, detections, is_inspected = [], [], []
        for record, fetched in zip(records, parts, strict=True):
            if isinstance(fetched, ServiceError):
                self.report.skip(f"image {record['id']}", fetched)
            elif row := self._row(Image(**record), fetched.pixels, bool(fetched.detections)):
                found, unreadable = street_objects(fetched.detections, row["camera_model"] == PANORAMA)
                self.report.counts["detections unreadable"] += unreadable
                rows.append(row)
                detections.append(found)
                is_inspected.append(bool(fetched.detections))
        self._store(rows, detections, is_inspected)
        return self._delivery

    def _store(self, rows: list[Record], detections: list[list[Record]], is_inspected: list[bool]) -> None:
        """The lists have an item for each image. Nothing is computed or fetched while the transaction is open."""
        db = self.stores.db
        with history.recording(db, self._checkpoint, self._checkpoint and self.source_id), db.transaction():
            stored = images.store(self, rows)
            ids = [image_id for image_id, _ in stored]
            found = ({"image_id": id, **each} for id, own in zip(ids, detections, strict=True) for each in own)
            inspected = list(compress(ids, is_inspected))
            images.replace_detections(self, found, ids, inspected=inspected, classes=MAPILLARY_CLASSES)
            notes = {"uids": list(self._notes), "rows": as_recordset(self._notes.values())}
            db.execute("mapillary.note", source=self.source_id, **notes)
        self.report.counts.update(outcome for _, outcome in stored)
        self._delivery.stored = {id: row["sequence"] for id, row in zip(ids, rows, strict=True)}

    def _records(self, threads: ThreadPoolExecutor, uids: list[str], fields: Sequence[str]) -> list[Record]:
        """Of the images that exist and pass the filters."""
        (start, end), creators, wanted = self._options.period, set(self._options.creators), []
        for answers in threads.map(lambda batch: self._client.images(batch, fields), batched(uids, BATCH)):
            for uid, record in answers.items():
                if record is None:
                    self._delivery.gone.append(uid)
                    continue
                if isinstance(record, ServiceError):
                    self.report.skip(f"image {uid}", record)
                    continue
                image = Image(id=uid, creator=record.get("creator"), captured_at=record.get("captured_at"))
                if start <= (image.captured_at or start) < end and (not creators or creators & {*image.creator_names}):
                    wanted.append(record | {"id": uid})
                else:
                    self.report.counts["filtered out"] += 1
                    self._note(image)
        return wanted

    def _parts(self, record: Record) -> _Parts | ServiceError:
        nested = record.get("detections") or {}
        detections = nested.get("data")
        if not detections or "next" in nested.get("paging", {}) or any("geometry" not in d for d in detections):
            try:
                detections = self._client.detections(record["id"])
            except UnknownIdError:
                detections = []
            except ServiceError as error:
                return error
        if record["id"] in self._stored or not self._options.images:
            return _Parts(detections, self._stored.get(record["id"]))
        try:
            return _Parts(detections, self._pixels(record))
        except ServiceError as error:
            return _Parts(detections, error)

    def _pixels(self, record: Record) -> _Pixels | None:
        try:
            return self._download(record)
        except ServiceError:  # Signed addresses expire.
            fresh = self._client.images([record["id"]], ["id", *self._options.pixel_fields])[record["id"]]
            if isinstance(fresh, ServiceError):
                raise
            return self._download(fresh or {})

    def _download(self, record: Record) -> _Pixels | None:
        url = next(filter(None, map(record.get, self._options.pixel_fields)), None)
        if url is None:
            return None
        data = self._client.download(url)
        try:
            pixels.decode(data, longest_side=64)
            with pixels.opened(data) as image:
                is_turned = pixels.orientation_of(image) >= 5
                size = (image.height, image.width) if is_turned else image.size
        except InputError as error:
            raise ServiceError(str(error)) from None
        return _Pixels(self._blobs.put(self.region.prefix, data), size)

    def _row(self, image: Image, fetched: _Pixels | ServiceError | None, has_detections: bool) -> dict[str, Any] | None:
        blob, size = fetched if isinstance(fetched, _Pixels) else (None, None)
        if isinstance(fetched, ServiceError):
            self.report.skip(f"the pixels of image {image.id}", fetched)
        try:
            columns = image.columns(size)
        except InputError as error:
            if not isinstance(fetched, ServiceError):
                self._delivery.set_aside[str(error)] += 1
                self._note(image, set_aside=str(error))
            return None
        self.report.counts.update(["without pixels"] * (self._options.images and fetched is None))
        self._note(image, has_detections=has_detections)
        return columns | {"blob": blob}

    def _note(self, image: Image, set_aside: str | None = None, has_detections: bool = False) -> None:
        facts = {"captured_at": image.captured_at, "creator": image.creator_names, "set_aside": set_aside}
        self._notes[image.id] = facts | {"uid": image.id, "has_detections": has_detections}
