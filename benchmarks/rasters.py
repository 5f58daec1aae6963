"""Raster ingest beside gdalwarp, LiDAR ingest beside the bare PDAL pipeline, and memory at ten times the input.

    python -m benchmarks.rasters [memory]

All inputs are generated. `memory` measures that in place of speed.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import rasterio

from benchmarks import generated_geodata as generated
from benchmarks.harness import measured, print_table, scratch_workspace, step
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid
from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.lidar import NOISE_CLASSES
from urbanloc.ingest.rasters import pdal
from urbanloc.platform.cluster.launcher import start_ray
from urbanloc.storage import rasters
from urbanloc.vision import threads

SIDES = {"ortho": 12_000, "dsm": 10_000}
PIXELS = {"ortho": 0.2, "dsm": 0.5}
TARGETS = {"the same": generated.CRS, "another": "EPSG:25833"}
COMPARED_PIXELS = 2000
CLOUDS, CLOUD_SIDE_M = (4, 8), 1000
MEMORY_SIDE, MEMORY_OBJECTS = 5120, 60_000
MEMORY_COMMANDS = "ingest dsm", "export .csv", "ingest ortho", "ingest lidar", "export ortho"
MEMORY_COMMANDS += "export .geojson", "export .gpkg", "export .parquet"


def urbanloc(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "urbanloc", *map(str, arguments)], check=True, capture_output=True)


def gdalwarp(source: Path, target: Path, crs: str, pixel: float) -> None:
    """As urbanloc does it: bilinearly, on all cores, to a COG with overviews and the same compression."""
    program, environment = pdal.program("gdalwarp")
    warping = f"-q -t_srs {crs} -tr {pixel} {pixel} -tap -r bilinear -multi -wo NUM_THREADS=ALL_CPUS"
    writing = "--config COG_TMP_COMPRESSION NONE -of COG -co COMPRESS=ZSTD -co LEVEL=1 -co PREDICTOR=YES"
    writing += " -co NUM_THREADS=ALL_CPUS -co OVERVIEW_RESAMPLING=AVERAGE"
    subprocess.run([program, *warping.split(), *writing.split(), source, target], env=environment, check=True)


def read(region, layer: str, bounds: Bounds):
    return rasters.read(region._session.stores, region._record, layer, bounds)


def mean_difference(region, layer: str, cog_path: Path) -> float:
    with rasterio.open(cog_path) as cog:
        window = rasterio.windows.Window(cog.width // 2, cog.height // 2, COMPARED_PIXELS, COMPARED_PIXELS)
        ours = np.atleast_3d(read(region, layer, Bounds(*cog.window_bounds(window))).values)
        theirs = cog.read(window=window)[: ours.shape[2]].transpose(1, 2, 0)
    return np.abs(ours.astype(np.float32) - theirs).mean()


def raster_speed(layer: str) -> list[dict]:
    rows = []
    with scratch_workspace() as (workspace, folder):
        source = generated.raster(folder / "source.tif", layer, SIDES[layer], SIDES[layer], PIXELS[layer])
        for case, crs in TARGETS.items():
            region, cog = workspace.add_region(case, crs=crs), folder / f"{case}.tif"
            with measured() as ours:
                urbanloc("ingest", layer, case, source)
            with measured() as theirs:
                gdalwarp(source, cog, crs, PIXELS[layer])
            rows.append(
                {
                    "layer": layer,
                    "megapixels": SIDES[layer] ** 2 / 1e6,
                    "the region's CRS": case,
                    "urbanloc s": ours.seconds,
                    "gdalwarp s": theirs.seconds,
                    "mean difference": mean_difference(region, layer, cog),
                }
            )
    return rows


def cloud_bounds(number: int) -> Bounds:
    west = generated.WEST + number * CLOUD_SIDE_M
    return Bounds(west, generated.SOUTH, west + CLOUD_SIDE_M, generated.SOUTH + CLOUD_SIDE_M)


def bare_pdal(scratch: Path, number: int, cloud: Path) -> None:
    """The pipeline that urbanloc runs. It fills no gaps and writes no COGs."""
    (output := scratch / str(number)).mkdir(parents=True)
    grid, unmoved = Grid.covering(cloud_bounds(number), 0.5), Placement(generated.CRS, "proj=noop")
    stages = pdal.binning(cloud, unmoved, grid, NOISE_CLASSES, output)
    pdal.run(cloud, "pipeline", "--stdin", "--stream", pipeline=stages)


def ground_error(region) -> float:
    ground = read(region, "ground", cloud_bounds(0))
    x, y = np.meshgrid(*(np.arange(size) / 2 + 0.25 for size in ground.grid.shape))
    return np.nanpercentile(np.abs(ground.values - generated.terrain(x, CLOUD_SIDE_M - y)), 99)


def lidar_speed() -> list[dict]:
    """Both have a file on each core."""
    rows = []
    with scratch_workspace() as (workspace, folder):
        with measured() as start:
            start_ray()
        for count in CLOUDS:
            clouds = generated.clouds(source := folder / f"clouds{count}", count, CLOUD_SIDE_M, CLOUD_SIDE_M)
            with measured() as theirs, ThreadPoolExecutor(threads.count()) as pool:
                list(pool.map(partial(bare_pdal, folder / f"bare{count}"), range(count), clouds))
            with measured() as ours:
                (region := workspace.region(source.name)).ingest_lidar(source)
            rows.append(
                {
                    "million points": count * CLOUD_SIDE_M**2 * generated.POINTS_PER_M2 / 1e6,
                    "urbanloc s": ours.seconds,
                    "PDAL s": theirs.seconds,
                    "ratio": ours.seconds / theirs.seconds,
                    "with the start of Ray": (ours.seconds + start.seconds) / theirs.seconds,
                    "ground error, 99% m": ground_error(region),
                }
            )
    return rows


def peak_mb(command: str, times: int) -> float:
    """Of the command, its Ray and PostgreSQL, for one file or layer that is `times` as large."""
    verb, what = command.split()
    with scratch_workspace() as (workspace, folder):
        if what.startswith("."):
            generated.objects(workspace, "city", MEMORY_OBJECTS * times)
            arguments = "export", "city", "objects", folder / f"objects{what}"
        elif what == "lidar":
            generated.clouds(folder / "clouds", 1, CLOUD_SIDE_M * times, CLOUD_SIDE_M, density=2)
            arguments = "ingest", "lidar", "city", folder / "clouds", "--resolution", 0.5
        else:
            source = generated.raster(folder / "source.tif", what, MEMORY_SIDE * times, MEMORY_SIDE, PIXELS[what])
            arguments = "ingest", what, "city", source
            if verb == "export":
                urbanloc(*arguments)
                arguments = "export", "city", what, folder / "mosaic.tif"
        with measured(memory=True) as usage:
            urbanloc(*arguments)
        return usage.peak_mb - psutil.Process().memory_full_info().uss / 2**20


def memory(command: str) -> dict:
    name = "-".join(command.replace(".", "").split())
    small, large = (step(f"rasters-memory-{name}-{times}", partial(peak_mb, command, times)) for times in (1, 10))
    return {"command": command, "MB": small, "MB at ten times the input": large}


def main() -> None:
    if "memory" in sys.argv:
        print_table("Peak memory over all processes (generated)", list(map(memory, MEMORY_COMMANDS)))
        return
    rows = [row for layer in SIDES for row in step(f"rasters-{layer}", partial(raster_speed, layer))]
    print_table("Rasters to COGs: the whole command, with the start of Ray (generated)", rows)
    print_table("LiDAR, from Python with Ray up (generated)", step("rasters-clouds", lidar_speed))


if __name__ == "__main__":
    main()
