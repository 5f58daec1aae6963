"""Tells a source's ordinary change from an accident, which a refresh holds until someone accepts it."""

import fcntl
import signal
from contextlib import suppress
from pathlib import Path

from urbanloc.errors import InputError
from urbanloc.ingest.listing import Listing
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import Stored

SHARE_OF_SOURCE = 0.2
"""A register or a label file is edited a few rows at a time, and a bad copy loses far more than a fifth."""
FEW_ROWS = 5
"""So many edits are ordinary even in a small source, unless they are most of it."""
DISPLACED_M = 2.0
"""A new survey moves a position by less, and a cut number or a wrong CRS by more."""
TAIL_BYTES = 2**16
_LINE_FORMATS = (".csv", ".tsv", ".txt", ".xyz", ".asc", ".jsonl")
_ROWS = {"photos": "photos' positions", "assets": "entries", "rasters": "tiles", "control": "points"}

LastLines = dict[str, tuple[str, str]]
"""The stamp and the last line, with its line break, of each text file by name."""


class Held(Exception):
    """Raised inside the transaction that is not to commit. The message says what would change."""


def is_mass_change(affected: int, total: int, share: float = SHARE_OF_SOURCE) -> bool:
    return affected > max(share * total, min(FEW_ROWS, total / 2))


def describe_loss(removed: int, displaced: int, total: int, what: str) -> str:
    counts = {"remove": removed, "displace": displaced}
    return " and ".join(f"{verb} {count}" for verb, count in counts.items() if count) + f" of the {total} {what}"


def check(run: Ingestion, kind: str, total: int, before: LastLines, checkpoint: int) -> None:
    """Raises `Held` unless the reading, which had `total` rows to begin with, is an ordinary change."""
    counts, table = run.report.counts, "rasters" if kind in ("ortho", "dsm", "lidar") else kind
    edits = counts["updated"] + counts["removed"]
    if (edits or counts["added"]) and (name := _file_being_written(run, kind)):
        raise Held(f"{name} is still being written")
    cause = _damaged_file(run, kind, before) if edits else None
    where = {"checkpoint": checkpoint, "source": run.source_id}
    removed, displaced = run.stores.db.row(f"holds.{table}", metres=DISPLACED_M, **where)
    loss = describe_loss(removed, displaced, total, _ROWS.get(table, table)) if removed or displaced else None
    if cause or is_mass_change(removed + displaced, total):
        raise Held(f"{cause + ', so ' if cause else ''}reading it would {loss or f'change {edits} of its rows'}")


def last_lines(listing: Listing, kind: str, before: LastLines) -> LastLines:
    lines = {}
    for name, file in _text_files(listing, kind).items():
        if name in before and before[name][0] == file.stamp:
            lines[name] = before[name]
        elif tail := _tail(file):
            lines[name] = file.stamp, tail[-1]
    return lines


def _text_files(listing: Listing, kind: str) -> dict[str, Stored]:
    files = {listing.only: listing.named} if listing.only else listing.files
    endings = (".csv", ".nmea", ".nma", ".srt") if kind == "photos" else _LINE_FORMATS
    return {name: files[name] for name in files if name.lower().endswith(endings) and name.isprintable()}


def _damaged_file(run: Ingestion, kind: str, before: LastLines) -> str | None:
    """A table that breaks off is still a table, so only its last reading can tell that it was cut short."""
    files = _text_files(run.listing, kind)
    for name, (stamp, old) in before.items():
        if name not in files:
            if kind == "photos" and name.lower().endswith("cameras.csv"):
                return f"{name} is missing"
        elif files[name].stamp != stamp and (tail := _tail(files[name])) and not (new := tail[-1]).endswith("\n"):
            has_fewer_cells = sum(map(new.count, ",;\t")) < sum(map(old.count, ",;\t"))
            is_broken = old.endswith("\n") or old.startswith(new) or has_fewer_cells
            if is_broken and old.strip() not in map(str.strip, tail):
                return f"{name} ends in the middle of a line"
    return None


def _tail(file: Stored) -> list[str]:
    """The last lines, with a character for each byte but NUL, so that any encoding compares."""
    with suppress(InputError), file.open() as stream:
        stream.seek(max(0, file.size - TAIL_BYTES))
        return [line.decode("latin-1") for line in stream.read(TAIL_BYTES).replace(b"\0", b"").splitlines(True)]
    return []


def _file_being_written(run: Ingestion, kind: str) -> str | None:
    """A photo that is half written is skipped by itself, and an object on S3 appears whole."""
    for name, file in (_text_files(run.listing, kind) if kind == "photos" else run.listing.files).items():
        if is_being_written(file):
            return name
    return None


def is_being_written(file: Stored) -> bool:
    return not file.is_remote and (Stored.at(file.url).stamp != file.stamp or _is_open_for_writing(file.url))


def _is_open_for_writing(path: str) -> bool:
    """Linux refuses a read lease on such a file. A database that a GIS holds open is whole between transactions."""
    if not hasattr(fcntl, "F_SETLEASE") or ".gpkg" in path.lower():
        return False
    try:
        with Path(path).open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default signal to a lease's holder would end us.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
