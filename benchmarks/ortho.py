"""`localize --method ortho` on real photos: accuracy, calibration, refusals and time.

With no prior, with a true one, with a false one, and with only EXIF's focal length. `--fresh` measures again.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from benchmarks.harness import data, print_table, scratch_workspace, step
from urbanloc.ingest.cameras_csv import read_cameras
from urbanloc.ingest.tags import FULL_FRAME_DIAGONAL_MM

SETS = {
    "ortholoc-same": ("ortholoc", "ortho_same_season.tif", "dsm_flat.tif", ""),
    "ortholoc-other": ("ortholoc", "ortho_other_season.tif", "dsm_flat.tif", ""),
    "ngi": ("ngi", "sentinel2_b432_byte.tif", "dem.tif", ""),
    **{
        f"tuniu-{frame}": ("tuniu", f"ortho_without_100_0005_{frame}.tif", "dsm.tif", frame)
        for frame in ("0018", "0136", "0140", "0142")
    },
}
ELSEWHERE = {"ortholoc": "tuniu/queries/100_0005_0140.tif", "ngi": "ortholoc/queries/photo.jpg"}
ELSEWHERE["tuniu"] = ELSEWHERE["ngi"]
ANGLES = ["heading", "pitch", "roll"]


def variants(source: Path, true, folder: Path):
    """Writes the photo in each way that it is asked. Yields each way's name, its file, and its quarter turns."""
    lens = read_cameras(source / "cameras.csv")[true.name]
    image, (model, params) = (
        Image.open(source / true.name).convert("RGB"),
        (lens["camera_model"], lens["camera_params"]),
    )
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
    pd.DataFrame(rows).to_csv(folder / "cameras.csv", index=False)


def errors(region, found, true, turns):
    frame = region._record.frame
    a, b = ([*frame.from_lonlat(row.lon, row.lat), row.alt] for row in (found, true))
    ours, truth = (Rotation.from_euler("ZYX", [getattr(row, n) for n in ANGLES], True) for row in (found, true))
    truth = truth * Rotation.from_euler("x", 90 * turns, True)
    return {"error_m": np.linalg.norm(np.subtract(a, b)), "error_deg": np.degrees((ours * truth.inv()).magnitude())}


def measure(workspace, name):
    folder, ortho, dsm, frame = SETS[name]
    source, region, rows = data(f"aerial/{folder}"), workspace.region(name), []
    region.ingest_ortho(source / ortho)
    region.ingest_dsm(source / dsm)
    region.build("ortho")
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(data(f"aerial/{ELSEWHERE[folder]}"), stranger := Path(scratch, Path(ELSEWHERE[folder]).name))
        found = next(region.localize(stranger, method="ortho").itertuples())  # It also warms the models.
        rows.append({"set": name, "way": "another place", "localized": found.status == "localized"})
        for true in pd.read_csv(source / "truth.csv").query(f"name.str.contains('{frame}')").itertuples():
            for way, path, turns in list(variants(source / "queries", true, Path(scratch))):
                found = next(region.localize(path, method="ortho").itertuples())
                row = {"set": name, "way": way, "localized": found.status == "localized", "seconds": found.seconds}
                scores = errors(region, found, true, turns) | {"sigma_m": found.sigma_m} if row["localized"] else {}
                rows.append(row | scores)
    return rows


def main():
    with scratch_workspace() as (workspace, _):
        table = pd.DataFrame([row for name in SETS for row in step(f"ortho-{name}", partial(measure, workspace, name))])
    table["set"], table["over_sigma"] = table.set.str.replace(r"-\d+", "", regex=True), table.error_m / table.sigma_m
    rows = [
        {"set": name, "asked with": way, "localized": f"{some.localized.sum()} of {len(some)}"}
        | {
            "worst m": some.error_m.max(),
            "worst degrees": some.error_deg.max(),
            "median sigma m": some.sigma_m.median(),
        }
        | {"median s": some.seconds.median()}
        for (name, way), some in table.groupby(["set", "way"], sort=False)
    ]
    print_table("Real photos on an orthophoto", rows)
    ratios = table[table.way.isin(["no prior", "EXIF lens"])].dropna(subset="over_sigma").groupby("way").over_sigma
    rows = [{"asked with": way, "within 2 sigma %": 100 * (r <= 2).mean(), "median": r.median()} for way, r in ratios]
    print_table("Error over sigma", rows)


if __name__ == "__main__":
    main()
