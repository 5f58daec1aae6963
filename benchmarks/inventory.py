"""Objects from real photos with no labels: `python -m benchmarks.inventory [PART...] [SETTING=VALUE...]`.

The parts are lund, kitti-00 and signs. Each is built with the default settings, or with those given, and scored by
`tools/score.py` of the test data. The inventories of lund and kitti-00 are model-labelled.
"""

import argparse
import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.harness import data, measured, print_table, scratch_workspace, step
from urbanloc import Region

STREETS = {"lund": ("lund", "lund-truth"), "kitti-00": ("kitti-00/photos", "kitti-00")}
TIMED = ("detect", "verify", "objects")
SURE = 0.9
SETTINGS = dict(word.split("=", 1) for word in sys.argv[1:] if "=" in word)


@cache
def scorer() -> dict[str, Any]:
    return runpy.run_path(str(data("../tools/score.py")))


def timed_build(region: Region, photos: int) -> dict[str, float]:
    """The poses are built first, so the figures are those of detection and fusion, with the loading of the models."""
    region.configure(**SETTINGS)
    region.build("poses")
    with measured() as usage:
        report = region.build("objects")
    assert not report.failures, report.failures
    stages = {stage.stage: stage for stage in report.stages}
    times = {f"{name} s": stages[name].seconds / photos for name in TIMED}
    totals = {"s a photo": usage.seconds / photos, "CPU s": usage.cpu_seconds / photos}
    return {"photos": photos, "searched": stages["detect"].built} | times | totals


def street(name: str) -> dict[str, Any]:
    photos, truth = (data(f"street/{folder}") for folder in STREETS[name])
    with scratch_workspace() as (workspace, folder):
        region = workspace.region("street")
        cost = timed_build(region, region.ingest_photos(photos).counts["added"])
        for layer in ("cameras", "objects"):
            region.export(layer, folder / f"{layer}.csv")
        return {"cost": cost, "scores": score_by_class(folder, truth)}


def score_by_class(folder: Path, truth: Path) -> list[dict[str, Any]]:
    read, options = scorer()["read"], argparse.Namespace(within=None)
    options.relative_to = folder / "cameras.csv", truth / "truth_cameras.csv"
    found, labelled = read(folder / "objects.csv"), read(truth / "truth_inventory.csv")

    def row(title: str, objects: list[dict[str, str]], name: str | None = None) -> dict[str, Any]:
        own = [each for each in labelled if name in (None, each["class"])]
        score = scorer()["score_inventory"](objects, own, options)
        return {"class": title, "true": score["total"]} | {key: score[key] for key in ("precision", "recall", "f1")}

    names = sorted({each["class"] for each in labelled if each["optional"] == "0"})
    return [
        row("all", found),
        *(row(name, [each for each in found if each["class"] == name], name) for name in names),
        row(f"all, of confidence {SURE} or more", [each for each in found if float(each["confidence"]) >= SURE]),
    ]


def signs() -> dict[str, Any]:
    photos, read = data("street/signs"), scorer()["read"]
    with scratch_workspace() as (workspace, folder):
        region = workspace.region("signs")
        cost = timed_build(region, region.ingest_photos(photos / "test").counts["added"])
        region.export("detections", folder / "boxes.csv")
        score = scorer()["score_boxes"](read(folder / "boxes.csv"), read(photos / "truth_test.json"), None)
    return {"cost": cost, "boxes": {"true": score["total"], "AP50": score["ap50"], "recall": score["recall"]}}


def main() -> None:
    parts = [word for word in sys.argv[1:] if word in (*STREETS, "signs")] or [*STREETS, "signs"]
    suffix = "".join(f"-{name}={value}".replace("/", "_") for name, value in sorted(SETTINGS.items()))
    results = {
        part: step(f"inventory-{part}{suffix}", lambda part=part: street(part) if part in STREETS else signs())
        for part in parts
    }
    if rows := [{"street": part} | row for part in parts for row in results[part].get("scores", [])]:
        print_table("Objects from real photos with no labels, within 2 m", rows)
    if "signs" in results:
        print_table("Boxes of traffic signs (GTSDB), with no training", [results["signs"]["boxes"]])
    print_table("Seconds a photo, after the poses", [{"set": part} | results[part]["cost"] for part in parts])


if __name__ == "__main__":
    main()
