"""Mappings that grow on disk, so that a source of millions of files is read in the memory of a small one.

Each is a temporary SQLite database. That stays in memory up to 2 MB, and its file in `TMPDIR` has no name, so even a
killed process leaves nothing behind. Values are pickled, so changing one that was read does not change the mapping.
"""

import pickle
import sqlite3
import weakref
from collections.abc import ItemsView, Iterable, Iterator, MutableMapping, ValuesView
from itertools import groupby
from typing import Any, Generic, TypeVar

from urbanloc.errors import SetupError

Key = TypeVar("Key", str, int)
Value = TypeVar("Value")

PAGE = 64
"""The rows that are read at once while iterating."""


class _Table:
    def __init__(self, index: str) -> None:
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(f"pragma journal_mode = off; begin; create table map (key, value); {index}")

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise SetupError(f"Cannot write a temporary file ({error}). Set TMPDIR to a folder with room.") from None

    def in_order(self, column: str) -> Iterator[tuple[Any, Any]]:
        """Yields each key with this column. No cursor stays open, so the table may be written meanwhile."""
        select, order = f"select key, rowid, {column} from map", f"order by key, rowid limit {PAGE}"
        page = self.run(f"{select} {order}")
        while page:
            yield from ((_decoded(key), value) for key, _, value in page)
            page = self.run(f"{select} where (key, rowid) > (?, ?) {order}", *page[-1][:2])


class DiskDict(MutableMapping[Key, Value]):
    """It iterates in the order of its keys."""

    def __init__(self, items: Iterable[tuple[Key, Value]] = ()) -> None:
        self._table = _Table("create unique index by_key on map (key)")
        self.update(items)

    def __getitem__(self, key: Key) -> Value:
        if not (found := self._table.run("select value from map where key = ?", _encoded(key))):
            raise KeyError(key)
        value: Value = pickle.loads(found[0][0])
        return value

    def __contains__(self, key: object) -> bool:
        return bool(self._table.run("select 1 from map where key = ?", _encoded(key)))

    def __setitem__(self, key: Key, value: Value) -> None:
        self._table.run("insert or replace into map values (?, ?)", _encoded(key), pickle.dumps(value))

    def __delitem__(self, key: Key) -> None:
        if key not in self:
            raise KeyError(key)
        self._table.run("delete from map where key = ?", _encoded(key))

    def __iter__(self) -> Iterator[Key]:
        return (key for key, _ in self._table.in_order("null"))

    def __len__(self) -> int:
        return int(self._table.run("select count(*) from map")[0][0])

    def __bool__(self) -> bool:
        return bool(self._table.run("select 1 from map limit 1"))

    def items(self) -> ItemsView[Key, Value]:
        return _Items(self)

    def values(self) -> ValuesView[Value]:
        return _Values(self)


class _Items(ItemsView[Key, Value]):
    _mapping: DiskDict[Key, Value]

    def __iter__(self) -> Iterator[tuple[Key, Value]]:
        return ((key, pickle.loads(value)) for key, value in self._mapping._table.in_order("value"))


class _Values(ValuesView[Value]):
    _mapping: DiskDict[Any, Value]

    def __iter__(self) -> Iterator[Value]:
        return (value for _, value in self._mapping.items())


class DiskLists(Generic[Key, Value]):
    """A list for each key, which is empty until something is added to it."""

    def __init__(self) -> None:
        self._table = _Table("create index by_key on map (key)")

    def add(self, key: Key, value: Value) -> None:
        self._table.run("insert into map values (?, ?)", _encoded(key), pickle.dumps(value))

    def __getitem__(self, key: Key) -> list[Value]:
        rows = self._table.run("select value from map where key = ? order by rowid", _encoded(key))
        return [pickle.loads(value) for (value,) in rows]

    def __contains__(self, key: Key) -> bool:
        return bool(self._table.run("select 1 from map where key = ? limit 1", _encoded(key)))

    def items(self) -> Iterator[tuple[Key, list[Value]]]:
        for key, rows in groupby(self._table.in_order("value"), lambda row: row[0]):
            yield key, [pickle.loads(value) for _, value in rows]


def _encoded(key: object) -> object:
    """A file's name may hold surrogates, which SQLite's text cannot. UTF-8 sorts as Python's strings do."""
    return key.encode(errors="surrogatepass") if isinstance(key, str) else key


def _decoded(key: bytes | int) -> Any:
    return key.decode(errors="surrogatepass") if isinstance(key, bytes) else key
