"""Exports to a small disk. `python -m tests.jobs.export.full_disk REGION FOLDER`, with FOLDER a tmpfs of its own.

Each format is written with ever less space. It prints, for each, what came of every attempt.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

from urbanloc import Workspace
from urbanloc.errors import InputError
from urbanloc.jobs.export.drafts import folder_beside
from urbanloc.jobs.export.sfm import write_las

STEPS = 8


class Cloud:
    points = np.random.default_rng(0).uniform(0, 100, (30_000, 3))
    colors = np.zeros((30_000, 3))


def export(region, layer, path):
    if layer != "points":
        region.export(layer, path)
        return
    with folder_beside(path) as scratch:
        write_las(scratch / path.name, iter([Cloud, Cloud]), region._record, np.zeros(3), None)
        (scratch / path.name).replace(path)


def outcomes(region, layer, path):
    export(region, layer, path)
    size = path.stat().st_size
    for free in np.linspace(0, (3 if layer == "dsm" else 1.1) * size, STEPS * (4 if layer == "dsm" else 1), dtype=int):
        path.unlink(missing_ok=True)
        (filler := path.with_name("filler")).write_bytes(bytes(shutil.disk_usage(path.parent).free - free))
        try:
            export(region, layer, path)
            yield "whole" if path.stat().st_size == size else "cut short"
        except InputError as error:
            yield str(error) if list(path.parent.iterdir()) == [filler] else "left a file"
        filler.unlink()
    path.unlink(missing_ok=True)


if __name__ == "__main__":
    layers = dict.fromkeys(("csv", "geojson", "gpkg", "parquet"), "objects") | {"tif": "dsm", "laz": "points"}
    with Workspace() as opened:
        town, folder = opened.region(sys.argv[1]), Path(sys.argv[2])
        print(json.dumps({kind: list(outcomes(town, layer, folder / f"a.{kind}")) for kind, layer in layers.items()}))
