"""A user's query as a layer. It sees one region's rows of each view, with the rights of any other query."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

from psycopg import sql
from psycopg.rows import tuple_row

from urbanloc.errors import InputError
from urbanloc.jobs.export.views import View
from urbanloc.storage import reader_role
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord


@dataclass(frozen=True)
class Query(View):
    text: str = ""
    views: tuple[str, ...] = ()

    has_ids = False

    @classmethod
    def of(cls, db: Database, region: RegionRecord, text: str, name: str) -> Self:
        with closing(Database(url := reader_role.conninfo(db) or db.url)) as reader:
            reader_role.check_calls(reader, text)
        views = tuple(view.name for view in db.rows("schema.views"))
        blank = cls(url, region.name, name, [], [], text=text.strip().rstrip("; \n"), views=views)
        # A named cursor takes a single statement, so that no text can end the read-only transaction.
        with blank.connected() as reader, reader.connection.cursor(name="header", row_factory=tuple_row) as cursor:
            found = cursor.execute(blank.statement("header"), {"region": region.name}).description or []
            types = dict(reader.rows("layers.types"))
        columns = [column.name for column in found]
        if repeated := [name for name in columns if columns.count(name) > 1]:
            raise InputError(f"The query has two columns named {repeated[0]}. Rename one with AS.")
        if not columns:
            raise InputError("The query selects no column.")
        return replace(blank, columns=columns, types=[types[column.type_code] for column in found])

    def statement(self, name: str) -> sql.Composed:
        own = (query("layers.of_region").format(view=sql.Identifier(view)) for view in self.views)
        parts = {"views": sql.SQL(", ").join(own), "text": sql.SQL(self.text.replace("%", "%%"))}
        names = {"answer": query("layers.answer").format(**parts), "geometry": sql.Identifier(self.geometry or "-")}
        return query(f"layers.answer_{name}").format(**names)

    @property
    def _failure(self) -> str:
        return "The query failed"
