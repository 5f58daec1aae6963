"""Localizes a folder of aerial photos in resumable pieces, and scores the poses."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from benchmarks.harness import step
from urbanloc import Region
from urbanloc.geo.frame import Frame
from urbanloc.vision.arrays import Array

Flight = tuple[Region, Path, Path]
"""The region, the folder of photos or masks, and the file of their true poses."""
PART_PHOTOS = 8
"""In each step, of which an interrupted run loses one."""


def poses(frame: Frame, table: pd.DataFrame) -> tuple[Array, Array]:
    rotations = frame.rotations(table.lon, table.lat, table[["heading", "pitch", "roll"]])
    return rotations, np.column_stack([*frame.from_lonlat(table.lon, table.lat), table.alt])


def errors(found: tuple[Array, Array], true: tuple[Array, Array]) -> tuple[Array, Array]:
    turns = Rotation.from_matrix(found[0].transpose(0, 2, 1) @ true[0]).magnitude()
    return np.linalg.norm(found[1] - true[1], axis=1), np.degrees(turns)


def spoofed(flight: Flight, folder: Path, shifts: Array, turns: Array) -> Flight:
    """A copy whose priors are moved by east + i north metres and turned by degrees, and claim to be good to 2 m."""
    region, photos, truth = flight
    table, frame = pd.read_csv(photos / "cameras.csv")[: len(shifts)], region._record.frame
    x, y = frame.from_lonlat(table.lon, table.lat)
    table["lon"], table["lat"] = frame.to_lonlat(x + shifts.real, y + shifts.imag)
    folder.mkdir()
    table.assign(heading=(table.heading + turns) % 360, accuracy_m=2).to_csv(folder / "cameras.csv", index=False)
    for name in table.name:
        shutil.copyfile(photos / name, folder / name)
    return region, folder, truth


def localized(flight: Callable[[], Flight], part: slice, masks: bool) -> list[dict[str, Any]]:
    region, photos, truth = flight()
    true = pd.read_csv(truth).set_index("name")[part]
    found = region.localize(*(photos / name for name in true.index), method="lod", masks=masks).set_index("name")
    if len(given := found[found.status == "localized"]):
        both = (poses(region._record.frame, table) for table in (given, true.loc[given.index]))
        found.loc[given.index, ["metres", "degrees"]] = np.transpose(errors(*both))
    kept = found.reindex(columns=["metres", "degrees", "sigma_m", "seconds"])
    return list(kept.reset_index().to_dict("records"))


def flown(name: str, flight: Callable[[], Flight], count: int, masks: bool = False) -> dict[str, Any]:
    """A pose is right within 2 m and 2 degrees, and wrong beyond 10 m."""
    parts = [slice(first, min(first + PART_PHOTOS, count)) for first in range(0, count, PART_PHOTOS)]
    pieces = (step(f"{name}-{part.start}", partial(localized, flight, part, masks)) for part in parts)
    found = pd.DataFrame([row for piece in pieces for row in piece])
    given = found.dropna()
    row = {"queries": len(found), "right": int(((given.metres < 2) & (given.degrees < 2)).sum())}
    row["wrong"] = int((given.metres > 10).sum())
    return row if given.empty else row | {"in 2 sigma": (given.metres < 2 * given.sigma_m).mean()}
