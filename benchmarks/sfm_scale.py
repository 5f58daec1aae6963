"""Structure from motion across tiles: `python -m benchmarks.sfm_scale [seams] [towns] [refresh] [--photos=N,N...]`.

`towns` builds generated towns of about 2,000 and 20,000 photos. Their photos and workspaces stay in
benchmarks/results, at 0.3 MB a photo, and a run that is interrupted goes on from where it was.
"""

import json
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from benchmarks.harness import RESULTS, data, measured, print_table, scratch_workspace, step
from urbanloc import Region, Workspace
from urbanloc.demo.drives import drive, survey
from urbanloc.demo.files import write_survey
from urbanloc.demo.score import score_cameras
from urbanloc.demo.town import Town

SEED = 40
TILE_M = 64
PHOTOS = (2000, 20_000)
PHOTOS_A_CROSSING = 60


def built(region: Region, tile_m: int, *folders: Path) -> Region:
    region.ingest_photos(*folders)
    region.configure(tile_m=tile_m)
    region.build(only="poses")
    return region


def centers(region: Region) -> np.ndarray:
    cameras = region.layer("cameras").query("pose_source == 'sfm'").sort_values("name")
    return cameras.to_crs(region.describe()["crs"]).get_coordinates(include_z=True).to_numpy()


def seams() -> list[dict[str, object]]:
    """A seam is the error of a step from one photo to the next, against the same drive reconstructed whole."""
    folder, rows = data("street/kitti-00"), []
    with scratch_workspace() as (workspace, _):
        for tile_m in (1024, 64, 32):
            region = built(workspace.region(f"tiles of {tile_m}"), tile_m, folder / "photos")
            steps = np.diff(centers(region), axis=0)
            if not rows:
                whole = steps
            fitted = (
                Rotation.align_vectors(whole, steps)[0].apply(steps) * np.linalg.norm(whole) / np.linalg.norm(steps)
            )
            tiles = region.layer("tiles").query("stage == 'align'")
            score = score_cameras(region.layer("cameras"), folder / "truth_cameras.csv")
            rows.append(
                {
                    "tile m": tile_m,
                    "tiles": len(tiles),
                    "posed": score.posed,
                    "worst step error m": np.linalg.norm(fitted - whole, axis=1).max(),
                    "largest seam_m": tiles.seam_m.fillna(0).max(),
                    "fitted RMSE m": score.fitted_rmse_m,
                }
            )
    return rows


def town_of(photos: int) -> Town:
    return Town(SEED, math.ceil(math.sqrt(photos / PHOTOS_A_CROSSING)))


def write_drives(folder: Path, photos: int) -> None:
    """Each drive is moved into place once it is whole, and is not rendered again."""
    place = town_of(photos)
    for sequence, shots in groupby(survey(place), lambda shot: shot.sequence):
        if not (target := folder / "photos" / sequence).exists():
            files = write_survey(folder / "unfinished", place, list(shots))
            shutil.copyfile(files.true_cameras, folder / f"truth-{sequence}.csv")
            os.renames(files.photos, target)


def rendered(photos: int) -> Path:
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # Its memory is not the build's.
        apart.submit(write_drives, folder := RESULTS / f"sfm-town-{photos}", photos).result()
    return folder


@contextmanager
def accumulated(path: Path) -> Iterator[dict[str, float]]:
    """Adds this run's seconds and peak memory to those in a file, every second, so that a kill loses none."""
    before = json.loads(path.read_text()) if path.exists() else {"seconds": 0.0, "peak MB": 0.0}
    total, finished, started = dict(before), threading.Event(), time.perf_counter()

    def save() -> None:
        total["seconds"] = before["seconds"] + time.perf_counter() - started
        total["peak MB"] = max(before["peak MB"], usage.peak_mb)
        path.with_suffix(".new").write_text(json.dumps(total))
        path.with_suffix(".new").replace(path)

    def keep_saving() -> None:
        while not finished.wait(1):
            save()

    with measured(memory=True) as usage:
        (saver := threading.Thread(target=keep_saving, daemon=True)).start()
        try:
            yield total
        finally:
            finished.set()
            saver.join()
            save()


def growth(photos: int) -> dict[str, object]:
    """The time is that of ingesting and building. An interruption adds Ray's start and the units that it cut short."""
    folder, place = rendered(photos), town_of(photos)
    os.environ.update(URBANLOC_HOME=str(folder / "home"), URBANLOC_IDLE_SECONDS="1")
    with Workspace() as workspace:
        if "--fresh" in sys.argv:
            (folder / "usage.json").unlink(missing_ok=True)
            for region in workspace.regions():
                region.remove()
        built(workspace.region("warm-up"), TILE_M, write_survey(folder / "few", place, survey(place)[:8]).photos)
        with accumulated(folder / "usage.json") as usage:
            region = built(workspace.region("town"), TILE_M, folder / "photos")
        score = score_cameras(region.layer("cameras"), pd.concat(map(pd.read_csv, folder.glob("truth-*.csv"))))
        tiles = region.layer("tiles").query("stage == 'align'")
    counts = {"photos": score.total, "tiles": len(tiles), "posed": score.posed}
    errors = {"median error m": score.median_m, "largest seam_m": tiles.seam_m.fillna(0).max()}
    return counts | usage | {"ms a photo": 1000 * usage["seconds"] / score.total} | errors


def refresh(photos: int) -> dict[str, object]:
    """One more drive inside one tile, against a build of everything from nothing."""
    folder, place = rendered(photos), town_of(photos)
    start = TILE_M * complex(place.size[0] // 2 + 0.15, place.size[0] // 2 + 0.5)
    with scratch_workspace() as (workspace, scratch):
        added = write_survey(scratch, place, shots := drive(place, [start, start + 0.7 * TILE_M], "dashcam", number=99))
        region = built(workspace.region("town"), TILE_M, folder / "photos")
        with measured() as partial:
            built(region, TILE_M, added.photos)
        with measured() as full:
            again = built(workspace.region("again"), TILE_M, added.photos, folder / "photos")
        return {
            "new photos": len(shots),
            "CPU s": partial.cpu_seconds,
            "of the full build's": f"{partial.cpu_seconds / full.cpu_seconds:.1%}",
            "farthest from a build from nothing, m": np.linalg.norm(centers(region) - centers(again), axis=1).max(),
        }


if __name__ == "__main__":
    chosen = {"seams", "towns", "refresh"}.intersection(sys.argv) or {"seams", "towns", "refresh"}
    option = next((each.removeprefix("--photos=") for each in sys.argv if each.startswith("--photos=")), None)
    sizes = [int(each) for each in option.split(",")] if option else PHOTOS
    if "seams" in chosen:
        print_table("kitti-00 cut into tiles", step("sfm-seams", seams))
    if "towns" in chosen:
        rows = [step(f"sfm-growth-{size}", lambda size=size: growth(size)) for size in sizes]
        print_table(f"Towns in {TILE_M} m tiles", rows)
    if "refresh" in chosen:
        print_table("One more drive", [step(f"sfm-refresh-{sizes[0]}", lambda: refresh(sizes[0]))])
