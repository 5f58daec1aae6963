"""A raster layer as one cloud-optimised GeoTIFF, written block by block."""

import errno
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
import rasterio.shutil
from pyproj.crs import CompoundCRS
from rasterio._err import CPLE_BaseError
from rasterio.windows import Window

from urbanloc.errors import InputError
from urbanloc.geo.heights import ELLIPSOID, parse_heights
from urbanloc.jobs.export.mosaics import Mosaic
from urbanloc.jobs.export.parts import in_order
from urbanloc.jobs.session import Session
from urbanloc.vision import threads

CACHE_BYTES = 64 * 2**20


def export_cog(session: Session, mosaic: Mosaic, path: Path) -> int:
    """GDAL makes a COG only as a copy, so the blocks go to a plain GeoTIFF beside it first."""
    grid, layer, draft = mosaic.grid, mosaic.read.layer, path.with_name(f"blocks-{path.name}")
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"Cannot write {layer} as {path.name}. Use .tif.")
    profile: dict[str, Any] = {"width": grid.width, "height": grid.height}
    profile["transform"] = rasterio.Affine(*grid.transform)
    if layer == "ortho":
        profile |= {"count": 4, "dtype": "uint8", "photometric": "RGB", "alpha": "yes", "crs": mosaic.crs.to_wkt()}
    else:
        profile |= {"count": 1, "dtype": "float32", "nodata": np.nan, "crs": _with_heights(mosaic).to_wkt()}
    storage = {"tiled": True, "compress": "zstd", "zstd_level": 1, "sparse_ok": True, "bigtiff": "yes"}
    blocks = [block for block in mosaic.blocks() if mosaic.has_data(block)]
    try:
        cores = session.settings.cpus or threads.count()
        with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_NUM_THREADS=cores, ZSTD_LEVEL_OVERVIEW=1):
            with rasterio.open(draft, "w", "GTiff", **profile, **storage) as tiff:
                if layer != "ortho":
                    tiff.units = ["metre"]
                for block, values in zip(blocks, in_order(session, mosaic.read, blocks, layer), strict=True):
                    tiff.write(np.atleast_3d(values).transpose(2, 0, 1), window=Window.from_slices(*grid.window(block)))
            # Deflate, because every reader of GeoTIFF has it.
            packing = {"compress": "deflate", "level": 1, "predictor": "yes", "bigtiff": "if_safer"}
            rasterio.shutil.copy(draft, path, driver="COG", overview_resampling="average", **packing)
            # GDAL may not report a failed write, and it has deleted its overviews, a third of the draft, by now.
            _check_free(draft, 0.5)
            _check_whole(path)
    except (CPLE_BaseError, SystemError) as error:  # rasterio raises the second where GDAL fails without a message.
        # GDAL has deleted its unfinished copy by now, so the disk may no longer look full.
        _check_free(draft, 2)
        raise OSError(str(error)) from error
    return grid.height


def _check_free(draft: Path, times_its_size: float) -> None:
    if draft.exists() and shutil.disk_usage(draft).free < times_its_size * draft.stat().st_size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _check_whole(path: Path) -> None:
    """A quota does not show in the free space. The last blocks in the file are those of the finest level."""
    size = path.stat().st_size
    with rasterio.open(path) as tiff:
        for (row, column), _ in tiff.block_windows(1):
            offset, length = (tiff.get_tag_item(f"BLOCK_{tag}_{column}_{row}", "TIFF", 1) for tag in ("OFFSET", "SIZE"))
            if not (offset and length) or int(offset) + int(length) > size:
                raise OSError("GDAL could not finish it. The disk may be full")


def _with_heights(mosaic: Mosaic) -> pyproj.CRS:
    """GeoTIFF has no way to say that heights in a projected CRS are ellipsoidal."""
    reference = mosaic.height_reference and parse_heights(mosaic.height_reference)[0]
    if reference is None or reference == ELLIPSOID:
        return mosaic.crs.to_3d() if reference and mosaic.crs.is_geographic else mosaic.crs
    vertical = pyproj.CRS(reference)
    return CompoundCRS(f"{mosaic.crs.name} + {vertical.name}", [mosaic.crs, vertical])
