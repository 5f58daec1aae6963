"""Finds the symbolic links that lead out of the places which a source may read."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from urbanloc.ingest.stored import S3


def real_prefix(path: str) -> str:
    """With links followed, and one slash at the end."""
    return (path if path.startswith(S3) else os.path.realpath(path)).rstrip("/") + "/"


def first_way_out(place: str, prefixes: Sequence[str]) -> str | None:
    """The place itself, or the first link in it, that lies under none of these `real_prefix`es."""
    names = chain([place], () if place.startswith(S3) else _links(Path(place)))
    return next((name for name in names if not real_prefix(name).startswith(tuple(prefixes))), None)


def _links(place: Path) -> Iterator[str]:
    """Each is yielded before it is followed. A single file's neighbours count, such as its `cameras.csv`."""
    is_folder, visited = place.is_dir(), set()
    for folder, subfolders, names in os.walk(place if is_folder else place.parent, followlinks=True):
        if not is_folder or (target := os.path.realpath(folder)) in visited:
            subfolders.clear()
        else:
            visited.add(target)
        yield from (str(path) for name in subfolders + names if (path := Path(folder, name)).is_symlink())
