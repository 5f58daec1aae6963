"""A view's rows in parts, by ranges of their id, which workers read for themselves."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import pandas as pd
import psycopg
from psycopg import sql
from psycopg.rows import tuple_row

from urbanloc.errors import NotFoundError, QueryError
from urbanloc.jobs.export.frames import to_plain_frame
from urbanloc.storage import reader_role
from urbanloc.storage.database import Database, query
from urbanloc.storage.readonly import Answer
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.snapshots import Snapshot

if TYPE_CHECKING:
    import dask_geopandas

PART_ROWS = 20_000

IdRange = tuple[int, int]
_EVERY_ID = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class View:
    database_url: str = field(repr=False)
    region: str
    name: str
    columns: list[str]
    types: list[str]
    where: str | None = None
    """A user's condition on its rows."""
    snapshot: Snapshot | None = None

    has_ids: ClassVar[bool] = True
    """Whether it can be read in `ranges`."""

    @classmethod
    def open(cls, db: Database, region: RegionRecord, name: str, where: str | None = None) -> Self:
        layers = [view.name for view in db.rows("schema.views")]
        if name not in layers:
            raise NotFoundError(f"There is no layer {name!r}. Use one of: {', '.join(layers)}.")
        columns, types = zip(*db.rows("layers.columns", view=name), strict=True)
        url = db.url
        if where is not None:  # A condition runs with the rights of any other query of a user's.
            with closing(Database(url := reader_role.conninfo(db) or url)) as reader:
                reader_role.check_calls(reader, where)
        return cls(url, region.name, name, list(columns), list(types), where)

    @property
    def geometry(self) -> str | None:
        """The name of its first column of geometries."""
        pairs = zip(self.columns, self.types, strict=True)
        return next((name for name, kind in pairs if kind in ("geometry", "geography")), None)

    @property
    def relation(self) -> sql.Composable:
        view = sql.Identifier("public", self.name)
        if self.where is None:
            return view
        condition = sql.SQL(self.where.replace("%", "%%"))
        return query("layers.picked").format(view=view, condition=condition, name=sql.Identifier(self.name))

    @property
    def _failure(self) -> str | None:
        """How a message begins if the user's own SQL is at fault."""
        return None if self.where is None else f"Cannot pick rows of {self.name} by that condition"

    def statement(self, name: str) -> sql.Composed:
        names = {"key": sql.Identifier(self.columns[0]), "geometry": sql.Identifier(self.geometry or "-")}
        return query(f"layers.{name}").format(view=self.relation, **names)

    @contextmanager
    def frozen(self) -> Iterator[Self]:
        """The view as it is now, for every worker, even if a build publishes meanwhile."""
        with closing(Snapshot(self.database_url)) as snapshot:
            yield replace(self, snapshot=snapshot)

    @contextmanager
    def connected(self) -> Iterator[Database]:
        with closing(Database(self.database_url)) as db:
            if self.snapshot:
                self.snapshot.begin_in(db)
            else:
                db.execute("layers.begin")
            try:
                yield db
            except psycopg.DatabaseError as error:
                if not (self._failure and error.sqlstate):
                    raise
                raise QueryError(f"{self._failure}: {error.diag.message_primary}.") from None

    @contextmanager
    def answer(self, ids: IdRange = _EVERY_ID) -> Iterator[Answer]:
        with self.connected() as db, db.connection.cursor(name="rows", row_factory=tuple_row) as cursor:
            cursor.itersize = 5000
            cursor.execute(self.statement("rows"), {"region": self.region, "first": ids[0], "last": ids[1]})
            yield Answer(self.columns, self.types, iter(cursor))

    def ranges(self) -> list[IdRange]:
        """At least one. Together they hold every id."""
        with self.connected() as db:
            starts = [row.id for row in db.rows(self.statement("part_starts"), region=self.region, rows=PART_ROWS)]
        return list(zip([_EVERY_ID[0], *starts], [*(start - 1 for start in starts), _EVERY_ID[1]], strict=True))

    def part(self, ids: IdRange) -> pd.DataFrame:
        with self.answer(ids) as answer:
            return to_plain_frame(answer, answer.rows)

    def empty(self) -> pd.DataFrame:
        return to_plain_frame(Answer(self.columns, self.types, iter(())), ())

    def lazy(self, snapshot: Snapshot) -> "dask_geopandas.GeoDataFrame":
        import dask.dataframe
        import dask_geopandas  # noqa: F401  Makes Dask wrap GeoDataFrames in its own kind.

        view = replace(self, snapshot=snapshot)
        return dask.dataframe.from_map(view.part, view.ranges(), meta=view.empty(), enforce_metadata=False)
