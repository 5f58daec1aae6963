"""Results go to stdout; progress, logs and errors go to stderr. Users' text is never read as markup."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from urbanloc.storage.work import Progress

SHOWN_MESSAGES = 20


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def tell(message: str, style: str | None = None) -> None:
    from rich.console import Console

    Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True).print(
        printable(message), style=style
    )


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


def to_json(value: Any) -> str:
    text = json.dumps(value, default=lambda other: other.isoformat() if isinstance(other, datetime) else str(other))
    # JSON has no NaN and no infinity.
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned plain text, in which no cell is cut short."""
    from rich.cells import cell_len

    values = list(rows)
    lines = [[_text(value) for value in row] for row in (columns, *values)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(isinstance(row[index], int | float) for row in values) for index in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True))
        print("  ".join(cells).rstrip())


def print_records(records: Sequence[dict[str, Any]], as_json: bool, if_none: str) -> None:
    if as_json:
        print(to_json(records))
    elif records:
        print_table(list(records[0]), (list(record.values()) for record in records))
    else:
        tell(if_none)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None else printable(str(value)).replace("\n", " ")


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """Bars on a terminal, for as long as work is under way. In a log, a line when each piece of work ends."""
    from rich import progress
    from rich.console import Console

    name, counts = progress.TextColumn("{task.description:12}", markup=False), progress.MofNCompleteColumn()
    bars = progress.Progress(
        *(name, progress.BarColumn(), counts, progress.TimeElapsedColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def show(label: str, done: int, total: int | None) -> None:
        if not sys.stderr.isatty():
            if done and done == total:
                tell(f"{label}: {done} done")
            return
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
