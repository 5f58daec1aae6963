"""Finds the photos that a file of labels means, though it was written on another machine or for converted copies."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile
from pathlib import PurePosixPath

from urbanloc.errors import InputError
from urbanloc.ingest.listing import normal_name
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.database import Row


def find_photos(run: Ingestion, names: Mapping[str, str], folder: str | None) -> dict[str, Row]:
    """The ingested photo for each key of `names`: the one whose path ends most alike, then the one nearest the file."""
    paths = {key: PurePosixPath(normal_name(name).replace("\0", "").strip().lower()) for key, name in names.items()}
    by_stem = defaultdict(list)
    for row in run.stores.db.rows("photos.ending_in", region=run.region.id, stems=[p.stem for p in paths.values()]):
        if folder is None or PurePosixPath(row.path).is_relative_to(folder):
            by_stem[PurePosixPath(row.path).stem.lower()].append(row)
    claims: dict[int, list[tuple[tuple[int, bool], str, Row]]] = defaultdict(list)
    for key, path in paths.items():
        ranked = [(_likeness(path, row), _nearness(run.location, row), row) for row in by_stem[path.stem]]
        ranked.sort(key=lambda each: each[:2], reverse=True)
        if len(ranked) > 1 and ranked[0][:2] == ranked[1][:2]:
            raise InputError(
                f"{run.location}: {names[key]} may be {ranked[0][2].path} or {ranked[1][2].path}. "
                "Say which folder with --photos."
            )
        if ranked:
            claims[ranked[0][2].id].append((ranked[0][0], key, ranked[0][2]))
    found: dict[str, Row] = {}
    for rivals in claims.values():
        # Of a/1.jpg and b/1.jpg, only one can be this photo.
        best = [(key, row) for likeness, key, row in rivals if likeness == max(rival[0] for rival in rivals)]
        if len({paths[key] for key, _ in best}) == 1:
            found.update(best)
    return found


def _likeness(path: PurePosixPath, row: Row) -> tuple[int, bool]:
    photo = PurePosixPath(row.path.lower())
    return _shared(path.parent.parts[::-1], photo.parent.parts[::-1]), path.suffix == photo.suffix


def _nearness(location: str, row: Row) -> int:
    return _shared(PurePosixPath(location).parts, PurePosixPath(row.path).parts)


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
