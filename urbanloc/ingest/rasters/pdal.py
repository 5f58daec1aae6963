"""PDAL, run as a program. Its pipelines stream, so memory follows the size of the grid and not the points."""

import json
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyproj
import rasterio

from urbanloc.errors import InputError
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid
from urbanloc.storage.programs import installed
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array

PACKAGES = ["libpdal-core>=2.8,<3"]
GROUND_CLASSES = 2, 11

_SLOWEST_BYTES_PER_S = 200_000


def program(name: str) -> tuple[str, dict[str, str]]:
    """The path of PDAL or of one of GDAL's programs beside it, and the environment to run it in."""
    prefix = installed("pdal", PACKAGES)
    data = {"PROJ_DATA": str(prefix / "share/proj"), "GDAL_DATA": str(prefix / "share/gdal")}
    return str(prefix / "bin" / name), {**os.environ, **data}


def run(cloud: Path, *arguments: object, pipeline: Sequence[dict[str, Any]] = ()) -> str:
    path, environment = program("pdal")
    command, seconds = [path, *map(str, arguments)], 120 + cloud.stat().st_size / _SLOWEST_BYTES_PER_S
    try:
        done = subprocess.run(
            command, input=json.dumps(pipeline), capture_output=True, errors="replace", env=environment, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"PDAL did not get through it in {seconds:.0f} s, so it is likely damaged.") from None
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"it stopped with the code {done.returncode}"])[-1]
        raise InputError(f"PDAL cannot read it ({cause.removeprefix('PDAL: ')}). Is the file complete?")
    return done.stdout


def stated_crs(cloud: Path) -> pyproj.CRS | None:
    """PDAL, unlike laspy, reads the GeoTIFF keys of heights and of CRSs that have no code."""
    wkt = json.loads(run(cloud, "info", "--metadata", cloud))["metadata"].get("comp_spatialreference", "")
    try:
        return pyproj.CRS(wkt)
    except pyproj.exceptions.CRSError:
        return None


def binning(
    cloud: Path, placement: Placement, grid: Grid, dropped: Collection[int], folder: Path
) -> list[dict[str, Any]]:
    """The pipeline that writes `all.tif` and `ground.tif`, in the region's CRS and the file's heights."""
    kept = " && ".join(["Withheld == 0", *(f"Classification != {number}" for number in dropped)])
    is_ground = " || ".join(f"Classification == {number}" for number in GROUND_CLASSES)
    cells = {"origin_x": grid.west, "origin_y": grid.bounds.south, "width": grid.width, "height": grid.height}
    writer = {"type": "writers.gdal", "resolution": grid.resolution, "binmode": True, "data_type": "float32", **cells}
    writer |= {"allow_empty": True}
    reprojection = {"type": "filters.projpipeline", "coord_op": placement.horizontal}
    return [
        {"type": "readers.las", "filename": str(cloud), "nosrs": True, "threads": threads.count()},
        {"type": "filters.expression", "expression": kept},
        *([] if placement.horizontal.startswith("proj=noop") else [reprojection]),
        writer | {"filename": str(folder / "all.tif"), "output_type": "min,max"},
        writer | {"filename": str(folder / "ground.tif"), "output_type": "mean", "where": is_ground},
    ]


def bin_points(
    cloud: Path, placement: Placement, grid: Grid, dropped: Collection[int], folder: Path
) -> tuple[Array, Array, Array]:
    """For each cell, its lowest point, its highest, and the mean of those on the ground; or NaN."""
    run(cloud, "pipeline", "--stdin", "--stream", pipeline=binning(cloud, placement, grid, dropped, folder))
    with (
        rasterio.Env(GTIFF_DIRECT_IO=True),  # Past GDAL's cache, which would hold a second copy.
        rasterio.open(folder / "all.tif") as everything,
        rasterio.open(folder / "ground.tif") as ground,
    ):
        return everything.read(1), everything.read(2), ground.read(1)


def split(
    cloud: Path, length: float, overlap: float, scales: Sequence[float], offsets: Sequence[float], folder: Path
) -> Iterator[tuple[Path, float, float]]:
    """Squares of the cloud, counted from the origin of its CRS: each one's file, west edge and south edge."""
    precision = [
        f"--writers.las.{name}_{axis}={value}"
        for name, values in (("scale", scales), ("offset", offsets))
        for axis, value in zip("xyz", values, strict=True)
    ]
    square = f"--length={length}", f"--buffer={overlap}", "--origin_x=0", "--origin_y=0"
    formats = "--readers.las.nosrs=true", "--writers.las.minor_version=4", "--writers.las.dataformat_id=6"
    run(cloud, "tile", cloud, folder / "square#.las", *square, *formats, *precision)
    for path in sorted(folder.glob("square*.las")):
        column, row = map(int, re.findall(r"-?\d+", path.stem))
        yield path, column * length, row * length
