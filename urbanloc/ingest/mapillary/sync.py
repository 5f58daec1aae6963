"""The driver's side: check the stored images, have the missing ones fetched, and forget the deleted ones."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import chain, takewhile
from typing import Any

from urbanloc.ingest import holds, images
from urbanloc.ingest.classes import MAPILLARY_CLASSES
from urbanloc.ingest.mapillary.client import BATCH, THREADS, Client, ServiceError
from urbanloc.ingest.mapillary.fetch import FetchRequest, FetchResult, fetch
from urbanloc.ingest.options import MapillaryOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.storage import history
from urbanloc.storage.database import Row
from urbanloc.storage.work import batched

ORDER_SIZE = 4 * BATCH
MAX_FAILURES = 3
"""Orders in a row that bring nothing, before the service is taken to be down."""
MAX_UNKNOWN = 1000
"""Ids that are all unknown, before the rest are not tried."""
CHECK_INTERVAL = timedelta(hours=20)
"""A large source's images are checked this often, so by every nightly refresh. In between, it only gets new ones."""
FEW_IMAGES = 20_000
"""So many are checked in seconds, so every reading does it."""
BRIEF_ORDERS = 3


class Sync:
    def __init__(self, run: Ingestion, client: Client, options: MapillaryOptions) -> None:
        self._run, self._client, self._options, self._db = run, client, options, run.stores.db
        self._gone: list[str] = []
        self._answered = 0
        self._failures = 0
        self._sequences: set[str] = set()

    def run(self) -> None:
        run, db = self._run, self._db
        now, checked_at = db.row("mapillary.begin_check", source=run.source_id, interval=CHECK_INTERVAL, few=FEW_IMAGES)
        if checked_at:
            run.added = []
        else:
            db.execute("mapillary.analyze_listing")
            self._check_stored()
        try:
            self._fetch_wanted()
        finally:
            self._place()
        sequences = None if run.added is None else list(self._sequences)
        db.execute(
            "mapillary.mark_inspected", source=run.source_id, classes=sorted(MAPILLARY_CLASSES), sequences=sequences
        )
        if self._gone and (self._answered or not checked_at):  # Otherwise only a check can tell whose fault it is.
            self._forget_gone()
        if checked_at or run.is_listed:
            db.execute("mapillary.end_check", source=run.source_id, checked_at=checked_at or now)

    def _place(self) -> None:
        run = self._run
        if (
            run.added is None
            or run.report.counts["updated"]
            or (run.added and not images.place_added(run, self._sequences))
        ):
            run.added = None
            images.place(run)

    @property
    def _is_worth_going_on(self) -> bool:
        return self._failures < MAX_FAILURES and bool(self._answered or len(self._gone) < MAX_UNKNOWN)

    def _check_stored(self) -> None:
        """Ask only whether each still exists, since tiles go on listing deleted images, and for what it lacked."""
        run = self._run
        rounds = batched(batched(self._db.stream("mapillary.stored", source=run.source_id), BATCH), THREADS)
        with ThreadPoolExecutor(THREADS) as threads:
            for batches in takewhile(lambda _: self._is_worth_going_on, rounds):
                try:
                    states = dict(chain.from_iterable(threads.map(self._check, batches)))
                except ServiceError as error:
                    run.report.problems.append(f"the check for deleted images: {error}. Run the command again later.")
                    run.is_listed = False
                    break
                counts = Counter(states.values())
                self._gone += [uid for uid, state in states.items() if state == "gone"]
                self._answered += counts.total() - counts["gone"]
                run.report.counts["unchanged"] += counts["unchanged"]
                outdated = [uid for uid, state in states.items() if state == "outdated"]
                self._db.execute("mapillary.mark_outdated", source=run.source_id, uids=outdated)
                run.progress("checking", self._answered, None)
        if self._answered:
            run.progress("checking", self._answered, self._answered)

    def _check(self, rows: list[Row]) -> list[tuple[str, str]]:
        awaited = {
            row.uid: ["computed_rotation"] * row.lacks_pose
            + ["detections.value"] * row.lacks_detections
            + self._options.pixel_fields * (row.lacks_pixels and self._options.images)
            for row in rows
        }
        states = []
        for uid, record in self._client.images(list(awaited), sorted({"id"}.union(*awaited.values()))).items():
            if record is None:
                states.append((uid, "gone"))
            elif isinstance(record, ServiceError):
                self._run.report.problems.append(f"the check of image {uid}: {record}")
            else:
                record["detections.value"] = (record.get("detections") or {}).get("data")
                states.append((uid, "outdated" if any(map(record.get, awaited[uid])) else "unchanged"))
        return states

    def _fetch_wanted(self) -> None:
        run, options = self._run, self._options
        filters: dict[str, Any] = dict(zip(("start", "end"), options.period, strict=True))
        filters |= {"creators": list(options.creators), "organizations": list(options.organizations)}
        filters["among_all"] = run.added is None
        wanted = self._db.stream("mapillary.wanted", region=run.region.id, source=run.source_id, **filters)
        if (first := next(wanted, None)) is None:
            return
        batches = batched((row.uid for row in chain([first], wanted)), ORDER_SIZE)
        checkpoint = self._db.row("history.recording").checkpoint
        requests = (
            FetchRequest(self._client, run.region, run.source_id, options, uids, checkpoint) for uids in batches
        )
        orders, count = takewhile(lambda _: self._is_worth_going_on, requests), math.ceil(first.total / ORDER_SIZE)
        done, set_aside = 0, Counter[str]()
        for order, delivery in run.workers.map(fetch, orders, count, is_brief=count <= BRIEF_ORDERS):
            if isinstance(delivery, FetchResult):
                self._accept(order, delivery)
                set_aside += delivery.set_aside
            elif isinstance(delivery, ServiceError):
                self._failures += 1
                run.report.counts["skipped"] += len(order.uids)
                run.report.problems.append(f"{len(order.uids)} images: {delivery}. Run the command again to resume.")
            else:
                raise delivery
            run.progress("images", done := done + len(order.uids), first.total)
        if done < first.total:
            run.report.problems.append(f"{first.total - done} images, not asked for after so many failures.")
        for reason, count in set_aside.items():
            run.report.counts["set aside"] += count
            run.report.warn(f"Images set aside because {reason}: {count}")

    def _accept(self, order: FetchRequest, delivery: FetchResult) -> None:
        self._run.report.add(delivery.report)
        counts = delivery.report.counts
        self._gone += delivery.gone
        if self._run.added is not None:
            self._run.added += delivery.stored
            self._sequences.update(delivery.stored.values())
        self._answered += len(order.uids) - len(delivery.gone) - counts["skipped"]
        self._failures = self._failures + 1 if counts["skipped"] == len(order.uids) else 0

    def _forget_gone(self) -> None:
        """Delete their rows, pixels and features, unless it looks like the token's fault."""
        run, db, gone = self._run, self._db, sorted(set(self._gone))
        if not self._answered and db.value("mapillary.count_listed", source=run.source_id, uids=gone):
            run.report.problems.append(
                f"all {len(gone)} images asked for: Mapillary lists them, yet says that it knows none. "
                "Nothing was deleted. Check that MAPILLARY_TOKEN may read them."
            )
            run.is_listed = False
            return
        stored, total = db.row("mapillary.count_stored", source=run.source_id, uids=gone)
        if run.may_hold and holds.is_mass_change(stored, total):
            raise holds.Held(f"Mapillary no longer has {stored} of its {total} images")
        with history.recording(db, None):  # No rollback brings back what its author has deleted.
            for uids in batched(gone, 1000):
                db.execute("mapillary.forget", source=run.source_id, uids=uids)
                db.execute("history.forget_images", source=run.source_id, uids=uids)
                run.report.counts["gone"] += len(uids)
        if stored:
            run.added = None
        run.stores.collect(run.region)
