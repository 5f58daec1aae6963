from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from urbanloc.errors import InputError, NotFoundError
from urbanloc.platform.api.session import RegionHandle
from urbanloc.storage import regions

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport


class SourceMethods(RegionHandle):
    """What a region was read from, and reading it again."""

    def sources(self) -> list[dict[str, Any]]:
        return [row._asdict() for row in self._session.stores.db.rows("regions.sources", region=self._record.id)]

    def refresh(self) -> "IngestReport":
        """Take in what has changed in every source. One that cannot be reached is reported, and loses nothing."""
        from urbanloc.ingest.run import READERS

        named = (source for source in self.sources() if source["folder_id"] is None)
        ordered = sorted(named, key=lambda source: list(READERS).index(source["kind"]))
        return self._ingest(((s["kind"], s["location"], s["options"]) for s in ordered), is_refresh=True)

    def remove_source(self, source_id: int) -> None:
        """Delete a source's data. The next build takes what came of it off the map."""
        from urbanloc.ingest.pairing import pair_assets
        from urbanloc.jobs.build.run import exclusively

        stores, record = self._session.stores, self._record
        with exclusively(stores.db, record), stores.db.transaction():
            if not stores.db.row("regions.remove_source", region=record.id, source=source_id):
                raise NotFoundError(f"The region {self.name} has no source {source_id}. See `urbanloc source list`.")
            stores.db.execute("sources.unsettle", region=record.id)  # Another source may hold the same photos.
            pair_assets(stores.db, record.id)
        stores.collect(record)

    def _ingest(self, sources: Iterable[tuple[str, str, dict[str, Any]]], is_refresh: bool = False) -> "IngestReport":
        """Read each (kind, location, options). A bad one among several is reported, and the rest go in."""
        from urbanloc.ingest.run import IngestReport
        from urbanloc.ingest.sources import Source, SourceReader

        session, errors, listed = self._session, [], [Source(*source) for source in sources]
        with session.workers() as workers:
            reader = SourceReader(session.stores, workers, session.progress, self.name, IngestReport(), is_refresh)
            for source in listed:
                try:
                    reader.read(source)
                except InputError as error:
                    errors.append(error)
            reader.report.add_failures(errors, None if is_refresh else len(listed))
            if not is_refresh and any(source.kind in ("dsm", "lidar") for source in listed):
                self._raise_footprints(reader.report)
        return reader.report

    def _raise_footprints(self, report: "IngestReport") -> None:
        """New heights move the footprints that stand on them, so the order of ingests does not matter."""
        db, region = self._session.stores.db, self._record.id
        stamp = db.value("sources.state_of_heights", region=region)
        for source in db.rows("buildings.sources_with_footprints", region=region, heights_stamp=stamp):
            try:
                again = self._ingest([("buildings", source.location, source.options)])
                report.counts["buildings updated"] += again.counts["added"] + again.counts["updated"]
            except InputError as error:
                report.warn(f"The footprints of {source.location} keep their old heights. {error}")

    def _remembered(self, kind: str) -> dict[str, dict[str, Any]]:
        """The options of the region's sources of one kind, by location."""
        exists = regions.find(self._session.stores.db, self.name)
        return {s["location"]: s["options"] for s in (self.sources() if exists else []) if s["kind"] == kind}
