import sys
from itertools import chain, count
from typing import Annotated

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.jobs.export.spreadsheet import write_csv
from urbanloc.platform.cli.common import AsJson, workspace
from urbanloc.platform.cli.output import print_table


def command(
    query: Annotated[str, typer.Argument(help="One statement, on views such as objects, cameras and asset_matches.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    from urbanloc.jobs.answers import readable

    with workspace() as opened, opened._ask(query, None, is_kept=not (as_csv or as_json)) as answer:
        rows = readable(answer)
        if as_json:
            keys, is_empty = _distinct(answer.columns), True
            for number, row in enumerate(rows):
                print(", " if number else "[", to_json(dict(zip(keys, row, strict=True))), sep="", end="")
                is_empty = False
            print("[]" if is_empty else "]")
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
