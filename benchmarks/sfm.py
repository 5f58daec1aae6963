"""Photos to georeferenced poses, beside stock pycolmap: `python -m benchmarks.sfm [SET...]`."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import data, measured, print_table, scratch_workspace, step
from benchmarks.stock_colmap import MAPPERS, StockColmap
from urbanloc import Workspace
from urbanloc.demo.score import score_cameras

SETS = ("kitti-00", "kitti-06", "lund")
RUNS = 3


def figures(seconds: float, cameras: pd.DataFrame, truth: Path) -> dict[str, float]:
    row = {"seconds": seconds, "posed": int((cameras.pose_source == "sfm").sum())}
    if truth.exists() and row["posed"] >= 3:
        score = score_cameras(cameras, truth)
        row |= {"fitted RMSE m": score.fitted_rmse_m, "median m": score.median_m, "tilt deg": score.tilt_deg}
    return row


def ours_warm(workspace: Workspace, name: str, photos: Path, truth: Path) -> dict[str, float]:
    region = workspace.region(name)
    with measured() as usage:
        region.ingest_photos(photos)
        region.build(only="poses")
    return figures(usage.seconds, region.layer("cameras"), truth)


def ours_command(workspace: Workspace, name: str, photos: Path, truth: Path) -> dict[str, float]:
    workspace.region(name).ingest_photos(photos)
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "urbanloc", "build", name, "--only", "poses"], capture_output=True, check=True
    )
    return figures(time.perf_counter() - started, workspace.region(name).layer("cameras"), truth)


def compare(name: str) -> list[dict[str, object]]:
    folder = data(f"street/{name}")
    photos, truth = folder / "photos" if (folder / "photos").exists() else folder, folder / "truth_cameras.csv"
    with scratch_workspace() as (workspace, scratch):
        ours_warm(workspace, "warm-up", data("street/mapillary-fisheye"), truth.with_name("none"))
        runs = {
            "urbanloc, Ray warm": [ours_warm(workspace, f"warm {run}", photos, truth) for run in range(RUNS)],
            "urbanloc, whole command": [ours_command(workspace, f"cold {run}", photos, truth) for run in range(RUNS)],
        }
        if "--ours" not in sys.argv:
            stock = StockColmap(photos, scratch)
            for mapper in MAPPERS:
                runs[f"pycolmap, {mapper}"] = [figures(*stock.map(mapper, seed), truth) for seed in range(RUNS)]
    return [{"method": method, **pd.DataFrame(rows).agg(np.nanmedian)} for method, rows in runs.items()]


if __name__ == "__main__":
    for name in [argument for argument in sys.argv[1:] if argument in SETS] or SETS:
        print_table(f"{name}, median of {RUNS}", step(f"sfm-{name}", lambda name=name: compare(name)))
