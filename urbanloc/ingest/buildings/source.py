"""Streams the changed files of a source into the table. Each file's buildings replace its old ones in one step."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.buildings.formats import SUFFIXES, ParsedFile, open_reading
from urbanloc.ingest.buildings.locate import Georeference, site
from urbanloc.ingest.buildings.model import Building, NonBuilding
from urbanloc.ingest.buildings.rows import Batch, BatchResult, make_rows
from urbanloc.ingest.files import SourceFile, find_files, nothing_usable
from urbanloc.ingest.options import BuildingOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.work import batched

BATCH = 500


def ingest(run: Ingestion, options: BuildingOptions) -> None:
    """A file that has gone from the source keeps its buildings, since people delete downloads once they are read."""
    db, reader = run.stores.db, _Reader(run, options)
    known = {row.name: row for row in db.rows("buildings.files", source=run.source_id)}
    faults: dict[SourceFile, InputError] = {}
    read, unread = 0, []
    for file in find_files(run, SUFFIXES, "city models or footprints"):
        old, stamp = known.get(file.name), file.stamp_with(options)
        try:
            if old and old.stamp == stamp and old.heights_stamp in (None, reader.heights_stamp):
                run.report.counts["unchanged"] += old.buildings
                read += 1
            else:
                with file.local() as local:
                    if reading := open_reading(local, str(file) == run.location, options):
                        reader.read(file, stamp, reading)
                        read += 1
                    else:
                        unread.append(str(file))
        except InputError as error:
            faults[file] = error
    run.progress("buildings", reader.done, reader.done)
    if not read and not faults:
        raise InputError(f"{run.location} holds no city models or footprints.")
    if not read:
        raise nothing_usable(run, faults)
    run.report.name_unread(unread, "city models or footprints")
    for file, fault in faults.items():
        run.report.skip(str(file), fault)
    if db.value("buildings.has_footprints", source=run.source_id) or not run.report.complete:
        run.uses.add("heights")
    run.extent = shapely.from_wkb(db.value("buildings.source_extent", source=run.source_id))


class _Reader:
    def __init__(self, run: Ingestion, options: BuildingOptions) -> None:
        self._run, self._options = run, options
        self.heights_stamp = run.stores.db.value("sources.state_of_heights", region=run.region.id)
        self.done = 0

    def read(self, file: SourceFile, stamp: str, reading: ParsedFile) -> None:
        run, db, whole, stored = self._run, self._run.stores.db, BatchResult(), 0
        db.execute("buildings.prepare")
        for batch in self._batches(reading, whole):
            made = make_rows(run.stores, batch)
            db.copy("incoming_building", made.rows)
            whole.add(made)
            stored += len(made.rows)
            self.done += len(made.rows)
            run.progress("buildings", self.done, None)
        if whole.faults and not stored:
            uid, cause = whole.faults[0]
            raise InputError(f"none of its {len(whole.faults)} buildings can be used. Building {uid}: {cause}.")
        with db.transaction():
            heights_stamp = self.heights_stamp if whole.has_footprints else None
            file_id = db.value(
                "buildings.store_file", source=run.source_id, name=file.name, stamp=stamp, heights_stamp=heights_stamp
            )
            broken = [uid.replace("\0", "") for uid, _ in whole.faults]
            run.report.counts.update(
                +Counter(db.row("buildings.replace", region=run.region.id, file=file_id, broken=broken)._asdict())
            )
        run.report.counts.update(+whole.counts)
        for uid, cause in whole.faults:
            run.report.skip(f"{file}, building {uid}", cause)
        if not stored:
            run.report.warn(f"{file} holds no buildings{' inside the area' if whole.counts['outside'] else ''}.")
        if whole.ungrounded:
            run.warn_once("footprints stand at a height of 0 until a DSM or LiDAR covers them; see also --base-column.")

    def _batches(self, reading: ParsedFile, whole: BatchResult) -> Iterator[Batch]:
        sitings: dict[str | None, Georeference] = {}
        for srs, alike in groupby(_usable(reading.items, whole), key=lambda entry: entry[1].srs):
            for some in batched(alike, BATCH):
                if srs not in sitings:
                    sitings[srs] = site(self._run, [building for _, building in some], self._options, reading.is_model)
                yield Batch(self._run.region, sitings[srs], self._options, some)


def _usable(items: Iterable[Building | NonBuilding], whole: BatchResult) -> Iterator[tuple[int, Building]]:
    for number, item in enumerate(items, 1):
        if isinstance(item, NonBuilding):
            whole.counts["not buildings"] += 1
        elif item.fault or not np.isfinite(item.corner).all():
            whole.faults.append((item.uid or f"number {number}", item.fault or "its coordinates are not all numbers"))
        else:
            yield number, item
