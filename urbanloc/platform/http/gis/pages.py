"""A collection's features as GeoJSON, a page at a time, in the order of their ids."""

from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from psycopg import sql
from psycopg.rows import tuple_row

from urbanloc.jobs.export.geojson import features
from urbanloc.jobs.export.views import View
from urbanloc.platform.http.gis.collection import Collection, reading
from urbanloc.storage.database import Database, query

MAX_ID = 2**63 - 1
_FEWEST_PROBED = 2000


@dataclass(frozen=True)
class Page:
    features: list[str]
    continues_after: int | None
    """The last id, unless this is the last page."""
    matched: int | None
    """How many match from here on, if that was found out on the way."""


def read_page(db: Database, collection: Collection, condition: sql.Composed, after: int, limit: int) -> Page:
    with reading(db):
        ids, matched = _lowest_ids(db, collection, condition, after, limit + 1)
        return Page(read_features(db, collection, ids[:limit]), ids[limit - 1] if len(ids) > limit else None, matched)


def read_features(db: Database, collection: Collection, ids: list[int]) -> list[str]:
    """Each is written as an export writes it."""
    # If the first property is `id`, GDAL adds it to the schema again, with a type that it guesses.
    columns = sorted(collection.columns, key=lambda column: column.name != "region")
    names, types = [column.name for column in columns], [column.type for column in columns]
    height_references = dict(db.rows("collections.height_references"))
    listed = sql.SQL(", ").join(map(sql.Identifier, names))
    statement = query("collections.rows").format(columns=listed, view=collection.view, ids=ids)
    rows = db.connection.cursor(row_factory=tuple_row).execute(statement, prepare=False)
    return [
        feature
        for region, run in groupby(rows, itemgetter(0))
        for feature in features(
            View(db.url, region, collection.name, names, types), list(run), height_references.get(region)
        )
    ]


def _lowest_ids(
    db: Database, collection: Collection, condition: sql.Composed, after: int, wanted: int
) -> tuple[list[int], int | None]:
    """To `order by id limit n`, PostgreSQL would sort the whole of a view that is a union.

    So a few matching ids are taken in any order. They bound the page, and the range shrinks until all in it are seen.
    The first range is short, which is mostly enough, and spares the parallel scan that an open one is given.
    """
    most = max(2 * wanted, _FEWEST_PROBED)
    ids: list[int] = []
    last, bound = min(after + 2 * most, MAX_ID), MAX_ID
    while after < bound and (len(ids) < wanted or bound == MAX_ID):
        names = {"view": collection.view, "condition": condition, "after": after, "last": last, "most": most}
        found = sorted(db.value(query("collections.some_ids").format(**names)))
        if len(found) < most:
            ids += found
            after, last = last, bound
        else:
            bound = found[max(wanted - len(ids) - 1, 0)]
            last = min(bound, (after + last) // 2)
    return ids, len(ids) if bound == MAX_ID else None
