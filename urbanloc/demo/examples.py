"""The town's files as they reach users in practice, for the manual's recipes to work on."""

import csv
import shutil
from pathlib import Path

import pandas as pd

from urbanloc.demo.town import Town

_OWN_NAMES = {"street_light": "Lantern", "trash_can": "Litter basket"}
_JAMMED_PHOTOS = 3
_SPOOFED_BY = {"lon": 0.025, "lat": -0.01, "alt": 300}


def write_spreadsheet(register: Path, path: Path, town: Town) -> None:
    """The register as Excel saves it in much of Europe, under a title, on the town's grid and in its own words."""
    entries = pd.read_csv(register)
    kinds = [_OWN_NAMES.get(name, name.replace("_", " ").capitalize()) for name in entries["class"]]
    eastings, northings = (
        [f"{metres:.2f}".replace(".", ",") for metres in axis]
        for axis in town.frame.from_lonlat(entries["lon"].to_numpy(), entries["lat"].to_numpy())
    )
    head = [["Street furniture, May 2025", "", "", ""], [""] * 4, ["Asset no", "Kind", "Easting", "Northing"]]
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([*head, *zip(entries["id"], kinds, eastings, northings, strict=True)])


def write_jammed(flight: Path, folder: Path) -> None:
    """Its steepest photos, from a receiver that was led 2 km away and still claims its usual accuracy."""
    cameras = pd.read_csv(flight / "cameras.csv").nsmallest(_JAMMED_PHOTOS, "pitch").sort_index()
    spoofed = cameras.assign(**{axis: cameras[axis] + shift for axis, shift in _SPOOFED_BY.items()})
    folder.mkdir()
    spoofed.to_csv(folder / "cameras.csv", index=False)
    for name in cameras["name"]:
        shutil.copy(flight / name, folder)
