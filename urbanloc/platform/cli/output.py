"""Results go to stdout; progress, logs and errors go to stderr. Users' text is never read as markup."""

import json
import logging
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from urbanloc.jobs.answers import to_json

if TYPE_CHECKING:
    from urbanloc.storage.work import Progress

SHOWN_MESSAGES = 20
_LAST_RULE = 20


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def tell(message: str, style: str | None = None) -> None:
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(printable(message), style=style)


def tell_some(prefix: str, messages: Sequence[str], style: str) -> None:
    for message in messages[:SHOWN_MESSAGES]:
        tell(f"{prefix}{message}", style)
    if len(messages) > SHOWN_MESSAGES:
        tell(f"...and {len(messages) - SHOWN_MESSAGES} more, which --json lists.", style)


def show_logs() -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell(record.getMessage(), "yellow" if record.levelno > logging.INFO else "dim")

    logger = logging.getLogger("urbanloc")
    logger.handlers, logger.propagate = [Handler()], False
    logger.setLevel(logging.INFO)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned plain text, in which no cell is cut short."""
    values = list(rows)
    texts = (
        _column(name, [row[index] for row in values], index == len(columns) - 1) for index, name in enumerate(columns)
    )
    for line in zip(*texts, strict=True):
        print("  ".join(line).rstrip())


def _column(name: str, values: list[Any], is_last: bool) -> list[str]:
    """The name, a rule and the cells, all of one width. Numbers line up at their decimal points."""
    from rich.cells import cell_len

    cells = list(map(_text, values))
    if is_numeric := any(isinstance(value, int | float) for value in values):
        decimals = [len("".join(cell.partition(".")[1:])) for cell in cells]
        most = max(decimals)
        cells = [cell + " " * (most - count) for cell, count in zip(cells, decimals, strict=True)]
    width = max(map(cell_len, [_text(name), *cells]))
    if is_last and not is_numeric:  # One long reason or error need not make every line wrap.
        width = min(width, _LAST_RULE)
    gaps = ((cell, " " * (width - cell_len(cell))) for cell in (_text(name), "-" * width, *cells))
    return [gap + cell if is_numeric else cell + gap for cell, gap in gaps]


def print_records(
    records: Sequence[dict[str, Any]], as_json: bool, if_none: str, json_only: Collection[str] = ()
) -> None:
    """The table leaves out any column that is empty."""
    if as_json:
        print(to_json(records))
    elif records:
        columns = [
            name for name in records[0] if name not in json_only and any(each[name] is not None for each in records)
        ]
        print_table(columns, ([record[name] for name in columns] for record in records))
    else:
        tell(if_none)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z.10g}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, dict):
        value = json.dumps(value, default=str, ensure_ascii=False)
    return "" if value is None else printable(str(value)).replace("\n", " ")


def _tell_end(label: str, done: int, total: int | None) -> None:
    if done and done == total:
        from urbanloc.storage.work import OVERALL

        if label != OVERALL:
            tell(f"{label}: {done} done")


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """Bars on a terminal, for as long as work is under way. In a log, a line when each piece of work ends."""
    if not sys.stderr.isatty():
        yield _tell_end
        return
    from rich import progress
    from rich.console import Console
    from rich.text import Text

    from urbanloc.storage.work import OVERALL

    class TimeLeft(progress.TimeRemainingColumn):
        def render(self, task: progress.Task) -> Text:
            if task.description == OVERALL:
                return Text(str(timedelta(seconds=task.remaining or 0)), "progress.remaining")
            return super().render(task)

    name, counts = progress.TextColumn("{task.description:12}", markup=False), progress.MofNCompleteColumn()
    bars = progress.Progress(
        *(name, progress.BarColumn(), counts, progress.TimeElapsedColumn(), TimeLeft()),
        speed_estimate_period=600,  # A tile may take minutes.
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def show(label: str, done: int, total: int | None) -> None:
        if label not in tasks:
            bars.start()
            tasks[label] = bars.add_task(label)
        bars.update(tasks[label], completed=done, total=total)
        if done == total:
            bars.remove_task(tasks.pop(label))
            if not tasks:
                bars.stop()

    try:
        yield show
    finally:
        if tasks:
            bars.stop()
