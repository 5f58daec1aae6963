"""Photos, labels and videos give the same rows whichever workers read them, and in whatever order."""

import json
import shutil

import pytest

from tests.ingest.photos.films import film, gpx
from tests.ingest.photos.make import cameras, street
from urbanloc.errors import WorkerError
from urbanloc.ingest import coco, photos
from urbanloc.ingest.coco import document
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage.work import attempt


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Enough tasks for workers, with a copy of a photo and a damaged one among them."""
    for module, name, value in (
        (photos, "TASK_PHOTOS", 2),
        (document, "CHUNK_ANNOTATIONS", 2),
        (coco, "FEW_CHUNKS", 1),
    ):
        monkeypatch.setattr(module, name, value)
    folder = street(tmp_path / "card", 7)
    shutil.copy(folder / "01.jpg", folder / "copy.jpg")
    (folder / "damaged.jpg").write_text("no photo")
    film(folder / "drive.mp4"), gpx(folder / "drive.gpx")
    boxes = [{"image_id": n % 8, "category_id": 1, "bbox": [n, 5, 10, 10]} for n in range(9)]
    listed = [{"id": n, "file_name": f"{n:02}.jpg"} for n in range(7)]
    labels = {"annotations": boxes, "images": listed, "categories": [{"id": 1, "name": "bench"}]}
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    return folder


def ingest(region, card, location=None):
    reports = region.ingest_photos(location or card), region.ingest_detections(card.with_name("labels.json"))
    found = cameras(region).sort_values("id")
    boxes = region.layer("detections").sort_values("id")[["image", "left_px"]].to_numpy().tolist()
    problems = [problem.rpartition("/")[2] for report in reports for problem in report.problems]
    return [+report.counts for report in reports], problems, list(found.index), list(found.geometry), boxes


def use_workers(monkeypatch, call=attempt, order=list):
    def run(pool, function, items, count, **_):
        return [(item, call(function, pool._stores, item)) for item in order(list(items))]

    monkeypatch.setattr(WorkerPool, "map", run)


def test_ray_reads_from_s3_what_one_process_reads_from_a_disk(new_region, card, s3, monkeypatch):
    on_ray, mapped = WorkerPool.map, []
    use_workers(monkeypatch)
    expected = ingest(new_region(), card)
    assert expected[0][1] == {"added": 8, "skipped": 1} and expected[0][0]["duplicate"] == 1 and len(expected[2]) > 20
    monkeypatch.setattr(WorkerPool, "map", lambda *arguments, **_: mapped.append(arguments) or on_ray(*arguments))
    assert ingest(new_region(), card, s3.upload(card)) == expected and len(mapped) == 4


def test_workers_may_finish_in_any_order_and_need_not_see_the_folder(new_region, card, monkeypatch):
    def elsewhere(function, stores, item):
        away = card.rename(card.with_name("away"))
        try:
            return attempt(function, stores, item)
        finally:
            away.rename(card)

    results = []
    for how in ({}, {"order": reversed}, {"call": elsewhere}):
        use_workers(monkeypatch, **how)
        results.append(ingest(new_region(), card))
    assert results[0] == results[1] == results[2]


def test_a_photo_that_kills_workers_is_skipped_alone(region, card, monkeypatch):
    def dying(function, stores, item):
        return WorkerError("Its worker died", "node") if "'02.jpg'" in repr(item) else attempt(function, stores, item)

    use_workers(monkeypatch, dying)
    report = region.ingest_photos(card)
    assert report.may_pass and report.problems[-1].endswith("02.jpg: Its worker died")
    assert {"02.jpg", "03.jpg"} & {*cameras(region).index} == {"03.jpg"}


def test_a_few_photos_need_no_workers(region, tmp_path, monkeypatch):
    monkeypatch.setattr(WorkerPool, "map", None)
    assert region.ingest_photos(street(tmp_path, 3)).counts["added"] == 3
