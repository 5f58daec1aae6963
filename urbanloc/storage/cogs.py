"""A raster as the bytes of a cloud-optimised GeoTIFF, and back."""

import numpy as np
from rasterio import Affine, Env, MemoryFile
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from urbanloc.geo.raster import Grid, Raster

RGBA = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha
OVERVIEWS = 5
ALIGNMENT = 2**OVERVIEWS
"""A COG starts and ends on multiples of this many pixels, so that the overviews of all COGs share their grids."""


def encode(raster: Raster, crs: str) -> bytes:
    grid = raster.grid
    left, top = grid.column % ALIGNMENT, grid.row % ALIGNMENT
    right, bottom = -(left + grid.width) % ALIGNMENT, -(top + grid.height) % ALIGNMENT
    padded = grid.part(slice(-top, grid.height + bottom), slice(-left, grid.width + right))
    window, is_colour = padded.window(grid), raster.values.ndim == 3
    if is_colour:
        bands = np.zeros((3 if padded == grid and raster.valid.all() else 4, *padded.shape), np.uint8)
        bands[:3, *window] = raster.values.transpose(2, 0, 1)
        bands[3:, *window] = raster.valid * np.uint8(255)
    else:
        bands = np.full((1, *padded.shape), np.nan, np.float32)
        bands[0, *window] = raster.values
    # Left alone, GDAL spends more time on compressing its scratch copy of the overviews than on the COG.
    with Env(COG_TMP_COMPRESSION="NONE"), MemoryFile() as file:
        with file.open(
            driver="COG",
            width=padded.width,
            height=padded.height,
            count=len(bands),
            dtype=bands.dtype,
            crs=crs,
            transform=Affine(*padded.transform),
            nodata=None if is_colour else np.nan,
            compress="zstd",
            level=1,
            predictor="yes",
            overview_count=OVERVIEWS,
            overview_resampling="average",
        ) as cog:
            if is_colour:
                cog.colorinterp = RGBA[: len(bands)]
            cog.write(bands)
        return bytes(file.read())


def decode(data: bytes, wanted: Grid, halvings: int) -> Raster | None:
    """The part of `wanted` that the COG holds. That grid's pixels are those of the COG, halved so many times."""
    with MemoryFile(data) as file, file.open(**({"overview_level": halvings - 1} if halvings else {})) as cog:
        stored = Grid.covering(cog.bounds, wanted.resolution)
        if (part := stored.overlap(wanted)) is None:
            return None
        window = Window.from_slices(*stored.window(part))
        if cog.count == 1:
            return Raster.of_heights(part, cog.read(1, window=window))
        colours = np.empty((*part.shape, 3), np.uint8)
        cog.read([1, 2, 3], window=window, out=colours.transpose(2, 0, 1))
        valid = cog.read(4, window=window) > 0 if cog.count == 4 else np.ones(part.shape, bool)
        return Raster(part, colours, valid)
