"""Opens a source's rasters with GDAL, which is let read that file and those beside it, and nothing else."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyproj
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio._vsiopener import _opener_registration
from rasterio.abc import FileContainer
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from urbanloc.errors import InputError
from urbanloc.geo.frame import parse_crs
from urbanloc.ingest.files import SourceFile, scratch_folder
from urbanloc.ingest.stored import Stored

CACHE_BYTES = 64 * 2**20

# Formats that hold their own pixels. VRT, WMS and their like name other paths and URLs to read.
_DRIVERS = [
    *("GTiff", "JP2OpenJPEG", "JPEG", "PNG", "WEBP", "BMP", "GIF", "HFA", "GPKG", "MBTiles", "NITF", "netCDF"),
    *("AAIGrid", "GRASSASCIIGrid", "AIG", "EHdr", "ENVI", "SRTMHGT", "USGSDEM", "DTED", "BT", "SAGA", "RST"),
    *("GSAG", "GSBG", "GS7BG"),
]
_ADVICE = {
    ".ecw": "it is ECW, which needs a proprietary reader. Convert it to GeoTIFF first.",
    ".sid": "it is MrSID, which needs a proprietary reader. Convert it to GeoTIFF first.",
    ".vrt": "it only points to other files. Ingest those, or their folder.",
    **dict.fromkeys((".las", ".laz"), "it is a point cloud. Use `ingest lidar`."),
}
_SETTINGS = {
    "GTIFF_REPORT_COMPD_CS": True,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # Or a file cut short is filled with grey.
    "SPATIALITE_LOAD": False,  # Its virtual tables read other files.
    "OGR_SQLITE_STATIC_VIRTUAL_OGR": False,
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": False,
}


@contextmanager
def opened(file: SourceFile) -> Iterator[DatasetReader]:
    with ExitStack() as stack:
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, **_SETTINGS))
        stack.enter_context(warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning))
        paths = _paths(file, stack)
        try:
            for part, path in zip(file.beside, paths[1:], strict=True):
                if part.suffix in (".ovr", ".msk"):  # GDAL would open these with any driver.
                    _checked(path, ["GTiff", "HFA"]).close()
            with _checked(paths[0], _DRIVERS) as dataset:
                if dataset.driver == "netCDF" and file.head(3) != b"CDF":
                    raise InputError("it is NetCDF-4, which may point to other files. Convert it to GeoTIFF first.")
                yield dataset
        except (RasterioError, CPLE_BaseError) as error:
            file.head(1)  # A file that is out of reach says so.
            cause = str(error.__cause__ or error).replace(paths[0].rpartition("/")[0] + "/", "")
            raise InputError(_ADVICE.get(file.suffix) or f"it is damaged, or not a raster ({cause})") from None


def prj_crs(file: SourceFile) -> pyproj.CRS | None:
    for part in file.beside:
        if part.suffix == ".prj":
            text = part.head(100_000).decode("utf-8-sig", "replace")
            try:
                return parse_crs(text)
            except InputError:
                return None
    return None


def _checked(path: str, drivers: list[str]) -> DatasetReader:
    dataset = DatasetReader(path, driver=drivers)
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        dataset.close()
        raise InputError("its metadata points to another file for overviews. Remove the item OVERVIEW_FILE.")
    return dataset


def _paths(file: SourceFile, stack: ExitStack) -> list[str]:
    """Of a plain remote file, only the ranges that GDAL asks for are fetched."""
    if file.is_packed or not file.stored.is_remote:
        return [part.gdal_path for part in stack.enter_context(file.local()).parts]
    stack.enter_context(rasterio.Env(GDAL_NUM_THREADS=1))  # Its other threads cannot call back into Python.
    # `rasterio.open` takes an opener, but no list of drivers.
    root = stack.enter_context(_opener_registration("parts", _Parts(file, stack)))
    # An opener cannot tell GDAL where a file ends, which its readers of text ask. A sparse file of one region can.
    folder = stack.enter_context(scratch_folder())
    for number, part in enumerate(file.parts):
        length = part.stored.size
        region = f"<Filename>{root}/{number}</Filename><RegionLength>{length}</RegionLength>"
        (folder / part.base_name).write_text(
            f"<VSISparseFile><Length>{length}</Length><SubfileRegion>{region}</SubfileRegion></VSISparseFile>"
        )
    return [f"/vsisparse/{folder / part.base_name}" for part in file.parts]


class _Parts(FileContainer):  # type: ignore[misc]
    """Serves the parts of one file to GDAL, by number."""

    def __init__(self, file: SourceFile, stack: ExitStack) -> None:
        self._files, self._stack = {f"parts/{number}": part.stored for number, part in enumerate(file.parts)}, stack

    def _find(self, path: str) -> Stored:
        if path not in self._files:
            raise FileNotFoundError(errno.ENOENT, path)
        return self._files[path]

    def open(self, path: str, mode: str = "r", **_: Any) -> IO[bytes]:
        return self._stack.enter_context(self._find(path).open())

    def isfile(self, path: str) -> bool:
        return path in self._files

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def size(self, path: str) -> int:
        return self._find(path).size

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(errno.EACCES, path)
