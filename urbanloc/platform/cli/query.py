import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, count
from typing import TYPE_CHECKING, Annotated, Any

import typer

from urbanloc.platform.cli.app import AsJson, app, workspace
from urbanloc.platform.cli.output import print_table, tell, to_json
from urbanloc.platform.spreadsheet import write_csv

if TYPE_CHECKING:
    from urbanloc.storage.readonly import Answer


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One statement, on the views in docs/sql.md.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Query the map, read-only."""
    with workspace() as opened, opened.stream(query) as answer:
        rows = _readable(answer)
        if as_json:
            keys = _distinct(answer.columns)
            print(to_json([dict(zip(keys, row, strict=True)) for row in rows]))
        elif as_csv:
            write_csv(sys.stdout, chain([answer.columns], rows))
        else:
            print_table(answer.columns, rows)


def _distinct(columns: list[str]) -> list[str]:
    """`id, id` becomes `id, id_2`, so that a join loses no column."""
    keys: list[str] = []
    for name in columns:
        others = (key for number in count(2) if (key := f"{name}_{number}") not in (*keys, *columns))
        keys.append(next(others) if name in keys else name)
    return keys


def _readable(answer: "Answer") -> Iterator[list[Any]]:
    for row in answer.rows:
        yield [_value(kind, value) for kind, value in zip(answer.types, row, strict=True)]


def _value(kind: str, value: Any) -> Any:
    if kind in ("geometry", "geography"):
        import shapely

        return shapely.to_wkt(shapely.from_wkb(value), rounding_precision=9)
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


@app.command()
def db(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Also listen on this TCP port of 127.0.0.1; 0 picks one.")
    ] = None,
) -> None:
    """Keep the database up, and print a read-only URL for psql and QGIS."""
    from urbanloc.platform.relay import offer

    def announce(url: str) -> None:
        print(url, flush=True)
        tell("The database is up. Press Ctrl-C when you are done.")

    with workspace() as opened, suppress(KeyboardInterrupt):
        offer(opened.read_only_url(), port, announce)
