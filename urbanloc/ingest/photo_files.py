"""The photos, videos, tracks and `cameras.csv` files of a listing, each under a name of its own."""

import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from urbanloc.errors import InputError
from urbanloc.ingest import cameras_csv, pixels, rig_config
from urbanloc.ingest.disk_maps import DiskDict, DiskLists
from urbanloc.ingest.listing import Listing, as_text, is_hidden, normal_name
from urbanloc.ingest.stored import Stored, too_large

MAX_UNPACKED_RATIO = 100
"""Photos are compressed already, and even a plain TIFF packs to a tenth at best. A zip bomb packs to a thousandth."""
SMALL_ZIP_BYTES = 2**24
"""So few unpacked bytes do no harm, whatever their ratio."""

VIDEO_SUFFIXES = ".mp4", ".mov", ".m4v"
TRACK_SUFFIXES = ".gpx", ".nmea", ".nma"
SIDECAR_SUFFIXES = *TRACK_SUFFIXES, ".srt", ".csv", ".log"
"""The last three may be anything, so they count as tracks only under a video's name, or where the user says so."""

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extra field that follow it.
_SUFFIXES = tuple(pixels.SUFFIXES)


@dataclass(frozen=True, slots=True)
class Zipped:
    """A file in a zip."""

    archive: Stored
    entry: zipfile.ZipInfo
    touched = 0

    def __str__(self) -> str:
        return self.url

    @property
    def url(self) -> str:
        return f"{self.archive}/{self.entry.filename}"

    @property
    def size(self) -> int:
        return self.entry.file_size

    @property
    def stamp(self) -> str:
        return f"{self.entry.file_size}:{self.entry.CRC}"

    def read(self, max_bytes: int) -> bytes:
        """Never unpacks more than the size that the zip states."""
        if self.entry.file_size > max_bytes:
            raise too_large(max_bytes)
        if self.entry.flag_bits & 1:
            raise InputError("it is locked with a password; unpack it first")
        # Python unpacks the other methods with no limit on memory.
        if self.entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("it is packed by another method than Deflate; unpack it first")
        # A ZipFile would read the list of all members again for each of them.
        with _as_zip(), self.archive.open() as file:
            file.seek(self.entry.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
            return zipfile.ZipExtFile(file, "r", self.entry).read(self.entry.file_size)


PhotoFile = Stored | Zipped


@dataclass
class PhotoFiles:
    photos: DiskDict[str, PhotoFile] = field(default_factory=DiskDict)
    tables: dict[str, PhotoFile] = field(default_factory=dict)
    videos: dict[str, Stored] = field(default_factory=dict)
    """Not those in zips, in which a decoder cannot seek."""
    sidecars: dict[str, list[Stored]] = field(default_factory=dict)
    """The tracks that have each video's name."""
    tracks: list[Stored] = field(default_factory=list)
    """Those that have none's."""
    others: DiskDict[str, None] = field(default_factory=DiskDict)
    """The paths of the remaining files."""
    faults: list[tuple[str, InputError]] = field(default_factory=list)
    """Each file that cannot be used, and why."""


def find_photo_files(listing: Listing, only: Collection[str] | None = None) -> PhotoFiles:
    """A zip counts as a folder. Files that `only` names are taken whatever their suffix, and no other photos are."""
    found, chosen = PhotoFiles(), set(only or ())
    by_normal_name = DiskLists[str, tuple[str, PhotoFile]]()
    for name, file in _unpacked(found, listing, chosen if only is not None else None):
        if _is_table(name):
            found.tables[name] = file
        elif name.lower().endswith(_SUFFIXES) or name in chosen:
            by_normal_name.add(normal_name(as_text(name)), (as_text(name), file))
        else:
            found.others[file.url] = None
    for normal, namesakes in by_normal_name.items():
        # Names that differ only in Unicode form or in their slashes keep their own spellings.
        for name, file in namesakes if len(namesakes) > 1 else [(normal, namesakes[0][1])]:
            if name in found.photos:
                found.faults.append((file.url, InputError("another photo has the same name; rename it")))
            else:
                found.photos[name] = file
    return found


def _unpacked(found: PhotoFiles, listing: Listing, only: set[str] | None) -> Iterator[tuple[str, PhotoFile]]:
    """Yields the files that are neither videos nor tracks, with the members of each zip in its place."""
    listed = {listing.only: listing.named} if listing.only else listing.files
    for name, file in _take_videos_and_tracks(found, listed, only):
        if only is not None and name not in only and not _is_table(name):
            continue
        if not name.lower().endswith(".zip"):
            yield name, file
            continue
        try:
            prefix = "" if listing.only else f"{name}/"
            yield from ((prefix + member.entry.filename, member) for member in _members(file))
        except InputError as error:
            found.faults.append((file.url, error))


def _take_videos_and_tracks(
    found: PhotoFiles, files: Mapping[str, Stored], only: Collection[str] | None
) -> Iterator[tuple[str, Stored]]:
    """Yields the other files. The track of `drive.mp4` is `drive.gpx` or `drive.mp4.gpx`, in any case."""
    videos = defaultdict(list)
    for name in files:
        if name.lower().endswith(VIDEO_SUFFIXES):
            file, key = files[name], normal_name(as_text(name))
            videos[key.casefold()].append(key)
            videos[key.casefold().rpartition(".")[0]].append(key)
            if (only is None or name in only) and found.videos.setdefault(key, file) is not file:
                found.faults.append((file.url, InputError("another video has the same name; rename it")))
    for name, file in files.items():
        owners = videos.get(normal_name(as_text(name)).casefold().rpartition(".")[0], [])
        if owners and name.lower().endswith(SIDECAR_SUFFIXES) and not _is_table(name):
            for owner in owners:
                found.sidecars.setdefault(owner, []).append(file)
        elif name.lower().endswith(TRACK_SUFFIXES):
            found.tracks += [file] if only is None or name in only else []
        elif not name.lower().endswith(VIDEO_SUFFIXES):
            yield name, file
    for beside in found.sidecars.values():
        beside.sort(key=lambda file: SIDECAR_SUFFIXES.index(f".{file.name.lower().rpartition('.')[2]}"))


def _is_table(name: str) -> bool:
    return normal_name(name).rpartition("/")[2].casefold() in (cameras_csv.FILE_NAME, rig_config.FILE_NAME)


def _members(archive: Stored) -> list[Zipped]:
    with _as_zip(), archive.open() as stream, zipfile.ZipFile(stream) as opened:
        named = {entry: normal_name(entry.filename) for entry in opened.infolist()}
    entries = [entry for entry, name in named.items() if not name.endswith("/") and not is_hidden(name)]
    unpacked = sum(e.file_size for e in entries if e.filename.lower().endswith(_SUFFIXES) or _is_table(e.filename))
    if unpacked > max(SMALL_ZIP_BYTES, MAX_UNPACKED_RATIO * archive.size):
        raise InputError(f"it would unpack to over {MAX_UNPACKED_RATIO} times its size; unpack it first")
    return [Zipped(archive, entry) for entry in sorted(entries, key=lambda entry: entry.filename)]


@contextmanager
def _as_zip() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(f"the zip is damaged or not whole ({error})") from None
