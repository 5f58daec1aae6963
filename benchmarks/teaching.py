"""What reviews and labels teach, on real photos: `python -m benchmarks.teaching [lund] [kitti-00] [signs]`.

On each street, a simulated reviewer spends ten reviews on the map's errors. The map is scored on its other objects.
"""

import json
import sys
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyproj

from benchmarks.harness import data, print_table, scratch_workspace, step
from urbanloc import Region
from urbanloc.demo.score import _earth_centred, _moved_with_cameras, _same_photos, read_table, score_objects
from urbanloc.errors import InputError
from urbanloc.ingest.classes import CLASSES, MINOR_CLASSES
from urbanloc.vision.learning.boxes import average_precision, iou

STREETS = {"lund": ("street/lund", "street/lund-truth"), "kitti-00": ("street/kitti-00/photos", "street/kitti-00")}
LABELLED = {*CLASSES, *MINOR_CLASSES} - {"pole", "advertisement"}
ROUNDS, REVIEWS = 2, 5  # The map is built after each round of reviews.
CORRECTIONS = 2  # At most this many of a round's reviews are spent on false objects, and the rest on missed ones.
NEAR_M, WITHIN_M = 20.0, 2.0  # The truth covers this far from the cameras, and a match is this near.


def mapped(region: Region, truth: Path) -> pd.DataFrame:
    """Return the objects that the truth covers, moved into its frame."""
    objects = read_table(region.layer("objects")).query("`class` in @LABELLED")
    cameras, true_cameras = _same_photos(region.layer("cameras"), truth / "truth_cameras.csv")
    points = _moved_with_cameras(_earth_centred(objects), cameras, true_cameras)
    is_near = np.linalg.norm(points[:, None] - _earth_centred(true_cameras), axis=2).min(axis=1) <= NEAR_M
    lon, lat, alt = pyproj.Transformer.from_crs(4978, 4979, always_xy=True).transform(*points.T)
    return objects.assign(lon=lon, lat=lat, alt=alt)[is_near]


def errors(objects: pd.DataFrame, truth: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the false objects, surest first, and the missed ones. Leaving either out spares the map an error."""
    flat, kept = truth.drop(columns="alt"), objects.sort_values("confidence")
    for index in kept.index:
        if score_objects(kept.drop(index), flat).false < score_objects(kept, flat).false:
            kept = kept.drop(index)
    found = flat
    for index in flat.index[flat.optional == 0][::-1]:
        if score_objects(kept, found.drop(index)).missed < score_objects(kept, found).missed:
            found = found.drop(index)
    return objects.drop(kept.index).sort_values("confidence", ascending=False), truth.drop(found.index)


def review(region: Region, folder: Path) -> list[str]:
    """Correct the surest false objects, and add missed ones of each class in turn. Return the true objects touched."""
    truth, marks = read_table(folder / "truth_inventory.csv"), json.loads((folder / "truth_marks.json").read_text())
    false, missed = errors(mapped(region, folder), truth)
    touched, corrections = [], false[:CORRECTIONS]
    for (_, wrong), place in zip(corrections.iterrows(), _earth_centred(corrections), strict=True):
        distances = np.linalg.norm(_earth_centred(missed) - place, axis=1)
        if (
            distances.min(initial=np.inf) < WITHIN_M / 2
            and (true := missed.iloc[distances.argmin()])["class"] != wrong["class"]
        ):
            region.relabel(wrong.id, true["class"])
            touched.append(true.id)
            missed = missed.drop(true.name)
        else:
            region.reject(wrong.id)
    left, turns = REVIEWS - len(corrections), zip_longest(*(rows.index for _, rows in missed.groupby("class")))
    for true in (missed.loc[index] for turn in turns for index in turn if index is not None):
        if left:
            try:
                region.add_object(true["class"], [(name, *pixel) for name, pixel in marks[true.id].items()])
            except InputError as error:
                print(true.id, error, file=sys.stderr)
                continue
            touched.append(true.id)
            left -= 1
    return touched


def f1(region: Region, folder: Path, touched: list[str]) -> float:
    """A duplicate of a reviewed object counts as false."""
    truth = read_table(folder / "truth_inventory.csv").drop(columns="alt")
    return score_objects(mapped(region, folder), truth.assign(optional=truth.optional | truth.id.isin(touched))).f1


def costs(report: Any) -> dict[str, float]:
    stages = {stage.stage: stage for stage in report.stages}
    return {"training s": stages["learn"].seconds, "s a photo": stages["redetect"].seconds / stages["redetect"].built}


def teach_street(name: str) -> dict[str, Any]:
    photos, truth = map(data, STREETS[name])
    with scratch_workspace() as (workspace, _):
        region = workspace.region(name)
        region.ingest_photos(photos)
        region.build("objects")
        row = {"street": name, "before": f1(region, truth, [])}
        touched: list[str] = []
        for number in range(1, ROUNDS + 1):
            touched += review(region, truth)
            report = region.build("objects")
            row[f"after {number * REVIEWS}"] = f1(region, truth, touched)
        region.configure(learn="never")
        region.build("objects")
        return row | {f"after {ROUNDS * REVIEWS}, with no learning": f1(region, truth, touched)} | costs(report)


def score_signs(region: Region, truth: Path) -> dict[str, float]:
    coco, found = json.loads(truth.read_text()), region.layer("detections").query("`class` == 'traffic_sign'")
    names, scored, true_boxes, is_right = {each["id"]: each["name"] for each in coco["categories"]}, [], [], []
    for image in coco["images"]:
        own = found[[Path(name).name == Path(image["file_name"]).name for name in found.image]].sort_values("score")
        boxes = own[["left_px", "top_px", "right_px", "bottom_px"]].to_numpy(float)
        given = [each for each in coco["annotations"] if each["image_id"] == image["id"]]
        true_boxes.append(np.reshape([each["bbox"] for each in given], (-1, 2, 2)).cumsum(axis=1).reshape(-1, 4))
        scored.append((own.score.to_numpy(float), boxes))
        for each, hits in zip(given, iou(true_boxes[-1], boxes) >= 0.5, strict=True):
            is_right += [label == names[each["category_id"]] for label in own.label[hits][-1:]]
    return {"AP50": average_precision(scored, true_boxes), "labels right": float(np.mean(is_right))}


def teach_signs() -> dict[str, Any]:
    folder = data("street/signs")
    with scratch_workspace() as (workspace, _):
        region = workspace.region("signs")
        region.ingest_photos(folder / "train", folder / "test")
        region.ingest_detections(folder / "train.json")
        region.configure(detect_classes="traffic_sign")
        report = region.build("objects")
        return score_signs(region, folder / "truth_test.json") | costs(report)


def main() -> None:
    names = [word for word in sys.argv[1:] if not word.startswith("--")] or [*STREETS, "signs"]
    if streets := [name for name in names if name in STREETS]:
        print_table(
            "F1 of the objects that were not reviewed",
            [step(f"teaching-{name}", partial(teach_street, name)) for name in streets],
        )
    if "signs" in names:
        print_table("Signs, trained on 120 photos and tested on 45", [step("teaching-signs", teach_signs)])


if __name__ == "__main__":
    main()
