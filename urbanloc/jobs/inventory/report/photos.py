"""A blurred picture of each object, cut from the photo that shows it best."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from urbanloc.jobs.export.crops import SIGNATURE, boxed_photo
from urbanloc.jobs.export.photos import load_photo
from urbanloc.jobs.export.workbook import Link
from urbanloc.jobs.session import Session
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.snapshots import Snapshot
from urbanloc.storage.stores import Stores

BRIEF_PHOTOS = 12
"""So few are cut sooner than workers start."""

Order = tuple[int, list[tuple[int, list[float]]]]
"""A photo, and each of its objects with its box."""


def write_photos(
    session: Session, region: RegionRecord, snapshot: Snapshot, folder: Path
) -> tuple[set[int], list[str]]:
    """Returns the ids of the objects that have a file, and why any other's was not written."""
    folder.mkdir()
    with closing(Database(session.stores.db.url)) as db:
        snapshot.begin_in(db)
        views = db.rows(query("report.best_views").format(best=query("report.best_view")), region=region.id)
    grouped = groupby(views, lambda view: view.image_id)
    orders = [(image, [(view.id, view.box) for view in same]) for image, same in grouped]
    written, causes = set[int](), Counter[str]()
    with session.workers() as workers:
        done = workers.map(partial(_cut, region), orders, len(orders), gpu=True, is_brief=len(orders) <= BRIEF_PHOTOS)
        for number, ((_, objects), pictures) in enumerate(done, 1):
            if isinstance(pictures, Exception):
                causes[str(pictures)] += len(objects)
            else:
                for object_id, picture in pictures.items():
                    (folder / f"{object_id}.jpg").write_bytes(picture)
                written.update(pictures)
            session.progress("photos", number, len(orders))
    return written, [f"{count} objects have no photo. {cause}" for cause, count in causes.items()]


def _cut(region: RegionRecord, stores: Stores, order: Order) -> dict[int, bytes]:
    photo = load_photo(stores, region, order[0])
    return {object_id: boxed_photo(photo, box) for object_id, box in order[1]}


def linked(
    columns: list[str], rows: Iterable[Sequence[Any]], written: Set[int]
) -> tuple[list[str], Iterator[Sequence[Any]]]:
    """Makes a table's column `photo` open the picture."""
    if "photo" not in columns:
        return columns, iter(rows)
    at = columns.index("photo")
    return columns, ([*row[:at], Link(row[at]) if row[0] in written else None, *row[at + 1 :]] for row in rows)


def remove_others(folder: Path, written: Set[int]) -> None:
    """An earlier report may have left pictures of objects that are off the map, or from a photo that was deleted."""
    for file in folder.glob("*.jpg"):
        if file.stem.isdecimal() and int(file.stem) not in written and _is_ours(file):
            file.unlink()


def _is_ours(file: Path) -> bool:
    with file.open("rb") as stream:
        return SIGNATURE in stream.read(64)
