"""Finds the photos that a file of labels means, though it was written on another machine or for converted copies."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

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
        self._location = PurePosixPath(location).parts
        self._paths = {name: _path(name) for name in names}
        prefixes = (_LABEL_STUDIO.search(str(path)) for path in self._paths.values())
        # Eight digits alone are more likely a date than Label Studio's random prefix.
        has_prefixes = any(prefix and not prefix[1].isdigit() for prefix in prefixes)
        self._originals = {name: _before_upload(path, has_prefixes) for name, path in self._paths.items()}

    @property
    def search_keys(self) -> list[str]:
        """The ASCII letters and digits of each stem, which every spelling of it shares."""
        stems = (path.stem for path in (*self._paths.values(), *self._originals.values()))
        return list({re.sub(r"[^a-z0-9]", "", stem) for stem in stems})

    def match(self, photos: Iterable[Photo]) -> dict[str, list[Photo]]:
        """For each name, the photo whose path ends most alike, then the nearest to the file. A tie gives several."""
        by_stem = defaultdict(list)
        for photo in photos:
            by_stem[_slug(_path(photo.path).stem)].append(photo)
        found: dict[str, list[Photo]] = {}
        claims = defaultdict(list)
        for name, path in self._paths.items():
            alike = [photo for photo in by_stem[_slug(path.stem)] if _path(photo.path).stem == path.stem]
            if not alike and self._originals[name] != path:
                alike = by_stem[_slug(self._originals[name].stem)]
            ranks = {photo: (self._likeness(name, photo), self._nearness(photo)) for photo in alike}
            best = max(ranks.values(), default=None)
            found[name] = [photo for photo, rank in ranks.items() if rank == best]
            if best and len(found[name]) == 1:
                claims[found[name][0].id].append((best[0], name))
        for rivals in claims.values():
            # Of a/1.jpg and b/1.jpg, only one can be this photo. Nor can we tell it among its augmented copies.
            winners = {self._paths[name] for likeness, name in rivals if likeness == max(rivals)[0]}
            found |= {name: [] for _, name in rivals if {self._paths[name]} != winners}
        return found

    def shared_folders(self, name: str, photo: Photo) -> int:
        """How many folders at the end of the photo's path are those of the name. A zip counts as its folder."""
        given, known = (
            [part.removesuffix(".zip") for part in path.parent.parts[::-1]]
            for path in (self._originals[name], _path(photo.path))
        )
        return _shared(given, known)

    def _likeness(self, name: str, photo: Photo) -> tuple[int, bool, bool, bool]:
        path, original = _path(photo.path), self._originals[name]
        is_exact = photo.path.endswith(f"/{name}") or photo.path.rpartition("/")[2] == name.rpartition("/")[2]
        has_stem = path.stem in (original.stem, self._paths[name].stem)
        return self.shared_folders(name, photo), has_stem, path.suffix == original.suffix, is_exact

    def _nearness(self, photo: Photo) -> int:
        return _shared(self._location, PurePosixPath(photo.path).parts)


@lru_cache(2**16)
def _path(name: str) -> PurePosixPath:
    return PurePosixPath(normal_name(as_text(name)).strip().lower())


def _before_upload(path: PurePosixPath, has_prefixes: bool) -> PurePosixPath:
    """Undoes the renaming of Roboflow and of Label Studio, whose names may also be URLs."""
    name = str(_path(unquote(str(path)).rpartition("?d=")[2]))
    name = _ROBOFLOW.sub(lambda found: f".{found[1]}" if found[1] else found[2], name)
    return PurePosixPath(_LABEL_STUDIO.sub("", name) if has_prefixes else name)


def _slug(stem: str) -> str:
    """Those tools also replace spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", stem).strip("_")


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
