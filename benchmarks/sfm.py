"""Photos to georeferenced poses, beside stock pycolmap: `python -m benchmarks.sfm [SET...] [--ours]`.

The set `12mp` is a generated drive round a corner, rendered at 4,000 x 3,000 pixels. `--ours` leaves pycolmap out.
"""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import RESULTS, data, print_table, scratch_workspace, step
from benchmarks.stock_colmap import stock_colmap
from urbanloc import Workspace
from urbanloc.demo.drives import RIGS, drive
from urbanloc.demo.files import TownFiles, write_survey
from urbanloc.demo.score import score_cameras
from urbanloc.demo.town import Town

SETS = ("kitti-00", "kitti-06", "lund", "12mp")
RUNS = 3
BLOBS = """select result.blob from urbanloc.unit join urbanloc.result on result.id = unit.result_id
where region_id = %s and result.blob is not null"""


def photos_and_truth(name: str) -> tuple[Path, Path]:
    if name != "12mp":
        folder = data(f"street/{name}")
        return folder / "photos" if (folder / "photos").exists() else folder, folder / "truth_cameras.csv"
    if not (files := TownFiles(RESULTS / "sfm-12mp")).true_cameras.exists():
        town, rig = Town(40, 1), replace(RIGS["dashcam"], camera=RIGS["dashcam"].camera.resized(4000, 3000))
        write_survey(RESULTS / "sfm-12mp", town, drive(town, [14 + 32j, 32 + 32j, 32 + 50j], rig, step_m=2.6))
    return files.photos, files.true_cameras


def errors(cameras: pd.DataFrame, truth: Path) -> dict[str, float]:
    row: dict[str, float] = {"posed": int((cameras.pose_source == "sfm").sum())}
    if truth.exists() and row["posed"] >= 3:
        score = score_cameras(cameras, truth)
        row |= {"fitted RMSE m": score.fitted_rmse_m, "median m": score.median_m, "tilt deg": score.tilt_deg}
    return row


def command_seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "urbanloc", *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - started


def ours_once(workspace: Workspace, name: str, photos: Path, truth: Path) -> dict[str, float]:
    ingest_s = command_seconds("ingest", "photos", name, photos)
    row = {"seconds": command_seconds("build", name, "--only", "poses"), "ingest s": ingest_s}
    region, stores = workspace.region(name), workspace._session.stores
    cameras, keys = region.layer("cameras"), stores.db.connection.execute(BLOBS, [region._record.id]).fetchall()
    kilobytes = sum(len(stores.blobs.get(key)) for (key,) in keys) / 1000
    return row | errors(cameras, truth) | {"KB a photo": kilobytes / len(cameras)}


def ours(name: str) -> dict[str, float]:
    """The median leaves out a first run that compiles the kernels."""
    with scratch_workspace() as (workspace, _):
        workspace.sql("select 1")  # This starts the database.
        runs = [ours_once(workspace, f"run {run}", *photos_and_truth(name)) for run in range(RUNS)]
    return dict(pd.DataFrame(runs).agg(np.nanmedian))


def theirs(name: str) -> dict[str, float]:
    photos, truth = photos_and_truth(name)
    seconds, cameras = stock_colmap(photos)
    return {"seconds": seconds} | errors(cameras, truth)


if __name__ == "__main__":
    for name in [argument for argument in sys.argv[1:] if argument in SETS] or SETS:
        rows = [{"method": "urbanloc"} | step(f"sfm-{name}-urbanloc", lambda name=name: ours(name))]
        if "--ours" not in sys.argv:
            rows.append({"method": "pycolmap"} | step(f"sfm-{name}-pycolmap", lambda name=name: theirs(name)))
        print_table(name, rows)
