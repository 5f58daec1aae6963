"""Reads surface and terrain models into a region."""

from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from urbanloc.errors import InputError
from urbanloc.geo.heights import HIGHEST_M, LOWEST_M
from urbanloc.geo.raster import Layer
from urbanloc.ingest.dsm import xyz
from urbanloc.ingest.files import SourceFile, find_files, scratch_folder
from urbanloc.ingest.georeference import METRES_IN, place
from urbanloc.ingest.options import DsmOptions
from urbanloc.ingest.rasters.datasets import Warp, place_dataset
from urbanloc.ingest.rasters.gdal import opened, prj_crs
from urbanloc.ingest.rasters.source import Plan, read_files
from urbanloc.ingest.rasters.tasks import Task
from urbanloc.ingest.rasters.tiling import TileRow
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

SUFFIXES = {".tif", ".tiff", ".jp2", ".asc", ".img", ".bil", ".flt", ".hgt", ".dem", ".grd", *xyz.SUFFIXES}

_UNDECLARED_NODATA = -999, -9999, -32767, -32768, 65535
_UNIT_NAMES = {
    "m": ("m", "metre", "meter", "metres", "meters"),
    "cm": ("cm", "centimetre", "centimeter"),
    "mm": ("mm", "millimetre", "millimeter"),
    "ft": ("ft", "foot", "feet", "international foot"),
    "us-ft": ("us-ft", "ftus", "us survey foot", "us survey feet", "foot_us"),
}


@dataclass(frozen=True)
class Heights:
    unit: float
    nodata: float | None

    def read(self, dataset: DatasetReader, window: Window) -> tuple[Array, Array]:
        stored = dataset.read(1, window=window)
        with np.errstate(over="ignore", invalid="ignore"):
            metres = np.multiply(stored, dataset.scales[0] * self.unit, dtype=np.float32)
            metres += dataset.offsets[0] * self.unit
            valid = (metres > LOWEST_M) & (metres < HIGHEST_M)
            for value in {*_UNDECLARED_NODATA, dataset.nodata, self.nodata} - {None}:
                valid &= stored != value
        if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
            valid &= dataset.read_masks(1, window=window) > 0
        return metres, valid


def ingest(run: Ingestion, options: DsmOptions) -> None:
    layer: Layer = "ground" if options.terrain else "dsm"

    def plan(file: SourceFile) -> Plan:
        if not _is_xyz(file):
            with opened(file) as dataset:
                if (
                    not dataset.count
                    or dataset.colorinterp[0] in (ColorInterp.red, ColorInterp.palette)
                    or dataset.count > 2
                ):
                    raise InputError("it holds no band of heights alone. If it is a picture, use `ingest ortho`.")
                placement = place_dataset(run, file, dataset, options, _unit(dataset))
                warp = Warp(run.region, file, placement, layer, Heights(placement.unit, options.nodata))
                return Plan(placement, warp.tasks(dataset))
        if (layout := xyz.read_layout(file)) is None:
            raise InputError("it has no rows of three numbers: x, y and z.")
        placement = place(run, prj_crs(file), *layout.first, options)
        heights = Heights(placement.unit, options.nodata)
        return Plan(placement, [_XyzTask(run.region, file, placement, layer, heights, layout)])

    files = find_files(run, SUFFIXES, "height models")
    data = [file for file in files if not _is_notes(file)] or files
    if notes := [file.name for file in {*files} - {*data}]:
        run.warn_once(f"text without rows of x, y and z is left out: {len(notes)} in all, such as {min(notes)}")
    read_files(run, data, options, plan, f"{layer} tiles")


def _is_xyz(file: SourceFile) -> bool:
    """XYZ tiles and ASCII grids both come as .txt and as .asc. Only the grids have a header that starts so."""
    if file.suffix not in (*xyz.SUFFIXES, ".asc"):
        return False
    head = file.head(200).lower()
    return b"ncols" not in head and b"north:" not in head


def _is_notes(file: SourceFile) -> bool:
    """A licence or a list of tiles, as agencies pack them with the data."""
    try:
        return file.suffix in (".txt", ".csv") and _is_xyz(file) and xyz.read_layout(file) is None
    except InputError:
        return False


def _unit(dataset: DatasetReader) -> float | None:
    stated = (dataset.units[0] or "").strip().lower()
    return next((METRES_IN[unit] for unit, names in _UNIT_NAMES.items() if stated in names), None)


@dataclass(frozen=True)
class _XyzTask(Task):
    layer: Layer
    heights: Heights
    layout: xyz.Layout

    def __call__(self, stores: Stores) -> list[TileRow]:
        with scratch_folder() as folder:
            xyz.write_geotiff(self.file, self.layout, path := folder / "heights.tif")
            warp = Warp(self.region, SourceFile.scratch(path), self.placement, self.layer, self.heights)
            return warp.store_whole(stores)
