"""Reads a source with the reader for its kind, and remembers it, so that a refresh can tell that nothing is new.

A reader is the module that `READERS` names. It has a function `ingest(run, options)`. One that takes a single file
also has `files_in(listing)`, which names those of a folder: each becomes a source of its own.
"""

import logging
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from urbanloc.errors import InputError
from urbanloc.ingest import holds, links
from urbanloc.ingest.files import files_apart_from
from urbanloc.ingest.listing import Listing, as_text, list_location
from urbanloc.ingest.options import named_tracks
from urbanloc.ingest.run import PIXELS_REMOVED, READERS, TAGS_UPDATED, Ingestion, IngestReport
from urbanloc.ingest.stored import S3, BucketError
from urbanloc.storage import history, regions
from urbanloc.storage.database import Row
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers

log = logging.getLogger(__name__)

_ONE_FILE_KINDS = "detections", "assets"


class Source(NamedTuple):
    kind: str
    location: str
    options: dict[str, Any]


class Refresh(NamedTuple):
    checkpoint: int
    accept: bool
    """Let through what would be held."""


@dataclass(frozen=True)
class SourceReader:
    stores: Stores
    workers: Workers
    progress: Progress
    region_name: str
    report: IngestReport
    refresh: Refresh | None = None
    """A source whose files are as they were is then not read, and its reader not even imported."""

    def read(self, source: Source) -> None:
        """Creates the region if need be. A source that cannot be used at all raises `InputError`."""
        for name in (source.location, *(source.options.get("only") or ())):
            _check_name(name)
        is_new_region = regions.find(self.stores.db, self.region_name) is None
        has_files = source.location.startswith(("/", S3))
        # Of two readings at once, the one with the older listing could remove what the other has added.
        turn = repr((self.region_name, source.kind, source.location))
        self.stores.db.execute("sources.take_turn", source=turn)
        try:
            source = self._with_earlier_names(source)
            self._check_links(source)
            recurse = source.options.get("only") is None
            self._read(source, list_location(source.location, recurse) if has_files else Listing(source.location))
        except (InputError, BucketError) as error:
            if is_new_region:
                self.stores.db.execute("regions.remove_if_empty", name=self.region_name)
            raise error if isinstance(error, InputError) else InputError(str(error)) from None
        finally:
            self.stores.db.execute("sources.end_turn", source=turn)
        if is_new_region:
            log.info("Created the region %s", self.region_name)

    def _check_links(self, source: Source) -> None:
        """Whoever can write to a folder that came over HTTP must not make a refresh read the rest of the disk."""
        db = self.stores.db
        if self.refresh and (region := regions.find(db, self.region_name)):
            known = db.row("sources.find", region=region.id, kind=source.kind, location=source.location)
            for location in (source.location, *named_tracks(source.options)) if known and known.confined_to else ():
                if name := links.first_way_out(location, known.confined_to):
                    raise InputError(f"{as_text(name)} leads outside the allowed folders, so its source was not read.")

    def _with_earlier_names(self, source: Source) -> Source:
        """Single photos join those taken from their folder before, which only the holder of the turn can know."""
        db, names = self.stores.db, source.options.get("only")
        if names is None or (region := regions.find(db, self.region_name)) is None:
            return source
        if (known := db.row("sources.find", region=region.id, kind=source.kind, location=source.location)) is None:
            return source
        earlier, given = (
            known.options["only"],
            {key: value for key, value in source.options.items() if value is not None},
        )
        files = {name: own for name, own in known.options.get("files", {}).items() if name not in names}
        joined = {"only": earlier and sorted({*earlier, *names}), "files": files | given.get("files", {})}
        return source._replace(options=known.options | given | joined)

    def _read(self, source: Source, listing: Listing, folder: int | None = None) -> None:
        db, files = self.stores.db, _digest(listing, source)
        region = regions.ensure(db, self.region_name, None)
        where = {"region": region.id, "kind": source.kind, "location": source.location}
        known = db.row("sources.find", **where)
        last_lines = (known and known.last_lines) or {}
        if self.refresh and not listing.unreadable and self._is_as_before(known, files):
            if known.last_lines is None:  # Format version 1 kept none.
                db.execute(
                    "holds.remember_last_lines", source=known.id, last_lines=holds.last_lines(listing, source.kind, {})
                )
            return
        module, model = READERS[source.kind]
        reader, options = import_module(module), model.parse(**source.options)
        row = db.row("sources.begin", **where, options=options.model_dump(mode="json"))
        if self.refresh and not known:
            db.execute("history.note_new_source", checkpoint=self.refresh.checkpoint, source=row.id)
        run = Ingestion(self.stores, self.workers, self.progress, IngestReport(), region, row.id, listing)
        for fault in listing.unreadable:
            run.report.skip(fault.filename, fault.strerror)
        run.is_listed = not listing.unreadable
        uses = {name: self._state_of(name, row) for name in ("images", "heights")}
        try:
            if source.kind in _ONE_FILE_KINDS and (names := reader.files_in(listing)) is not None:
                self._read_each(run, source, names)
            else:
                with self.stores.writing(region):
                    self._ingest(run, source.kind, last_lines, partial(reader.ingest, run, options))
        except holds.Held as held:
            message = f"Held: {source.location}: {held}. Its old data stays. If that change is right, add --accept."
            db.execute("holds.hold_source", source=row.id, folder=folder, held=message)
            run.report.problems.append(message)
            run.report.held.append(message)
            return
        except (InputError, BucketError):
            if not run.report.counts["added"] + run.report.counts["updated"]:
                db.execute(
                    "sources.undo" if known else "sources.forget", source=row.id, options=known and known.options
                )
            raise
        finally:
            self.report.add(run.report)
        is_settled = listing.files and run.is_listed and not run.report.may_pass and source.kind != "mapillary"
        reading = {"files": files, "uses": {name: uses[name] for name in run.uses}} | _repeated(run.report)
        extent = None if run.extent is None else run.extent.wkb
        finished = {"extent": extent, "is_listed": run.is_listed, "reading": reading if is_settled else None}
        finished |= {"last_lines": holds.last_lines(listing, source.kind, last_lines), "added": run.added}
        db.execute("sources.finish", source=row.id, node=socket.gethostname(), folder=folder, **finished)

    def _ingest(self, run: Ingestion, kind: str, last_lines: holds.LastLines, read: Callable[[], None]) -> None:
        db = self.stores.db
        if self.refresh is None:
            read()
            if run.report.has_changes:  # A rollback leaves alone what was ingested by hand.
                db.execute("history.keep_source", source=run.source_id)
            return
        checkpoint, run.may_hold = self.refresh.checkpoint, not self.refresh.accept
        total = db.value("holds.rows", kind=kind, source=run.source_id)
        # Mapillary's workers commit by themselves, so its reader holds a mass deletion before making it.
        is_atomic = kind != "mapillary"
        try:
            with history.recording(db, checkpoint, run.source_id), db.transaction() if is_atomic else nullcontext():
                read()
                if run.may_hold and is_atomic:
                    holds.check(run, kind, total, last_lines, checkpoint)
                if run.report.has_changes:
                    db.execute("history.note_changes", checkpoint=checkpoint)
        except Exception:
            if is_atomic:
                run.report.counts.clear()
            raise

    def _read_each(self, run: Ingestion, source: Source, names: list[str]) -> None:
        """A file that has gone from the folder keeps its data."""
        if not names:
            raise InputError(f"{source.location} holds no files of {source.kind}.")
        run.report.name_unread(files_apart_from(run.listing, names), source.kind)
        each, errors = replace(self, report=run.report), []
        for listing in run.listing.narrowed(names):
            try:
                _check_name(listing.location)
                each._read(source._replace(location=listing.location), listing, run.source_id)
            except InputError as error:
                errors.append(error)
        run.report.add_failures(errors, len(names))
        run.report.may_pass |= bool(run.report.held)
        run.uses = {"images"} if source.kind == "detections" else set()

    def _is_as_before(self, known: Row | None, files: str) -> bool:
        if not (known and (reading := known.reading) and reading["files"] == files):
            return False
        if any(self._state_of(name, known) != state for name, state in reading["uses"].items()):
            return False
        self.report.add(IngestReport(Counter(reading["counts"]), reading["problems"]))
        self.stores.db.execute("sources.touch", source=known.id, node=socket.gethostname())
        return True

    def _state_of(self, name: str, source: Row) -> str:
        return str(self.stores.db.value(f"sources.state_of_{name}", region=source.region_id, source=source.id))


def _digest(listing: Listing, source: Source) -> str:
    """Changes when any file does that the source reads."""
    digests = [listing.digest()]
    for location in named_tracks(source.options):
        with suppress(InputError):  # The reader names a track that has gone.
            digests.append(list_location(location).digest())
    return " ".join(digests)


def _check_name(name: str) -> None:
    """The database has to hold a source's path exactly, to read it again."""
    if as_text(name) != name:
        raise InputError(f"{as_text(name)}: its name is not valid UTF-8. Rename it.")


def _repeated(report: IngestReport) -> dict[str, Any]:
    """What a second reading of the same files would report."""
    counts = Counter(report.counts)
    counts["unchanged"] += counts.pop("added", 0) + counts.pop("updated", 0)
    del counts["removed"], counts[TAGS_UPDATED], counts[PIXELS_REMOVED]
    return {"counts": +counts, "problems": report.problems}
