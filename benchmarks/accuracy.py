"""Absolute accuracy with footprints and with control, and whether the sigmas hold: `python -m benchmarks.accuracy`."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from benchmarks.harness import data, print_table, scratch_workspace, step
from urbanloc import Region
from urbanloc.demo.drives import RIGS, survey
from urbanloc.demo.files import write_survey
from urbanloc.demo.geodata import write_footprints, write_geodata
from urbanloc.demo.town import Town

SHIFT_M = 3.6
CONTROL = (("k19", "k01", "k11"), ("k19", "k03", "k24"), ("k27", "k20", "k25"))
"""One near each end of the drive, and one at its turn."""
EXACT = ("000018.jpg", "000104.jpg", "000194.jpg")
SEEDS = (21, 22, 23, 27, 28, 29)
Rows = Iterator[dict[str, object]]


def in_metres(table: pd.DataFrame, crs: object) -> np.ndarray:
    return gpd.GeoSeries.from_xy(table.lon, table.lat, crs=4326).to_crs(crs).get_coordinates().to_numpy()


def camera_errors(region: Region, truth: Path) -> pd.DataFrame:
    assert region.build(only="poses").complete
    posed = region.layer("cameras").query("pose_source == 'sfm'").to_crs(region.describe()["crs"])
    true = in_metres(pd.read_csv(truth).set_index("name").loc[posed.name], posed.crs)
    errors = np.hypot(*(posed.get_coordinates().to_numpy() - true).T)
    return pd.DataFrame({"error": errors, "ratio": errors / posed.horizontal_sigma_m.to_numpy()})


def summary(case: str, *runs: pd.DataFrame) -> dict[str, object]:
    cameras, medians = pd.concat(runs), [run.error.median() for run in runs]
    span = f"{min(medians):.2f} to {max(medians):.2f}" if len(runs) > 1 else medians[0]
    calibration = {"error / sigma": cameras.ratio.median(), "within 2 sigma": (cameras.ratio < 2).mean()}
    return {"case": case, "median m": span} | calibration


def sign_errors(region: Region, truth: Path) -> dict[str, object]:
    region.build(only="objects")
    objects = region.layer("objects").to_crs(region.describe()["crs"])
    signs = in_metres(pd.read_csv(truth), objects.crs)
    gaps = np.linalg.norm(objects.get_coordinates().to_numpy()[:, None] - signs, axis=2).min(axis=1)
    return {"worst sign m": gaps.max(), "signs' sigma m": objects.sigma_m.median()}


def shifted_kitti() -> Rows:
    folder = data("street/kitti-00")
    with scratch_workspace() as (workspace, scratch):
        photos = shutil.copytree(folder / "photos", scratch / "photos", copy_function=shutil.copyfile)
        region, fixes = workspace.region("shifted"), pd.read_csv(photos / "cameras.csv")
        region.ingest_photos(photos)
        region.ingest_buildings(folder / "footprints_derived.geojson")
        runs = []
        for azimuth in range(0, 360, 45):
            north, east = SHIFT_M / 111_200 * np.array([np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))])
            moved = fixes.assign(lat=fixes.lat + north, lon=fixes.lon + east / np.cos(np.radians(fixes.lat)))
            moved.to_csv(photos / "cameras.csv", index=False)
            region.ingest_photos(photos)
            runs.append(camera_errors(region, folder / "truth_cameras.csv"))
        yield summary("eight directions", *runs)


def controlled_kitti() -> Rows:
    folder = data("street/kitti-00")
    inventory = pd.read_csv(folder / "truth_inventory.csv").set_index("id").query("optional == 0")
    marks = json.loads((folder / "truth_marks.json").read_text())
    with scratch_workspace() as (workspace, scratch):
        region = workspace.region("controlled")
        photos = shutil.copytree(folder / "photos", scratch / "photos", copy_function=shutil.copyfile)
        region.ingest_photos(photos)
        region.ingest_detections(folder / "detections.json")
        region.configure(detector="none")
        everything = pd.read_csv(folder / "truth_inventory.csv").set_index("id")
        for control in CONTROL:
            lines = [
                f"{row.lon} {row.lat} {row.alt} {x} {y} {photo} {name if name in control else f'CHK-{name}'}"
                for name, row in everything.loc[sorted({*inventory.index, *control})].iterrows()
                for photo, (x, y) in marks[name].items()
            ]
            (scratch / "gcp_list.txt").write_text("\n".join(["EPSG:4326", *lines]))
            region.ingest_control(scratch / "gcp_list.txt")
            row = summary(" ".join(control), camera_errors(region, folder / "truth_cameras.csv"))
            checks = region.layer("control_points").query("role == 'check'").horizontal_m
            yield row | sign_errors(region, folder / "truth_objects.csv") | {"check median m": checks.median()}

        region.remove_source(next(source["id"] for source in region.sources() if source["kind"] == "control"))
        fixes, true = (
            pd.read_csv(path, index_col="name") for path in (photos / "cameras.csv", folder / "truth_cameras.csv")
        )
        fixes = fixes.astype({"accuracy_m": float})
        fixes.update(true.loc[list(EXACT), ["lon", "lat", "alt"]].assign(accuracy_m=0.02))
        fixes.to_csv(photos / "cameras.csv")
        region.ingest_photos(photos)
        row = summary("exact fixes", camera_errors(region, folder / "truth_cameras.csv"))
        yield row | sign_errors(region, folder / "truth_objects.csv")


def towns() -> Rows:
    runs: dict[str, list[pd.DataFrame]] = {"GPS alone": [], "another town's footprints": [], "footprints": []}
    with scratch_workspace() as (workspace, scratch):
        for seed in SEEDS:
            town, region = Town(seed, 1), workspace.region(f"town {seed}")
            files = write_survey(scratch / str(seed), town, survey(town, [replace(RIGS["dashcam"], gps_m=5.0)]))
            region.ingest_photos(files.photos)
            for errors, source in zip(runs.values(), (None, Town(seed + 10, 1), town), strict=True):
                if source:
                    region.ingest_buildings(write_footprints(scratch / f"{seed}.gpkg", source))
                errors.append(camera_errors(region, files.true_cameras))
    for case, errors in runs.items():
        yield summary(case, *errors)


def roads() -> Rows:
    runs: dict[str, list[pd.DataFrame]] = {"GPS alone": [], "another town's orthophoto": [], "orthophoto": []}
    with scratch_workspace() as (workspace, scratch):
        for seed in SEEDS[3:]:
            town, region = Town(seed, (2, 1)), workspace.region(f"town {seed}")
            files = write_survey(scratch / str(seed), town, survey(town, [replace(RIGS["dashcam"], gps_m=5.0)]))
            region.ingest_photos(files.photos)
            for errors, source in zip(runs.values(), (None, Town(seed + 10, (2, 1)), town), strict=True):
                if source:
                    write_geodata(files, source)
                    region.ingest_ortho(files.ortho)
                errors.append(camera_errors(region, files.true_cameras))
    for case, errors in runs.items():
        yield summary(case, *errors)


if __name__ == "__main__":
    titles = {
        shifted_kitti: "kitti-00 with shifted fixes, and footprints",
        controlled_kitti: "kitti-00 with three control points, or three exact fixes",
        towns: "Generated towns with 5 m GPS",
        roads: "Generated towns with 5 m GPS and no buildings",
    }
    for cases, title in titles.items():
        print_table(title, step(f"accuracy-{cases.__name__}", lambda cases=cases: list(cases())))
