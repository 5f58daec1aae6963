"""The files under a path or an `s3://` address, found without opening any of them."""

import hashlib
import os
import re
import stat
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path

from urbanloc.errors import InputError
from urbanloc.ingest.disk_maps import DiskDict
from urbanloc.ingest.stored import S3, BucketError, Stored, UnreadableError, bucket_of
from urbanloc.storage import buckets

_SYSTEM_FOLDERS = (".", "@", "__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")


@dataclass
class Listing:
    location: str
    only: str | None = None
    """The name of the one file that the location names. `files` then has those beside it whose names start alike."""
    files: MutableMapping[str, Stored] = field(default_factory=DiskDict)
    """By their paths inside the folder, and in that order."""
    unreadable: list[OSError] = field(default_factory=list)
    """Folders that could not be listed."""

    @property
    def named(self) -> Stored:
        if self.only is None:
            raise InputError(f"{self.location} is a folder. Name a file.")
        return self.files[self.only]

    def narrowed(self, names: list[str]) -> Iterator["Listing"]:
        """The listing that each of these files would have by itself."""
        ordered = sorted(self.files, key=str.lower)
        for name in names:
            folder, start = name[: name.rfind("/") + 1], _stem(name)
            first, last = (bisect_left(ordered, start.lower() + end, key=str.lower) for end in "./")
            alike = {other.removeprefix(folder): self.files[other] for other in ordered[first:last]}
            yield Listing(self.files[name].url, name.removeprefix(folder), alike)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, file in self.files.items():
            digest.update(f"{name}\0{file.stamp} {file.touched}\0".encode(errors="surrogateescape"))
        return digest.hexdigest()


def list_location(location: str, recurse: bool = True) -> Listing:
    """Files come in order of name. Hidden ones are left out."""
    return _in_bucket(location, recurse) if location.startswith(S3) else _on_disk(location, recurse)


def normal_name(name: str) -> str:
    """A relative path, spelled the same whichever system wrote it."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def as_text(name: str) -> str:
    """Fit for the database: a byte that is not UTF-8 is spelled as in a URL, such as %E9."""
    return re.sub("[\0\ud800-\udfff]", lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)


def is_hidden(path: str) -> bool:
    *folders, name = path.split("/")
    return name.startswith(".") or any(folder.startswith(_SYSTEM_FOLDERS) for folder in folders)


def is_file(location: str) -> bool:
    """Some S3 servers answer for a folder as for an empty object."""
    try:
        return Stored.at(location).size > 0 if location.startswith(S3) else Path(location).is_file()
    except BucketError:  # Listing it will say so.
        return False


def _stem(name: str) -> str:
    return os.path.splitext(name[:-3] if name.lower().endswith(".gz") else name)[0]  # noqa: PTH122


def _starts(name: str, stem: str) -> bool:
    return name.lower().startswith(f"{stem.lower()}.") and "/" not in name[len(stem) :]


def _on_disk(location: str, recurse: bool) -> Listing:
    try:
        status = Path(location).stat()
    except FileNotFoundError:
        raise InputError(f"There is no file or folder {location}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror}.") from None
    if stat.S_ISDIR(status.st_mode):
        listing = Listing(location)
        _walk(listing, location, recurse, lambda name: not name.startswith("."))
        return listing
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{location} is a pipe or a device. Save its content as a file first.")
    folder, name = os.path.split(location)
    listing, stem = Listing(location, name), _stem(name)
    listing.files[name] = Stored.on_disk(location, status)
    _walk(listing, folder, False, lambda other: _starts(other, stem))
    return listing


def _walk(listing: Listing, root: str, recurse: bool, is_wanted: Callable[[str], bool]) -> None:
    """Unlike `os.walk`, it never holds all the names in a folder."""
    visited, waiting = set(), [root]
    while waiting:
        if (target := Path(folder := waiting.pop()).resolve()) in visited:
            continue
        visited.add(target)
        subfolders = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if _is_folder(entry):
                        subfolders += [entry.path] if recurse and not entry.name.startswith(_SYSTEM_FOLDERS) else []
                    elif is_wanted(entry.name) and (file := _regular_file(entry)):
                        listing.files[entry.path[len(root) :].lstrip("/")] = file
        except OSError as error:
            listing.unreadable.append(error)
        waiting += sorted(subfolders, reverse=True)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _regular_file(entry: os.DirEntry[str]) -> Stored | None:
    """A broken link counts as one, so that reading it says what is wrong."""
    try:
        status = entry.stat()
    except OSError:
        return Stored(entry.path, 0, "")
    return Stored.on_disk(entry.path, status) if stat.S_ISREG(status.st_mode) else None


def _in_bucket(location: str, recurse: bool) -> Listing:
    try:
        with bucket_of(location) as (bucket, key):
            top = location.removesuffix(key).rstrip("/")
            found = buckets.objects(bucket, key) if recurse else bucket.list_with_delimiter(key)["objects"]
            files, is_folder = DiskDict[str, Stored](), not key
            for meta in found:
                if meta["size"]:  # Consoles mark a folder with an empty object.
                    is_folder, name = True, meta["path"][len(key) :].lstrip("/")
                    if not is_hidden(name):
                        files[name] = Stored.in_bucket(f"{location}/{name}", meta)
            if is_folder:
                return Listing(location, files=files)
            folder, _, name = key.rpartition("/")
            start = _stem(key)
            following = chain.from_iterable(bucket.list(folder, offset=start))
            for meta in takewhile(lambda meta: meta["path"].startswith(start), following):
                if meta["path"] == key or _starts(meta["path"], start):
                    files[meta["path"].rpartition("/")[2]] = Stored.in_bucket(f"{top}/{meta['path']}", meta)
    except UnreadableError as error:
        raise InputError(f"{location}: {error}.") from None
    if name not in files:
        raise InputError(f"There is no object {location}, and none under it.")
    return Listing(location, name, files)
