"""The stages `learn` and `redetect`, on drawn signs. `benchmarks.teaching` measures them on real streets."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.jobs.inventory.test_additions import mark
from tests.jobs.refresh.street import CRS, FOCAL, STEP_M, Street, sign_position
from tests.jobs.stages.test_detect import tiny_model
from tests.platform.http.serving import served
from urbanloc.errors import InputError
from urbanloc.vision.learning import detector, features
from urbanloc.vision.learning.boxes import average_precision
from urbanloc.vision.learning.classifier import train_classifier
from urbanloc.vision.learning.model import Box, RegionModel

FRAMES, SIGNS = 6, 3


def drawing(kind):
    picture = Image.new("RGBA", (96, 96))
    pen = ImageDraw.Draw(picture)
    if kind == "no-entry":
        pen.ellipse((0, 0, 95, 95), "red"), pen.rectangle((12, 38, 83, 57), "white")
    elif kind == "warning":
        pen.polygon([(0, 95), (48, 0), (95, 95)], "yellow", "red", 11), pen.rectangle((44, 40, 52, 74), "black")
    else:
        pen.rectangle((0, 0, 95, 95), "blue"), pen.text((22, -8), "P", "white", font_size=90)
    return picture


def paint(photo, kind, x, y, side):
    picture = drawing(kind).resize((side, side), Image.LANCZOS)
    photo.paste(picture, (round(x - side / 2), round(y - side / 2)), picture)


def told(report):
    return " ".join(finding.message for finding in report.findings)


def to_run(report):
    return {stage.stage: stage.to_run for stage in report.stages if stage.to_run}


@pytest.fixture(scope="module")
def default_detector(tmp_path_factory):
    """It sees no signs."""
    return {"detector": tiny_model("boxes", tmp_path_factory.mktemp("model")), "verifier": "none"}


@pytest.fixture
def town(new_region, tmp_path, default_detector, in_process, monkeypatch):
    """A street whose labels miss all its signs."""
    monkeypatch.setattr(features, "FEATURES", replace(features.FEATURES, max_zoom=1.1))
    street, region = Street(tmp_path), new_region(crs=CRS)
    street.drive(1, signs=[], frames=FRAMES)
    for frame in range(FRAMES):
        photo = Image.fromarray(np.random.default_rng(frame).integers(60, 180, (24, 32, 3), np.uint8)).resize(
            (640, 480)
        )
        for number in reversed(range(SIGNS)):
            if 6 <= (ahead := sign_position(number)[0] - STEP_M * frame) <= 26:
                paint(photo, "no-entry", *mark(frame, number)[1:], round(FOCAL * 1.2 / ahead))
        photo.save(street.photos / mark(frame)[0], quality=95)
    region.configure(max_image_px=320, **default_detector)
    region.ingest_photos(street.photos)
    region.ingest_detections(street.labels)
    return region


def test_one_added_object_finds_the_others_and_pictures_name_them(town, tmp_path):
    assert not {"learn", "redetect"} & to_run(town.build()).keys()
    added = town.add_object("traffic_sign", [mark(1, 0), mark(2, 0)], size_m=1.2)
    (folder := tmp_path / "signs").mkdir()
    for kind in ("no-entry", "warning", "parking"):
        drawing(kind).save(folder / f"{kind}.png")
    (folder / "broken.png").write_text("no picture")
    assert +town.ingest_signs(folder).counts == {"added": 3, "skipped": 1}
    assert f"up to {FRAMES} photos again" in told(town.plan())

    report = town.build()
    assert "It adds to the detector" in told(report) and "3 types of sign" in told(report)
    objects = town.layer("objects").set_index("id")
    with served() as service:
        learned = service.get(f"/regions/{town.name}/learned", params={"class": "traffic_sign"}).json()
    assert (len(learned["checks"]), learned["found"]) == (2, SIGNS - 1)
    assert {added, *learned["latest"]} == set(objects.index)
    assert objects.label.tolist() == ["no-entry"] * SIGNS and objects.sightings[added] > 1
    assert not to_run(town.plan())

    town.configure(detector="none")
    assert "Learned" not in told(town.build())
    assert town.layer("objects").id.tolist() == [added] and town.layer("detections").empty


def test_one_review_does_not_have_a_large_region_searched_again(town, stores):
    town.add_object("traffic_sign", [mark(1, 0), mark(2, 0)])
    columns = "region_id, source_id, blob, width, height, camera_model, camera_params, camera_source, lon, lat, x, y"
    stores.db.connection.execute(
        f"insert into image (uid, name, {columns}) select uid || copy, name || copy, {columns} "
        "from image, generate_series(1, 100) copy where region_id = %s",
        [town._record.id],
    )
    assert "learn" not in to_run(town.plan())
    town.configure(learn="always")
    assert "learn" in to_run(town.plan()) and "606 photos again then takes about 6 min" in told(town.plan())
    town.configure(learn="auto")
    town.add_object("traffic_sign", [mark(2, 1), mark(3, 1)])
    assert "learn" in to_run(town.plan())
    town.configure(learn="never")
    assert "learn" not in to_run(town.plan())


def test_a_head_is_used_only_for_the_classes_where_it_wins(region, tmp_path, default_detector, in_process, monkeypatch):
    """The benches' boxes show nothing, so they cannot be learned."""
    monkeypatch.setattr(detector, "HEAD", replace(detector.HEAD, steps=75))
    monkeypatch.setattr(detector, "SAMPLING", replace(detector.SAMPLING, windows_per_box=1))
    random, rows, truth = np.random.default_rng(0), ["name,lon,lat"], {}
    coco = {"images": [], "annotations": [], "categories": [{"id": 0, "name": "bench"}]}
    coco["categories"] += [
        {"id": kind, "name": kind, "supercategory": "traffic_sign"} for kind in ("warning", "parking")
    ]
    (folder := tmp_path / "photos").mkdir()
    for number in range(35):
        photo, name = (
            Image.fromarray(random.integers(60, 180, (6, 8, 3), np.uint8)).resize((140, 100)),
            f"{number:02}.png",
        )
        for left, kind in zip((20, 90), random.permutation(["warning", "parking"]).tolist(), strict=True):
            x, y, side = random.integers((left, 20, 20), (left + 30, 80, 32)).tolist()
            paint(photo, kind, x, y, side)
            truth[name, kind] = box = [x - side / 2, y - side / 2, side, side]
            if number < 25:
                coco["annotations"].append({"image_id": number, "category_id": kind, "bbox": box})
                coco["annotations"].append(
                    {"image_id": number, "category_id": 0, "bbox": [left, random.uniform(0, 80), 12, 12]}
                )
        photo.save(folder / name)
        rows.append(f"{name},11.5,{48 + number * 1e-3}")
        coco["images"] += [{"id": number, "file_name": name}] * (number < 25)
    (folder / "cameras.csv").write_text("\n".join(rows))
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    region.ingest_photos(folder)
    region.ingest_detections(tmp_path / "labels.json")
    region.configure(detect_classes="traffic_sign,bench,street_light", **default_detector)

    bench, sign = (finding.message for finding in region.build("objects").findings if "AP50" in finding.message)
    assert bench.endswith("The detector stays in use.") and sign.endswith("It is used.")
    found = region.layer("detections").query("origin == 'model' and `class` != 'street_light'")
    assert set(found["class"]) == {"traffic_sign"} and found.image.min() == "25.png"
    best = found.sort_values("score").groupby(["image", "label"]).last()
    errors = [
        abs(best.left_px[key] - box[0]) + abs(best.top_px[key] - box[1]) for key, box in truth.items() if key[0] > "25"
    ]
    assert len(errors) == 20 and np.median(errors) < 5


def test_a_rejection_drops_its_likes_unless_true_objects_look_the_same():
    image = Image.fromarray(np.random.default_rng(0).integers(60, 180, (6, 8, 3), np.uint8)).resize((400, 100))
    for index, kind in enumerate(["parking", "parking", "parking", "warning"]):
        paint(image, kind, 50 + 100 * index, 50, 40)
    photo = features.Photo(np.array(image))
    boxes = np.array([[0.075 + index / 4, 0.3, 0.175 + index / 4, 0.7] for index in range(4)])

    def scores(*is_false):
        examples = features.describe_boxes(photo.image, boxes[: len(is_false)])
        rejections = train_classifier(examples, np.array(is_false, float)[:, None])[0]
        arrays = RegionModel(rejections=rejections, rejected_classes=np.array(["bench"])).to_arrays()
        found = [Box("bench", "bench", 0.5, box) for box in boxes[2:]] + [Box("bench", "bench", 0.5, boxes[2], True)]
        RegionModel.from_arrays(arrays).revise(photo, found, [])
        return [each.score for each in found]

    assert scores(True) == [0, 0.5, 0.5]
    assert scores(True, False)[0] > 0


def test_average_precision_counts_a_second_box_of_one_object_as_false():
    truth = np.array([[0, 0, 2, 2], [4, 4, 6, 6]], float)
    assert average_precision([(np.array([3, 2, 1]), truth[[0, 0, 1]])], [truth]) == pytest.approx((1 + 2 / 3) / 2)


def test_pictures_of_signs_follow_their_folder(region, tmp_path):
    with pytest.raises(InputError, match="holds 0 pictures"):
        region.ingest_signs(tmp_path)
    for name in ("267", "314"):
        drawing("parking").convert("P").save(tmp_path / f"{name}.png")
    region.ingest_signs(tmp_path)
    (tmp_path / "314.png").unlink()
    drawing("no-entry").save(tmp_path / "267.png")
    assert +region.ingest_signs(tmp_path).counts == {"updated": 1, "removed": 1}
