"""The data files of a source, in a folder or in zips, each with the small files beside it that belong to it."""

import gzip
import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Self, cast

from urbanloc.errors import InputError
from urbanloc.ingest.listing import Listing, as_text, is_hidden
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import Stored, too_large
from urbanloc.options import Options

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
Skip = Callable[[str, object], None]
PassOver = Callable[[list[str]], None]
"""Is given the paths of files of other kinds."""

GEODATABASE = ".gdbtable"
"""A geodatabase is a folder of tables. Its first stands for it, with the rest of the folder beside."""
VECTOR_SUFFIXES = {
    *(".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".kmz", ".gml", ".tab", ".parquet", ".geoparquet"),
}
_COMPANIONS = {
    *(".prj", ".wld", ".tfw", ".tifw", ".tiffw", ".jgw", ".jpgw", ".jpegw", ".j2w", ".jp2w", ".pgw", ".pngw", ".wpw"),
    *(".bpw", ".gfw", ".blw", ".tab", ".hdr", ".aux", ".msk", ".ovr", ".ige", ".sgrd", ".rdc"),
    *(".dbf", ".shx", ".cpg", ".gpkg-wal", ".dat", ".map", ".id", ".mid", ".xsd", ".gfs"),
}
_DAMAGED = OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError


@dataclass(frozen=True)
class SourceFile:
    name: str
    """Its path inside the source."""
    stored: Stored
    own_stamp: str
    member: str | None = None
    """Its name inside `stored`, which is then a zip."""
    beside: tuple["SourceFile", ...] = ()

    @classmethod
    def scratch(cls, path: Path) -> Self:
        """A file that a reader has made for itself."""
        return cls(path.name, Stored.at(path), "")

    def __str__(self) -> str:
        return f"{self.stored}/{self.member}" if self.member else str(self.stored)

    @property
    def parts(self) -> tuple["SourceFile", ...]:
        return self, *self.beside

    @property
    def stamp(self) -> str:
        """Changes when any part does, but for overviews, which viewers add."""
        return " ".join(part.own_stamp for part in self.parts if part.suffix != ".ovr")

    def stamp_with(self, options: Options) -> str:
        """Changes when the file or the options do, so that an unchanged one is not read again."""
        return hashlib.sha256(f"{self.stamp} {options.model_dump_json()}".encode()).hexdigest()

    @property
    def base_name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return suffix_of(self.base_name)

    @property
    def is_packed(self) -> bool:
        return bool(self.member) or self._is_gzipped

    @property
    def _is_gzipped(self) -> bool:
        return self.base_name.lower().endswith(".gz")

    @property
    def gdal_path(self) -> str:
        """For a local file."""
        path = f"/vsizip/{{{self.stored}}}/{self.member}" if self.member else self.stored.url
        return f"/vsigzip/{path}" if self._is_gzipped else path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                file = stack.enter_context(self.stored.open())
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    if archive.getinfo(self.member).flag_bits & 1:
                        raise InputError("it is locked with a password. Unpack it first.")
                    file = stack.enter_context(archive.open(self.member))
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self._is_gzipped else file
        except _DAMAGED as error:
            raise InputError(f"it cannot be read ({error}).") from None

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def check_size(self, max_bytes: int) -> None:
        """Once unpacked."""
        with self.open() as file:
            file.seek(max_bytes)
            if file.read(1):
                raise too_large(max_bytes)

    def read(self, max_bytes: int) -> bytes:
        self.check_size(max_bytes)
        with self.open() as file:
            return file.read()

    def unpacked(self, path: Path) -> Path:
        """The plain file at a path of our choice, for programs that read meaning into names."""
        if not self.is_packed and not self.stored.is_remote:
            path.symlink_to(self.stored.url)
        else:
            with self.open() as packed, path.open("wb") as plain:
                shutil.copyfileobj(packed, plain, 2**24)
        return path

    @contextmanager
    def local(self) -> Iterator["SourceFile"]:
        """Itself, or if it is remote, a copy that lasts as long as the block."""
        if not self.stored.is_remote:
            yield self
            return
        with scratch_folder() as scratch:
            (folder := scratch / ("copy.gdb" if self.suffix == GEODATABASE else "copy")).mkdir()
            first, *rest = (part._copied(folder) for part in self.parts)
            yield replace(first, beside=tuple(rest))

    def _copied(self, folder: Path) -> Self:
        path = self.unpacked(folder / (self.base_name[:-3] if self._is_gzipped else self.base_name))
        return replace(self, stored=Stored.at(path), member=None)

    def moved(self, copies: Mapping[Stored, Stored]) -> Self:
        return replace(self, stored=copies[self.stored], beside=tuple(part.moved(copies) for part in self.beside))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="urbanloc-") as folder:
        yield Path(folder)


def find_files(run: Ingestion, suffixes: Collection[str], what: str) -> list[SourceFile]:
    unread: list[str] = []
    if files := list_files(run.listing, suffixes, run.report.skip, unread.extend):
        run.report.name_unread(unread, what)
        return files
    if run.report.problems:
        raise InputError(run.report.problems[0])
    raise InputError(f"{run.location} holds no {what} ({', '.join(sorted(suffixes))}).")


def nothing_usable(run: Ingestion, faults: Mapping[SourceFile, Exception]) -> InputError:
    file = min(faults, key=str)
    others = f" No other file in {run.location} can be used either." if len(faults) > 1 else ""
    return InputError(f"{file}: {faults[file]}{others}")


def list_files(
    listing: Listing, suffixes: Collection[str], skip: Skip, pass_over: PassOver = lambda _: None
) -> list[SourceFile]:
    """In order of name. A file that is named outright is taken whatever its suffix."""
    plain = [SourceFile(name, stored, stored.stamp) for name, stored in listing.files.items()]
    data = list(_grouped(plain, lambda file: file.name == listing.only if listing.only else _is_data(file, suffixes)))
    if not listing.only:
        pass_over(_left_over(plain, data))
    found: list[SourceFile] = []
    for file in data:
        try:
            if as_text(str(file)) != str(file):
                raise InputError("its name is not valid UTF-8. Rename it.")
            found += _in_zip(file, suffixes, skip, pass_over) if file.suffix == ".zip" else [file]
        except InputError as error:
            skip(as_text(str(file)), error)
    return sorted(found, key=lambda file: file.name)


def files_apart_from(listing: Listing, names: Collection[str]) -> list[str]:
    """The paths of the files that are not among `names`, and do not belong to one of them."""
    plain, taken = [SourceFile(name, stored, "") for name, stored in listing.files.items()], set(names)
    return _left_over(plain, _grouped(plain, lambda file: file.name in taken))


def _left_over(files: list[SourceFile], data: Iterable[SourceFile]) -> list[str]:
    used = {part.name for file in data for part in file.parts}
    return [str(file) for file in files if file.name not in used]


def _in_zip(zipped: SourceFile, suffixes: Collection[str], skip: Skip, pass_over: PassOver) -> Iterator[SourceFile]:
    with zipped.open() as stream, zipfile.ZipFile(stream) as archive:
        members = [
            SourceFile(
                f"{zipped.name}/{entry.filename}", zipped.stored, f"{entry.file_size}:{entry.CRC}", entry.filename
            )
            for entry in archive.infolist()
            if not entry.is_dir() and not is_hidden(entry.filename)
        ]
    data = list(_grouped(sorted(members, key=str), lambda file: _is_data(file, suffixes)))
    pass_over(_left_over(members, data))
    for file in data:
        if file.suffix == ".zip":
            skip(str(file), "it is a zip inside a zip. Unpack the outer one.")
        else:
            yield file


def _is_data(file: SourceFile, suffixes: Collection[str]) -> bool:
    if file.suffix == GEODATABASE:
        return GEODATABASE in suffixes and file.base_name.lower() == f"a00000001{GEODATABASE}"
    return file.suffix in suffixes or file.suffix == ".zip"


def _grouped(files: list[SourceFile], is_data: Callable[[SourceFile], bool]) -> Iterator[SourceFile]:
    """The data files. Beside `a.tif` lie `a.tfw`, `a.tif.aux.xml`, `a.tif.msk.ovr` and so on."""
    by_stem = defaultdict(list)
    for file in files:
        stem = file.name.lower().removesuffix(".xml")
        while (split := os.path.splitext(stem))[1] in _COMPANIONS:  # noqa: PTH122
            by_stem[stem := split[0]].append(file)
    for file in filter(is_data, files):
        if file.suffix == GEODATABASE:
            folder = PurePosixPath(file.name).parent
            beside = [f for f in files if PurePosixPath(f.name).parent == folder and f.suffix != ".lock"]
        else:
            plain = file.name.lower().removesuffix(".gz")
            beside = [*by_stem.get(plain, ()), *by_stem.get(plain.rpartition(".")[0], ())]
        yield replace(file, beside=tuple(other for other in dict.fromkeys(beside) if other != file))


def suffix_of(name: str) -> str:
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]  # noqa: PTH122
