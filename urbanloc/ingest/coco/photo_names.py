"""Finds the photos that a file of labels means, though it was written on another machine or for converted copies."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from urbanloc.ingest.disk_maps import DiskDict, DiskLists
from urbanloc.ingest.listing import as_text, normal_name

_ROBOFLOW = re.compile(r"(?:[_-](jpe?g|png|tiff?|webp|heic|bmp))?\.rf\.[0-9a-z]{20,32}(\.\w+)$")
_LABEL_STUDIO = re.compile(r"(?<![^/])([0-9a-f]{8})(?:-|__)(?=[^/]+$)")


class Photo(NamedTuple):
    id: int
    path: str
    width: int
    height: int
    orientation: int
    is_whole_panorama: bool


class PhotoNames:
    """The `file_name`s of one label file, which lies at `location`."""

    def __init__(self, names: Collection[str], location: str) -> None:
        self._location, self._names = PurePosixPath(location).parts, names
        prefixes = (_LABEL_STUDIO.search(str(_path(name))) for name in names)
        # Eight digits alone are more likely a date than Label Studio's random prefix.
        self._has_prefixes = any(prefix and not prefix[1].isdigit() for prefix in prefixes)

    def search_keys(self) -> Iterator[str]:
        """The ASCII letters and digits of each stem, which every spelling of it shares."""
        for name in self._names:
            yield from {re.sub(r"[^a-z0-9]", "", path.stem) for path in (_path(name), self._original(name))}

    def match(self, photos: Iterable[Photo]) -> DiskDict[str, list[Photo]]:
        """For each name, the photo whose path ends most alike, then the nearest to the file. A tie gives several."""
        index = DiskLists[str, Photo]()
        for photo in photos:
            path = _path(photo.path)
            for key in (f"={path.stem}", f"~{_slug(path.stem)}"):
                index.add(key, photo)
                index.add(f"{key}/{_folder(path)}", photo)
        found, claims = DiskDict[str, list[Photo]](), DiskLists[int, tuple[tuple[int, ...], str]]()
        for name in self._names:
            path, original = _path(name), self._original(name)
            key = f"={path.stem}" if original == path or f"={path.stem}" in index else f"~{_slug(original.stem)}"
            # Frames often have the same names in every folder, and those in the name's own folder beat the rest.
            alike = index[f"{key}/{_folder(original)}"] if original.parent.name else []
            ranks = {photo: (self._likeness(name, photo), self._nearness(photo)) for photo in alike or index[key]}
            best = max(ranks.values(), default=None)
            found[name] = winners = [photo for photo, rank in ranks.items() if rank == best]
            if best and len(winners) == 1:
                claims.add(winners[0].id, (best[0], name))
        for _, rivals in claims.items():
            if len(rivals) > 1:
                # Of a/1.jpg and b/1.jpg, only one can be this photo. Nor can we tell it among its augmented copies.
                paths = {_path(name) for likeness, name in rivals if likeness == max(rivals)[0]}
                found.update({name: [] for _, name in rivals if {_path(name)} != paths})
        return found

    def shared_folders(self, name: str, photo: Photo) -> int:
        """How many folders at the end of the photo's path are those of the name. A zip counts as its folder."""
        given, known = (
            [part.removesuffix(".zip") for part in path.parts[-2::-1]]
            for path in (self._original(name), _path(photo.path))
        )
        return _shared(given, known)

    def _original(self, name: str) -> PurePosixPath:
        return _before_upload(name, self._has_prefixes)

    def _likeness(self, name: str, photo: Photo) -> tuple[int, bool, bool, bool]:
        path, original = _path(photo.path), self._original(name)
        is_exact = photo.path.endswith(f"/{name}") or photo.path.rpartition("/")[2] == name.rpartition("/")[2]
        has_stem = path.stem in (original.stem, _path(name).stem)
        return self.shared_folders(name, photo), has_stem, path.suffix == original.suffix, is_exact

    def _nearness(self, photo: Photo) -> int:
        return _shared(self._location, PurePosixPath(photo.path).parts)


@lru_cache(2**12)
def _path(name: str) -> PurePosixPath:
    return PurePosixPath(normal_name(as_text(name)).strip().lower())


def _folder(path: PurePosixPath) -> str:
    return path.parent.name.removesuffix(".zip")


@lru_cache(2**12)
def _before_upload(name: str, has_prefixes: bool) -> PurePosixPath:
    """Undoes the renaming of Roboflow and of Label Studio, whose names may also be URLs."""
    name = str(_path(unquote(str(_path(name))).rpartition("?d=")[2]))
    name = _ROBOFLOW.sub(lambda found: f".{found[1]}" if found[1] else found[2], name)
    return PurePosixPath(_LABEL_STUDIO.sub("", name) if has_prefixes else name)


def _slug(stem: str) -> str:
    """Those tools also replace spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", stem).strip("_")


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
