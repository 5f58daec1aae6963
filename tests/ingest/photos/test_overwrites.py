"""A label belongs to the pixels that it was drawn on, and overwriting a file loses neither."""

import json
import os
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from PIL.ExifTags import Base

from tests.ingest.photos.make import photo, save
from urbanloc.ingest.same_shot import is_same_shot

NAMES = ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]
MORNING = "2024:05:01 10:00:00"


def scene(seed):
    shades = np.random.default_rng(seed).integers(0, 255, (30, 40, 3), np.uint8)
    return Image.fromarray(shades).resize((320, 240))


class Survey:
    """One folder, to which each day's photos are written under the same names."""

    def __init__(self, region, db, root):
        self.region, self.db, self.root, self.photos = region, db, root, root / "photos"

    def shoot(self, day, names=NAMES, **tags):
        for name in names:
            frame = NAMES.index(name)
            save(self.photos / name, image=scene([day, frame]), at=(11.5 + frame * 1e-4, 48.1 + day * 1e-3), **tags)

    def label(self, file, lefts):
        """`lefts` has the left edges of each photo's boxes."""
        boxes = [(name, [left, 50, 20, 20]) for name in lefts for left in lefts[name]]
        document = {
            "images": [{"id": name, "file_name": name} for name in lefts],
            "categories": [{"id": 1, "name": "sign"}],
            "annotations": [{"image_id": name, "category_id": 1, "bbox": box} for name, box in boxes],
        }
        (self.root / file).write_text(json.dumps(document))
        return self.root / file

    def labels(self):
        """Each box as the day and the frame of its photo, and its left edge."""
        statement = (
            "select round((lat - 48.1) * 1e3)::int as day, round((lon - 11.5) * 1e4)::int as frame, "
            "round(box[1] * 320)::int as edge from detection join image on image.id = image_id "
            "join region on region.id = region_id where region.name = %s order by 1, 2, 3"
        )
        return list(map(tuple, self.db.connection.execute(statement, [self.region.name])))

    def refresh(self):
        report = self.region.refresh()
        assert report.complete, report.problems
        return dict(+report.counts)


def each(*lefts):
    return dict.fromkeys(NAMES, lefts)


def on(day, left, frames=range(4)):
    return [(day, frame, left) for frame in frames]


@pytest.fixture
def survey(region, stores, tmp_path):
    files = Survey(region, stores.db, tmp_path)
    files.shoot(1)
    region.ingest_photos(files.photos)
    region.ingest_detections(files.label("first.json", each(10)))
    return files


def test_the_next_days_frames_take_the_names_and_not_the_labels(survey):
    survey.shoot(2)
    assert survey.refresh() == {"added": 4, "unchanged": 4}
    survey.region.ingest_detections(survey.label("second.json", each(100)))
    assert survey.refresh() == {"unchanged": 12}
    assert survey.labels() == on(1, 10) + on(2, 100)
    assert survey.region.layer("cameras").groupby("sequence").size().tolist() == [4, 4]


def test_labels_that_come_late_go_to_the_photos_that_existed_when_they_were_saved(survey):
    for day in (2, 3):
        survey.shoot(day, time=f"2024:05:0{day} 10:00:00")
        survey.refresh()
    os.utime(late := survey.label("late.json", each(100)), (datetime(2024, 5, 2, 18, tzinfo=UTC).timestamp(),) * 2)
    assert survey.region.ingest_detections(late).warnings == []
    assert survey.labels() == on(1, 10) + on(2, 100)
    survey.shoot(4)
    survey.refresh()
    assert survey.labels() == on(1, 10) + on(2, 100)
    (warning,) = survey.region.ingest_detections(survey.label("unsure.json", each(200))).warnings
    assert "earlier photos of these names have no labels" in warning


def test_labels_that_may_have_come_before_their_photos_are_named(survey):
    survey.region.ingest_detections(survey.label("second.json", each(100)))
    survey.shoot(2)
    assert any("second.json: the labels of 4 photos" in warning for warning in survey.region.refresh().warnings)


def test_a_label_file_that_is_overwritten_too_loses_no_labels_and_both_can_be_rolled_back(survey):
    survey.shoot(2)
    survey.label("first.json", {"0.jpg": [12], "1.jpg": [100], "2.jpg": []})
    survey.refresh()
    assert survey.labels() == [*on(1, 10), (2, 0, 12), (2, 1, 100)]
    survey.region.rollback()
    assert survey.labels() == on(1, 10) and len(survey.region.layer("cameras")) == 4
    survey.refresh()
    survey.label("first.json", {"0.jpg": [12], "1.jpg": [100], "2.jpg": [200]})
    survey.refresh()
    assert survey.labels() == [*on(1, 10), (2, 0, 12), (2, 1, 100), (2, 2, 200)]


def test_corrections_to_an_old_label_file_reach_the_old_photos(survey):
    survey.shoot(2)
    survey.refresh()
    survey.label("first.json", {"0.jpg": [10], "1.jpg": [10, 60], "2.jpg": [13], "3.jpg": []})
    survey.refresh()
    assert survey.labels() == [(1, 0, 10), (1, 1, 10), (1, 1, 60), (1, 2, 13)]


def test_old_labels_that_are_exported_again_under_other_names_stay(survey):
    survey.shoot(2)
    survey.refresh()
    survey.label("first.json", {f"images/3fa85f64-{name}": [10.02] for name in NAMES})
    survey.refresh()
    assert survey.labels() == on(1, 10)


def test_one_photo_is_replaced_and_labelled_anew(survey):
    survey.shoot(2, ["1.jpg"])
    survey.label("first.json", each(10) | {"1.jpg": [12]})
    survey.refresh()
    assert survey.labels() == [*on(1, 10), (2, 1, 12)]


def test_links_that_the_release_did_not_record_are_recovered(survey):
    survey.db.connection.execute("update inspection set entry = null")
    survey.shoot(2)
    survey.refresh()
    assert survey.labels() == on(1, 10)


def test_a_photo_that_comes_back_has_its_name_again(survey):
    survey.shoot(2)
    survey.refresh()
    survey.shoot(1)
    assert "added" not in survey.refresh()
    survey.region.ingest_detections(survey.label("second.json", each(100)))
    assert survey.labels() == sorted(on(1, 10) + on(1, 100))


def test_labels_follow_renamed_photos(survey):
    survey.region.ingest_detections(survey.label("first.json", {name: [40 * n] for n, name in enumerate(NAMES)}))
    before = survey.labels()
    for frame in (3, 2, 1, 0):
        (survey.photos / f"{frame}.jpg").rename(survey.photos / f"{frame + 1}.jpg")
    survey.refresh()
    assert survey.labels() == before
    survey.label("first.json", {f"{frame + 1}.jpg": [40 * frame] for frame in range(4)})
    survey.refresh()
    assert survey.labels() == before


def test_namesakes_in_a_new_folder_do_not_take_the_labels(survey):
    survey.photos = survey.photos / "later"
    survey.shoot(2)
    survey.refresh()
    assert survey.labels() == on(1, 10)


def test_labels_that_came_before_their_photos_find_them(survey):
    survey.region.ingest_detections(survey.label("second.json", {"later/0.jpg": [100]}))
    survey.photos = survey.photos / "later"
    survey.shoot(2)
    survey.region.refresh(accept=True)
    assert survey.labels() == [*on(1, 10), (2, 0, 100)]


def test_a_name_that_passes_to_a_copy_no_longer_means_the_old_photo(survey):
    shutil.copy(survey.photos / "0.jpg", survey.photos / "1.jpg")
    assert survey.refresh()["duplicate"] == 1
    report = survey.region.ingest_detections(survey.label("second.json", each(100)))
    assert "1.jpg is not in the region" in report.problems[0]
    assert survey.labels() == sorted(on(1, 10) + on(1, 100, [0, 2, 3]))


def test_an_edited_photo_keeps_its_id_and_its_labels(survey):
    ids = sorted(survey.region.layer("cameras").id)
    edits = [
        {"image": scene([1, 0]).resize((160, 120))},
        {"image": scene([1, 1]), "time": MORNING},
        {"image": ImageEnhance.Brightness(scene([1, 2])).enhance(1.3)},
        {"image": scene([1, 3]).transpose(Image.Transpose.ROTATE_90), "tags": {Base.Orientation: 6}},
    ]
    for frame, edit in enumerate(edits):
        save(survey.photos / NAMES[frame], at=(11.5 + frame * 1e-4, 48.101), **edit)
    assert survey.refresh() == {"updated": 4, "unchanged": 4}
    assert sorted(survey.region.layer("cameras").id) == ids and survey.labels() == on(1, 10)


def test_what_counts_as_the_same_shot():
    original, blank = scene(0), Image.new("RGB", (80, 60), "gray")
    masked = original.copy()
    masked.paste("gray", (100, 100, 180, 160))

    def is_same(first, second, times_differ=False, places_differ=False):
        return is_same_shot(photo(image=first), photo(image=second, kind="WEBP"), times_differ, places_differ)

    assert is_same(original, masked) and is_same(original, original, True, True) and is_same(blank, blank)
    assert not is_same(original, masked, times_differ=True)
    assert not is_same(blank, blank, places_differ=True)
    for other in (scene(1), original.crop((16, 12, 320, 240)), original.resize((240, 240)), original.rotate(180)):
        assert not is_same(original, other)


def test_real_neighbouring_frames_are_other_shots(data):
    frames = [path.read_bytes() for path in sorted((data / "street/kitti-06/photos").glob("*.jpg"))[:6]]
    assert not any(is_same_shot(frames[n], frames[n + 1], False, False) for n in range(5))
