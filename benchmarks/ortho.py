"""`localize --method ortho` on real photos.

accuracy   as they come with `--ignore-gps`, with no prior, a true one and a false one, and with EXIF's lens or none
speed      the warm time of some, with a prior and with none, and of a photo of another place

`--fresh` measures again. Photos of other places are in `benchmarks.look_alikes`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from benchmarks.aerial import SETS, ingested, truths
from benchmarks.harness import data, print_table, scratch_workspace, step
from urbanloc.ingest.cameras_csv import read_cameras
from urbanloc.ingest.tags.lens import FULL_FRAME_DIAGONAL_MM

TIMED = ("ortholoc-other", "ngi", "tuniu-0140")
ANGLES = ["heading", "pitch", "roll"]


def variants(source: Path, true, folder: Path):
    """Writes the photo in each way that it is asked. Yields each way's name, its file, and its quarter turns."""
    lens = read_cameras(source / "cameras.csv")[true.name]
    image, model, params = Image.open(source / true.name).convert("RGB"), lens["camera_model"], lens["camera_params"]
    yield "--ignore-gps", source / true.name, 0
    rows, prior = [], {"lon": true.lon + 1e-4, "lat": true.lat, "alt": true.alt + 5, "pitch": true.pitch}
    prior |= {"heading": (true.heading + 3) % 360, "roll": true.roll}
    spoofed = prior | {"lon": true.lon + 2e-3, "heading": (true.heading + 180) % 360}
    for way, claims, turns in [("no prior", {}, 0), ("prior", prior, 0), ("false prior", spoofed, 0)] + [
        ("turned", {}, turns) for turns in (1, 2, 3) if source.parent.name == "ortholoc"
    ]:
        photo, numbers = image, list(params)
        for _ in range(turns):
            numbers[1:3] = numbers[2], photo.width - numbers[1]
            photo = photo.transpose(Image.Transpose.ROTATE_90)
        photo.save(folder / (name := f"{way}{turns}.png"), compress_level=1)
        rows.append({"name": name, "camera_model": model, "camera_params": " ".join(map(str, numbers)), **claims})
        yield way, folder / name, turns
    exif = Image.Exif()
    focal_35 = round(params[0] * FULL_FRAME_DIAGONAL_MM / np.hypot(*image.size))
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = focal_35
    image.save(folder / "exif.jpg", quality=95, exif=exif)
    yield "EXIF lens", folder / "exif.jpg", 0
    image.save(folder / "bare.png", compress_level=1)
    yield "unknown lens", folder / "bare.png", 0
    pd.DataFrame(rows).to_csv(folder / "cameras.csv", index=False)


def errors(region, found, true, turns):
    frame = region._record.frame
    a, b = ([*frame.from_lonlat(row.lon, row.lat), row.alt] for row in (found, true))
    ours, truth = (Rotation.from_euler("ZYX", [getattr(row, n) for n in ANGLES], True) for row in (found, true))
    truth = truth * Rotation.from_euler("x", 90 * turns, True)
    return {"error_m": np.linalg.norm(np.subtract(a, b)), "error_deg": np.degrees((ours * truth.inv()).magnitude())}


def asked(workspace, name):
    """Yields the region, the truth, and each of `variants`."""
    (region := ingested(workspace, name)).build("ortho")
    with tempfile.TemporaryDirectory() as scratch:
        for true in truths(name):
            for variant in list(variants(data(f"aerial/{SETS[name][0]}/queries"), true, Path(scratch))):
                yield region, true, *variant


def localize(region, way, path):
    return next(region.localize(path, method="ortho", ignore_gps=way == "--ignore-gps").itertuples())


def measure_accuracy(workspace, name):
    rows = []
    for region, true, way, path, turns in asked(workspace, name):
        found = localize(region, way, path)
        rows.append({"set": name.rstrip("-0123456789"), "way": way, "localized": found.status == "localized"})
        if rows[-1]["localized"]:
            rows[-1] |= errors(region, found, true, turns) | {"sigma_m": found.sigma_m}
    return rows


def accuracy(workspace):
    steps = (step(f"ortho-{name}", partial(measure_accuracy, workspace, name)) for name in SETS)
    table = pd.DataFrame([row for rows in steps for row in rows]).eval("over_sigma = error_m / sigma_m")
    table["lens"] = np.where(table.way.str.endswith("lens"), "estimated", "given")
    rows = [
        {"set": name, "lens": lens, "localized": f"{some.localized.sum()}/{len(some)}", "worst m": some.error_m.max()}
        | {"worst error/sigma": some.over_sigma.max()}
        for (name, lens), some in table.groupby(["set", "lens"], sort=False)
    ]
    print_table("Real photos on an orthophoto", rows)


def measure_speed(workspace, name):
    row = {"set": name}
    for region, _, way, path, _ in asked(workspace, name):
        if way in ("no prior", "prior"):
            row[way] = np.median([localize(region, way, path).seconds for _ in range(3)])
        if len(row) == 3:
            break
    elsewhere = data("aerial/fengyuan/queries/DJI_001.jpg")
    row["refusal"] = np.median([localize(region, "--ignore-gps", elsewhere).seconds for _ in range(3)])
    return row


def speed(workspace):
    rows = [step(f"ortho-speed-{name}", partial(measure_speed, workspace, name)) for name in TIMED]
    print_table("Seconds for a photo, median of 3", rows)


if __name__ == "__main__":
    with scratch_workspace() as (opened, _):
        for part in [part for part in (accuracy, speed) if part.__name__ in sys.argv] or (accuracy, speed):
            part(opened)
