"""The layers of a report."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date

from psycopg import sql

from urbanloc.jobs.export.views import View
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.snapshots import Snapshot

PHOTO_FOLDER = "photos"
_WHOLE_VIEWS = ("supports", "asset_matches", "control_points", "coverage", "streets")


@dataclass(frozen=True)
class _Layer(View):
    rows: sql.Composable | None = None

    @property
    def relation(self) -> sql.Composable:
        return self.rows or super().relation


@contextmanager
def open_layers(db: Database, region: RegionRecord, since: date | None) -> Iterator[tuple[Snapshot, list[View]]]:
    def layer(name: str, rows: sql.Composable | None = None, *more: str) -> View:
        view = View.open(db, region, name)
        columns, types = [*view.columns, *more], [*view.types, *["text"] * len(more)]
        return _Layer(db.url, region.name, name, columns, types, snapshot=snapshot, rows=rows)

    with closing(Snapshot(db.url)) as snapshot:
        objects = query("report.objects").format(best=query("report.best_view"), folder=f"{PHOTO_FOLDER}/")
        layers = [
            layer("objects", objects, "photo", "photo_credit"),
            layer("object_changes", query("report.changes").format(since=since)),
            *(layer(name) for name in _WHOLE_VIEWS),
        ]
        yield snapshot, layers
