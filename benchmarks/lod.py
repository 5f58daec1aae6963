"""Poses from masks of buildings, beside the search of LoD-Loc v2 on the same renderer.

python -m benchmarks.lod [near] [far] [paper] [grid] [--fresh]. `grid` is the paper's whole search, a minute a mask.
"""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from benchmarks.harness import data, print_table, scratch_workspace, step
from benchmarks.paper_lod import PaperSearch
from urbanloc import Region
from urbanloc.geo.frame import Frame
from urbanloc.storage import buildings
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Prior
from urbanloc.vision.lod.locate import locate
from urbanloc.vision.render import Mesh, Renderer

PAPER_MASKS = {"paper": 6, "grid": 1}
NEAR_REACH = np.array([12, 12, 20, 6])
"""Of the paper's grid: just what the priors of `near` need."""


def poses(frame: Frame, table: pd.DataFrame) -> tuple[Array, Array]:
    rotations = frame.rotations(table.lon, table.lat, table[["heading", "pitch", "roll"]])
    return rotations, np.column_stack([*frame.from_lonlat(table.lon, table.lat), table.alt])


def errors(found: tuple[Array, Array], true: tuple[Array, Array]) -> tuple[Array, Array]:
    turns = Rotation.from_matrix(found[0].transpose(0, 2, 1) @ true[0]).magnitude()
    return np.linalg.norm(found[1] - true[1], axis=1), np.degrees(turns)


def scored(region: Region, found: pd.DataFrame, truth: Path) -> dict[str, Any]:
    """Shares are of all the queries, refused or not, but for that of the errors within two sigmas."""
    given = found[found.status == "localized"]
    row = {"queries": len(found), "refused": len(found) - len(given), "median s": found.seconds.median()}
    row["mean s"] = found.seconds.mean()
    if given.empty:
        return row | {"first reason": found.reason.iloc[0]}
    true = pd.read_csv(truth).set_index("name").loc[given.name]
    metres, degrees = errors(*(poses(region._record.frame, table) for table in (given, true)))
    ratios = metres / given.sigma_m.to_numpy()
    return row | {
        "2 m, 2 deg": np.sum((metres < 2) & (degrees < 2)) / len(found),
        "over 10 m": int(np.sum(metres > 10)),
        "median m": np.median(metres),
        "worst m": metres.max(),
        "in 2 sigma": np.mean(ratios < 2),
        "error / sigma": np.median(ratios),
    }


def ours(region: Region, kind: str) -> dict[str, Any]:
    folder = data("aerial/uavd4l")
    return scored(region, region.localize(folder / kind, masks=True), folder / f"truth_{kind}.csv")


def beside_paper(region: Region, kind: str) -> list[dict[str, Any]]:
    folder, db, record, count = data("aerial/uavd4l"), region._session.stores.db, region._record, PAPER_MASKS[kind]
    extent, table = buildings.extent(db, record), pd.read_csv(folder / "near/cameras.csv")[:count]
    assert extent
    renderer = Renderer(mesh=Mesh(*buildings.read_triangles(db, record, extent.bounds)))
    masks = [np.asarray(cv2.imread(str(folder / "near" / name), cv2.IMREAD_GRAYSCALE)) > 127 for name in table.name]
    lens = [float(value) for value in table.camera_params[0].split()]
    camera = Camera.from_colmap(table.camera_model[0], lens, *masks[0].shape[::-1])
    queries = list(zip(masks, *poses(record.frame, table), strict=True))

    def by_us(mask: Array, rotation: Array, center: Array) -> tuple[Array, Array]:
        prior = Prior(tuple(center[:2]), center[2], rotation, table.accuracy_m[0], table.accuracy_deg[0])
        pose = locate(renderer, mask, camera, prior)
        return pose.rotation, pose.center

    def by_paper(mask: Array, rotation: Array, center: Array) -> tuple[Array, Array]:
        search, prior = PaperSearch(renderer, mask, camera, rotation), np.append(center, 0)
        pose = search.by_beams(search.on_grid(prior, NEAR_REACH) if kind == "grid" else prior)
        return search.rotations(pose[None])[0], pose[:3]

    by_us(*queries[0])
    rows, true = [], poses(record.frame, pd.read_csv(folder / "truth_near.csv")[:count])
    for name, method in (("urbanloc", by_us), ("LoD-Loc v2" + ", beams alone" * (kind != "grid"), by_paper)):
        started = time.perf_counter()
        rotations, centers = map(np.array, zip(*(method(*query) for query in queries), strict=True))
        seconds, (metres, degrees) = (time.perf_counter() - started) / count, errors((rotations, centers), true)
        near = np.mean((metres < 2) & (degrees < 2))
        rows.append({"method": name, "masks": count, "2 m, 2 deg": near, "median m": np.median(metres), "s": seconds})
    return rows


def main() -> None:
    chosen = [word for word in sys.argv[1:] if not word.startswith("-")] or ["near", "far", "paper"]
    with scratch_workspace() as (workspace, _):
        region = workspace.region("uavd4l")
        region.ingest_buildings(data("aerial/uavd4l/buildings.city.json"))
        for kind in chosen:
            if kind in PAPER_MASKS:
                print_table("Beside the paper", step(f"lod-{kind}", partial(beside_paper, region, kind)))
            else:
                print_table(f"Generated masks: {kind}", [step(f"lod-{kind}", partial(ours, region, kind))])


if __name__ == "__main__":
    main()
