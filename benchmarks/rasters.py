"""Raster ingest beside gdalwarp, LiDAR ingest beside the bare PDAL pipeline, and memory at ten times the input.

    python -m benchmarks.rasters [ortho] [dsm] [lidar] [memory]

All inputs are generated. `memory` takes several minutes, and runs only when it is named.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import rasterio

from benchmarks import generated_geodata as generated
from benchmarks.harness import measured, print_table, scratch_workspace, step
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid
from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.rasters import pdal
from urbanloc.platform.cluster import start_ray
from urbanloc.storage import rasters
from urbanloc.vision import threads

SIDES = {"ortho": 12_000, "dsm": 10_000}
PIXELS = {"ortho": 0.2, "dsm": 0.5}
TARGETS = {"same CRS": generated.CRS, "reprojected": "EPSG:25833"}
CLOUDS, CLOUD_SIDE_M = 8, 1000


def urbanloc(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "urbanloc", *map(str, arguments)], check=True, capture_output=True)


def raster_speed(layer: str, crs: str) -> dict[str, float]:
    """Both warp bilinearly on all cores, to COGs with overviews and the same settings of compression."""
    with scratch_workspace() as (workspace, folder):
        source = generated.raster(folder / "source.tif", layer, SIDES[layer], SIDES[layer], PIXELS[layer])
        region = workspace.add_region("city", crs=crs)
        with measured() as ours:
            urbanloc("ingest", layer, "city", source)
        program, environment = pdal.program("gdalwarp")
        options = "COMPRESS=ZSTD LEVEL=1 PREDICTOR=YES NUM_THREADS=ALL_CPUS OVERVIEW_RESAMPLING=AVERAGE"
        command = (
            f"-q -t_srs {crs} -tr {PIXELS[layer]} {PIXELS[layer]} -tap -r bilinear -multi -wo NUM_THREADS=ALL_CPUS"
        )
        command += " --config COG_TMP_COMPRESSION NONE -of COG " + " ".join(
            f"-co {option}" for option in options.split()
        )
        with measured() as theirs:
            subprocess.run([program, *command.split(), source, folder / "cog.tif"], env=environment, check=True)
        with rasterio.open(folder / "cog.tif") as cog:
            x, y = cog.xy(cog.height // 2, cog.width // 2, offset="ul")
            bounds = Bounds(x, y - 2000 * PIXELS[layer], x + 2000 * PIXELS[layer], y)
            mine = np.atleast_3d(rasters.read(workspace._session.stores, region._record, layer, bounds).values)
            top, left = cog.height // 2, cog.width // 2
            warped = cog.read(window=((top, top + 2000), (left, left + 2000)))[: mine.shape[2]].transpose(1, 2, 0)
    return {
        "megapixels": SIDES[layer] ** 2 / 1e6,
        "urbanloc s": ours.seconds,
        "gdalwarp s": theirs.seconds,
        "speed-up": theirs.seconds / ours.seconds,
        "mean difference": np.abs(mine.astype(np.float32) - warped).mean(),
    }


def lidar_speed() -> dict[str, float]:
    """The bare pipeline is the one that urbanloc runs, a file on each core. It fills no gaps and writes no COGs."""

    def bare(number: int) -> None:
        (output := folder / f"bare{number}").mkdir()
        west = generated.WEST + number * CLOUD_SIDE_M
        grid = Grid.covering((west, generated.SOUTH, west + CLOUD_SIDE_M, generated.SOUTH + CLOUD_SIDE_M), 0.5)
        stages = pdal.binning(clouds[number], Placement(generated.CRS, "proj=noop"), grid, (7, 18), output)
        pdal.run(clouds[number], "pipeline", "--stdin", "--stream", pipeline=stages)

    with scratch_workspace() as (workspace, folder):
        clouds = generated.clouds(folder / "clouds", CLOUDS, CLOUD_SIDE_M, CLOUD_SIDE_M)
        with measured() as theirs, ThreadPoolExecutor(threads.count()) as pool:
            list(pool.map(bare, range(CLOUDS)))
        with measured() as start:
            start_ray()
        with measured() as ours:
            (region := workspace.region("city")).ingest_lidar(folder / "clouds")
        bounds = Bounds(generated.WEST, generated.SOUTH, generated.WEST + CLOUD_SIDE_M, generated.SOUTH + CLOUD_SIDE_M)
        ground = rasters.read(workspace._session.stores, region._record, "ground", bounds)
    x, y = np.meshgrid(*(np.arange(size) / 2 + 0.25 for size in ground.grid.shape))
    return {
        "million points": CLOUDS * CLOUD_SIDE_M**2 * generated.POINTS_PER_M2 / 1e6,
        "urbanloc s": ours.seconds,
        "starting Ray s": start.seconds,
        "PDAL s": theirs.seconds,
        "ratio": ours.seconds / theirs.seconds,
        "ratio with the start": (ours.seconds + start.seconds) / theirs.seconds,
        "ground error, 99% m": np.nanpercentile(np.abs(ground.values - generated.terrain(x, CLOUD_SIDE_M - y)), 99),
    }


def peak_mb(*arguments: object) -> float:
    with measured(memory=True) as usage:
        urbanloc(*arguments)
    return usage.peak_mb


def memory(kind: str, times: int) -> dict[str, float]:
    """One file or layer, `times` as large."""
    with scratch_workspace() as (workspace, folder):
        if kind == "objects":
            generated.objects(workspace, "city", 60_000 * times)
            suffixes = ".csv", ".geojson", ".gpkg", ".parquet"
            return {f"export {end}": peak_mb("export", "city", "objects", folder / f"a{end}") for end in suffixes}
        if kind == "lidar":
            generated.clouds(folder / "clouds", 1, 1000 * times, 1000, density=2)
            return {"ingest lidar": peak_mb("ingest", "lidar", "city", folder / "clouds", "--resolution", 0.5)}
        source = generated.raster(folder / "source.tif", kind, 5120 * times, 5120, PIXELS[kind])
        return {
            f"ingest {kind}": peak_mb("ingest", kind, "city", source),
            f"export {kind}": peak_mb("export", "city", kind, Path(folder, "mosaic.tif")),
        }


def main() -> None:
    wanted = [name for name in sys.argv[1:] if not name.startswith("-")] or [*SIDES, "lidar"]
    for layer in (layer for layer in SIDES if layer in wanted):
        rows = [
            {"case": case} | step(f"rasters-{layer}-{crs[5:]}", partial(raster_speed, layer, crs))
            for case, crs in TARGETS.items()
        ]
        print_table(f"ingest {layer}: the whole command, with the start of Ray (generated)", rows)
    if "lidar" in wanted:
        print_table("ingest lidar (generated)", [step("rasters-lidar", lidar_speed)])
    if "memory" in wanted:
        rows = []
        for kind in (*SIDES, "lidar", "objects"):
            small, large = (step(f"rasters-memory-{kind}-{n}", partial(memory, kind, n)) for n in (1, 10))
            rows += [{"command": c, "1x MB": small[c], "10x MB": large[c], "ratio": large[c] / small[c]} for c in small]
        print_table("Peak memory over all processes (generated)", rows)


if __name__ == "__main__":
    main()
