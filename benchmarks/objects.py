"""Object fusion: `python -m benchmarks.objects [PART...]`, of simulated, grid-city, regent-street, towns and scale.

The first three run by default. `towns` needs SfM, and `scale` 100,000 images: each takes a few minutes.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
from psycopg import sql

from benchmarks import paper_objects, regent_street
from benchmarks.city import CRS, City, shifted_crs, store
from benchmarks.harness import data, measured, print_table, scratch_workspace, step
from urbanloc import Region
from urbanloc.demo.drives import survey
from urbanloc.demo.files import TownFiles, write_survey
from urbanloc.demo.score import ObjectScore, read_table, score_objects
from urbanloc.demo.town import ORIGIN, Town
from urbanloc.geo.frame import frame_of
from urbanloc.geo.tiles import Tile
from urbanloc.jobs.stages.fusion_inputs import FusionInputs, load_fusion_inputs
from urbanloc.jobs.stages.objects import MEASURES
from urbanloc.jobs.stages.stage import Task
from urbanloc.vision.fusion import Detections, FusionResult, fuse_detections

CITIES = {
    "four drives a street": City(101),
    "two drives": City(102, passes=2),
    "one drive": City(103, passes=1),
    "drift of 2.5 m": City(104, drift_m=2.5),
    "a poor detector": City(105, jitter_deg=1.0, missed=0.45, false=1.5),
    "video, 1 m apart": City(106, blocks=1, step_m=1.0),
    "photos 9 m apart": City(107, step_m=9.0),
    "lone panoramas, 10 m apart": City(108, blocks=3, passes=1, step_m=10.0, lone_panoramas=True),
}
TOWNS = {101: ("dashcam", "phone", "fisheye"), 102: ("360", "dashcam", "unknown"), 103: ("phone", "fisheye", "360")}


def table_of(fused: FusionResult, detections: Detections, crs: str = CRS) -> pd.DataFrame:
    objects = fused.objects[~fused.objects["gone"]["happened"]]
    x, y, z = objects["position"].T
    lon, lat = frame_of(crs).to_lonlat(x, y)
    columns = {"class": detections.classes[objects["example"]], "lon": lon, "lat": lat, "alt": z}
    return pd.DataFrame(columns | {name: objects[name] for name in (*MEASURES, "facing")})


def figures(score: ObjectScore) -> dict[str, float]:
    row = {"true": score.hits + score.missed, "false": score.false, "missed": score.missed}
    return row | {"precision": score.precision, "recall": score.recall, "median m": score.median_m}


def calibration(score: ObjectScore) -> dict[str, float]:
    return {"within 2 sigma": score.within_2_sigma, "error / sigma": score.error_over_sigma}


def simulated() -> None:
    def run(city: City) -> dict[str, float]:
        views, detections, shows = city.survey()
        fuse_detections(views, detections)
        with measured() as usage:
            fused = fuse_detections(views, detections)
        score = score_objects(table_of(fused, detections), city.truth(shows))
        return figures(score) | calibration(score) | {"detections/s": len(shows) / usage.seconds}

    rows = step("objects-simulated", lambda: [{"city": name} | run(city) for name, city in CITIES.items()])
    print_table("Simulated cities, within 2 m", rows)


@contextmanager
def served(folder: Path) -> Iterator[None]:
    """A stand-in for Mapillary on loopback, which comes with the test data and fails now and then."""
    command = [sys.executable, folder.parents[2] / "tools/mapillary_server.py", folder, "--faults"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            settings = dict(pair.split("=", 1) for pair in shlex.split(server.stdout.readline()))
            assert len(settings) == 3, "the server did not start"
            with mock.patch.dict(os.environ, settings):
                yield
        finally:
            server.terminate()


def stage_rate(region: Region) -> float:
    """Detections for each second that a worker spent on a tile, with loading and the halo."""
    totals = sql.SQL(
        "select (select count(*) from detection join image on image.id = image_id where region_id = %(region)s)"
        " / sum(seconds) from unit where region_id = %(region)s and stage = 'objects'"
    ).format()
    return region._session.stores.db.value(totals, region=region._record.id)


def grid_city() -> None:
    def run() -> list[dict[str, object]]:
        folder, rows, maps = data("street/grid-city"), [], []
        bbox = [float(edge) for edge in (folder / "bbox.txt").read_text().split(",")]
        with scratch_workspace() as (workspace, _), served(folder):
            for shift in (0, 128):
                region = workspace.add_region(f"shifted {shift}", bbox=bbox, crs=shifted_crs(shift))
                region.ingest_mapillary(images=False)
                region.build()
                maps.append(region.layer("objects"))
                score, same = (
                    score_objects(maps[-1], folder / "truth_objects.csv"),
                    score_objects(maps[-1], maps[0], 0.3),
                )
                row = {"grid shifted by m": shift} | figures(score) | calibration(score)
                rows.append(
                    row | {"objects": len(maps[-1]), "within 0.3 m of the first": min(same.precision, same.recall)}
                )
        return rows

    print_table("grid-city (generated), within 2 m", step("objects-grid-city", run))


def regent() -> None:
    folder = data("street/regent-street")
    score = score_objects(regent_street.locate(folder / "detection_input.csv"), folder / "truth_objects.csv", 3)
    print_table("regent-street (real), within 3 m", [figures(score) | {"F1": score.f1}])


def true_objects_of(region: Region, loaded: FusionInputs, files: TownFiles) -> np.ndarray:
    """What each detection shows: that of the annotation in its photo whose box is nearest."""
    coco, shows = json.loads(files.detections.read_text()), pd.read_csv(files.true_sightings)
    shows[["left", "top", "width", "height"]] = [annotation["bbox"] for annotation in coco["annotations"]]
    query = sql.SQL(
        "select detection.id, name, box[1] * width as x, box[2] * height as y from detection"
        " join image on image.id = image_id where region_id = %(region)s"
    ).format()
    rows = region._session.stores.db.connection.execute(query, {"region": region._record.id})
    pairs = pd.DataFrame(map(tuple, rows), columns=["id", "name", "x", "y"]).merge(shows, on="name")
    pairs["apart"] = np.hypot(pairs.x - pairs.left, pairs.y - pairs.top)
    return pairs.sort_values("apart").groupby("id")["object"].first()[loaded.detection_ids].to_numpy()


def matching_map(owner: np.ndarray, shows: np.ndarray, classes: np.ndarray) -> float:
    """Each true detection retrieves the others of its object. Unranked, its AP is precision times recall."""
    table = pd.DataFrame({"owner": np.where(owner < 0, -1 - np.arange(len(owner)), owner), "shows": shows})
    right, retrieved, relevant = (
        table.groupby(keys)["shows"].transform("size") - 1 for keys in (["owner", "shows"], "owner", "shows")
    )
    precision = (right**2 / (retrieved * relevant)).fillna(0)
    return precision[(shows >= 0) & (relevant > 0)].groupby(pd.Series(classes)).mean().mean()


def town_results(seed: int, rigs: tuple[str, ...]) -> list[dict[str, object]]:
    town, rows = Town(seed, (2, 1)), []
    with scratch_workspace() as (workspace, folder):
        files, region = write_survey(folder, town, survey(town, rigs)), workspace.region("town")
        region.ingest_photos(files.photos)
        region.ingest_detections(files.detections)
        region.build(only="poses")
        tile = SimpleNamespace(**Tile.at(region.settings.level, *ORIGIN[:2])._asdict())
        loaded = load_fusion_inputs(Task(workspace._session.stores, region._record, region.settings, tile))
        inputs, truth = (loaded.views, loaded.detections, loaded.points), read_table(files.true_objects)
        frame, shows = (region.layer("cameras"), files.true_cameras), true_objects_of(region, loaded, files)
        methods = {"urbanloc": lambda: fuse_detections(*inputs)}
        methods |= {f"paper, eps {r} m": lambda r=r: paper_objects.locate(*inputs, r) for r in paper_objects.RADII_M}
        for method, locate in methods.items():
            locate()
            with measured() as usage:
                fused = locate()
            found, quality = (
                table_of(fused, loaded.detections),
                matching_map(fused.assignment, shows, loaded.detections.classes),
            )
            for name in sorted({*truth["class"], *found["class"]}):
                score = score_objects(found[found["class"] == name], truth[truth["class"] == name], 2, frame)
                counts = {"hits": score.hits, "false": score.false, "missed": score.missed}
                rows.append(
                    {"seed": seed, "method": method, "class": name, "mAP": quality, "seconds": usage.seconds} | counts
                )
    return rows


def towns() -> None:
    results = pd.DataFrame(
        row
        for seed, rigs in TOWNS.items()
        for row in step(f"objects-town-{seed}", lambda: town_results(seed, rigs))  # noqa: B023
    )

    def totals(keys: list[str]) -> pd.DataFrame:
        table = results.groupby(keys, sort=False)[["hits", "false", "missed"]].sum()
        return table.assign(
            precision=table.hits / (table.hits + table["false"]), recall=table.hits / (table.hits + table.missed)
        )

    overall = totals(["method"]).join(
        results.groupby(["method", "seed"])[["mAP", "seconds"]].first().groupby("method").mean()
    )
    print_table("Generated towns with pixels, within 2 m of the map's frame", overall.reset_index().to_dict("records"))
    best = (overall["false"] + overall.missed).drop("urbanloc").idxmin()
    by_class = (
        totals(["class", "method"]).reset_index().query("method in ('urbanloc', @best)", local_dict={"best": best})
    )
    print_table("By class", by_class.sort_values("class", kind="stable").to_dict("records"))


def scale() -> None:
    def run(blocks: int) -> dict[str, float]:
        with scratch_workspace() as (workspace, _):
            region = workspace.add_region("city", crs=CRS)
            store(region, City(1, blocks).drives())
            with measured(memory=True) as usage:
                region.build()
            images, objects = workspace.sql("select (select count(*) from cameras) a, count(*) b from objects").iloc[0]
            row = {"images": int(images), "objects": int(objects), "seconds": usage.seconds}
            return row | {"detections/s a core": stage_rate(region), "peak MB": usage.peak_mb}

    rows = [step(f"objects-scale-{blocks}", lambda: run(blocks)) for blocks in (6, 21)]  # noqa: B023
    print_table("A whole build of a simulated city", rows)


PARTS = {"simulated": simulated, "grid-city": grid_city, "regent-street": regent, "towns": towns, "scale": scale}

if __name__ == "__main__":
    for part in [name for name in sys.argv[1:] if name != "--fresh"] or list(PARTS)[:3]:
        PARTS[part]()
