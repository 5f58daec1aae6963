"""The files of a source: one file, or those in a folder or a zip."""

import gzip
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

import pyproj

from urbanloc.errors import InputError
from urbanloc.geo.frame import parse_crs

_SIDECARS = {".prj", ".wld", ".tfw", ".tifw", ".jgw", ".jpgw", ".j2w", ".pgw", ".tab", ".hdr", ".aux", ".msk"}
_UNREADABLE = OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError


@dataclass(frozen=True)
class SourceFile:
    name: str
    """Its path inside the source."""
    path: Path
    member: str | None
    """Its name inside the zip at `path`."""
    stamp: str
    """Changes when it does, or the small files beside it that georeference it."""
    prj: "SourceFile | None" = None

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def suffix(self) -> str:
        return _suffix(str(self))

    @property
    def is_packed(self) -> bool:
        return bool(self.member) or self.path.suffix.lower() == ".gz"

    @property
    def gdal_path(self) -> str:
        path = f"/vsizip/{{{self.path}}}/{self.member}" if self.member else str(self.path)
        return f"/vsigzip/{path}" if path.lower().endswith(".gz") else path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(self.path))
                    if archive.getinfo(self.member).flag_bits & 1:
                        raise InputError("it is locked with a password. Unpack it first.")
                    file = stack.enter_context(archive.open(self.member))
                else:
                    file = stack.enter_context(self.path.open("rb"))
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if str(self).lower().endswith(".gz") else file
        except _UNREADABLE as error:
            raise InputError(f"it cannot be read ({getattr(error, 'strerror', None) or error}).") from None

    def unpacked(self, folder: Path, name: str) -> Path:
        """The file under a name of our own, for programs that read meaning into names."""
        if not self.is_packed:
            (folder / name).symlink_to(self.path)
        else:
            with self.open() as packed, (folder / name).open("wb") as plain:
                shutil.copyfileobj(packed, plain)
        return folder / name

    def prj_crs(self) -> pyproj.CRS | None:
        if self.prj is None:
            return None
        with self.prj.open() as file:
            text = file.read(100_000).decode("utf-8-sig", "replace")
        try:
            return parse_crs(text)
        except InputError:
            return None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="urbanloc-") as folder:
        yield Path(folder)


def list_files(location: Path, suffixes: Collection[str], skip: Callable[[str, object], None]) -> list[SourceFile]:
    """In order of name. A file that is named outright is taken whatever its suffix."""
    if not location.exists():
        raise InputError(f"There is no file or folder {location}.")
    found: list[SourceFile] = []
    if location.is_dir():
        for folder, subfolders, names in os.walk(location, onerror=lambda error: skip(error.filename, error.strerror)):
            subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
            wanted = [name for name in names if _suffix(name) in (*suffixes, ".zip") and not _is_hidden(name)]
            found += _on_disk(location, Path(folder), wanted, names, suffixes, skip)
    else:
        beside = [path.name for path in location.parent.glob("*")]
        found += _on_disk(location.parent, location.parent, [location.name], beside, suffixes, skip)
    return sorted(found, key=lambda file: file.name)


def _on_disk(
    root: Path,
    folder: Path,
    wanted: list[str],
    names: list[str],
    suffixes: Collection[str],
    skip: Callable[[str, object], None],
) -> Iterator[SourceFile]:
    def describe(name: str) -> SourceFile:
        status = (folder / name).stat()
        stamp = f"{status.st_size}:{status.st_mtime_ns}"
        return SourceFile((folder / name).relative_to(root).as_posix(), folder / name, None, stamp)

    sidecars = _sidecars(names)
    for name in wanted:
        try:
            str(folder / name).encode()
            file = _with_sidecars(name, sidecars, describe)
            yield from _in_zip(file, suffixes, skip) if file.suffix == ".zip" else [file]
        except _UNREADABLE as error:
            skip(str(folder / name), f"it cannot be read ({getattr(error, 'strerror', None) or error}).")
        except UnicodeEncodeError:
            skip(ascii(str(folder / name)), "its name is not valid text. Rename it.")


def _in_zip(zipped: SourceFile, suffixes: Collection[str], skip: Callable[[str, object], None]) -> Iterator[SourceFile]:
    with zipfile.ZipFile(zipped.path) as archive:
        stamps = {entry.filename: f"{entry.file_size}:{entry.CRC}" for entry in archive.infolist()}

    def describe(name: str) -> SourceFile:
        return SourceFile(f"{zipped.name}/{name}", zipped.path, name, stamps[name])

    names = [name for name in stamps if not any(map(_is_hidden, PurePosixPath(name).parts))]
    sidecars = _sidecars(names)
    for name in names:
        if _suffix(name) in suffixes:
            yield _with_sidecars(name, sidecars, describe)
        elif _suffix(name) == ".zip":
            skip(str(describe(name)), "it is a zip inside a zip. Unpack the outer one.")


def _sidecars(names: list[str]) -> dict[str, list[str]]:
    by_stem: dict[str, list[str]] = {}
    for name in sorted(names):
        stem, suffix = os.path.splitext(name.lower().removesuffix(".xml"))  # noqa: PTH122
        if suffix in _SIDECARS:
            by_stem.setdefault(stem, []).append(name)
    return by_stem


def _with_sidecars(name: str, sidecars: dict[str, list[str]], describe: Callable[[str], SourceFile]) -> SourceFile:
    file, plain = describe(name), name.lower().removesuffix(".gz")
    beside = [describe(other) for stem in (plain, plain.rpartition(".")[0]) for other in sidecars.get(stem, [])]
    prj = next((other for other in beside if other.suffix == ".prj"), None)
    return SourceFile(file.name, file.path, file.member, " ".join(part.stamp for part in (file, *beside)), prj)


def _suffix(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "@", "__MACOSX"))
