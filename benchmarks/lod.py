"""Poses from generated masks of a real city model, beside the search of LoD-Loc v2 on the same renderer.

python -m benchmarks.lod [near] [far] [spoofed] [beams] [grid] [time] [--fresh]. `beams` is the paper's refinement
alone, and `grid` its whole search, which takes minutes a mask. Only `time` needs a quiet machine.
"""

import sys
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from benchmarks.flights import PART_PHOTOS, Flight, errors, flown, localized, poses, spoofed
from benchmarks.harness import data, print_table, scratch_workspace, step
from benchmarks.paper_lod import GRID, PaperSearch, grid
from urbanloc import Region
from urbanloc.storage import buildings
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import Mesh, Renderer

MASKS = {"near": 200, "far": 100, "spoofed": 64, "beams": 6, "grid": 1, "time": 48}
NEAR_REACH = np.array([12, 12, 20, 6])
"""Of the paper's grid: just what the priors of `near` need."""


def flight_of(region: Region, kind: str) -> Flight:
    return region, data("aerial/uavd4l") / kind, data("aerial/uavd4l") / f"truth_{kind}.csv"


def spoofed_flight(region: Region, folder: Path) -> Flight:
    """Every position is 30 to 300 m off, and every other compass is turned half round."""
    random, count = np.random.default_rng(0), MASKS["spoofed"]
    shifts = np.geomspace(30, 300, count) * np.exp(2j * np.pi * random.random(count))
    return spoofed(flight_of(region, "near"), folder / "spoofed", shifts, np.arange(count) % 2 * 180)


def paper_search(region: Region, number: int) -> tuple[PaperSearch, Array]:
    """For one of the `near` masks, with its prior."""
    folder, db, record = data("aerial/uavd4l/near"), region._session.stores.db, region._record
    extent, table = buildings.extent(db, record), pd.read_csv(folder / "cameras.csv")
    assert extent
    renderer = Renderer(mesh=Mesh(*buildings.read_triangles(db, record, extent.bounds)))
    stated, (rotations, centers) = table.iloc[number], poses(record.frame, table)
    mask = np.asarray(cv2.imread(str(folder / stated["name"]), cv2.IMREAD_GRAYSCALE)) > 127
    camera = Camera.from_colmap(stated.camera_model, list(map(float, stated.camera_params.split())), *mask.shape[::-1])
    return PaperSearch(renderer, mask, camera, rotations[number]), np.append(centers[number], 0)


def by_paper(region: Region, kind: str, number: int) -> list[float]:
    """The error in metres and in degrees."""
    search, start = paper_search(region, number)
    if kind == "grid":
        tried = grid(start, NEAR_REACH)
        slices = enumerate(np.split(tried, GRID[0]))
        scores = [
            step(f"lod-grid-{number}-{at}", lambda some=some: search.scores(some).tolist()) for at, some in slices
        ]
        start = tried[np.argmax(scores)]
    pose, truth = search.by_beams(start)[None], pd.read_csv(flight_of(region, "near")[2])[number : number + 1]
    return list(np.ravel(errors((search.rotations(pose), pose[:, :3]), poses(region._record.frame, truth))))


def paper_accuracy(region: Region, kind: str) -> dict[str, Any]:
    found = (step(f"lod-{kind}-{number}", partial(by_paper, region, kind, number)) for number in range(MASKS[kind]))
    metres, degrees = np.transpose(list(found))
    return {"queries": len(metres), "right": int(((metres < 2) & (degrees < 2)).sum())}


def timed(region: Region) -> list[dict[str, Any]]:
    """Ours includes reading the mask. The paper's grid is timed on a hundredth of its poses."""
    ours = partial(localized, partial(flight_of, region, "near"), masks=True)
    ours(slice(0, 1))
    parts = (slice(first, first + PART_PHOTOS) for first in range(0, MASKS["time"], PART_PHOTOS))
    seconds, beams, grids = [row["seconds"] for part in parts for row in ours(part)], [], []
    for search, prior in (paper_search(region, number) for number in range(2)):
        started = time.perf_counter()
        search.by_beams(prior)
        beams.append(time.perf_counter() - started)
        search.scores(grid(prior, NEAR_REACH)[::100])
        grids.append(100 * (time.perf_counter() - started - beams[-1]) + beams[-1])
    rows = {"urbanloc": seconds, "LoD-Loc v2, beams alone": beams, "LoD-Loc v2, grid and beams": grids}
    return [{"method": name, "mean s": np.mean(row)} for name, row in rows.items()]


def main() -> None:
    chosen = [word for word in sys.argv[1:] if not word.startswith("-")] or list(MASKS)
    with scratch_workspace() as (workspace, folder):
        region = workspace.region("uavd4l")
        region.ingest_buildings(data("aerial/uavd4l/buildings.city.json"))
        flights = {kind: partial(flight_of, region, kind) for kind in ("near", "far")}
        flights["spoofed"] = partial(spoofed_flight, region, folder)
        rows = []
        for kind in chosen:
            if kind == "time":
                print_table("Time for a near mask", step("lod-time", partial(timed, region)))
            elif kind in flights:
                rows.append({"masks": kind} | flown(f"lod-{kind}", cache(flights[kind]), MASKS[kind], masks=True))
            else:
                rows.append({"masks": f"near, LoD-Loc {kind}"} | paper_accuracy(region, kind))
        if rows:
            print_table("Masks", rows)


if __name__ == "__main__":
    main()
