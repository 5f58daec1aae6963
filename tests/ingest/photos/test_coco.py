import json

import numpy as np
import pytest
from PIL.ExifTags import Base
from pycocotools import mask as run_lengths

from tests.ingest.photos.make import GPANO, packet, save
from urbanloc.errors import InputError

BOX = {"bbox": [20, 15, 40, 30]}
MIDDLE = [0.25, 0.25, 0.75, 0.75]


@pytest.fixture
def label(region, tmp_path):
    """Ingests a COCO file. Its annotations are of the first image and are signs, unless they say otherwise."""

    def ingest(*annotations, images=("a.jpg",), size=(80, 60), encoding="utf-8", **options):
        names = ["Stop Sign", "car", " Fire\xa0hydrant"]
        document = {
            "images": [
                {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(images)
            ],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
            "annotations": [{"image_id": 0, "category_id": 0} | annotation for annotation in annotations],
        }
        (tmp_path / "labels.json").write_text(json.dumps(document), encoding)
        return region.ingest_detections(tmp_path / "labels.json", **options)

    region.ingest_photos(save(tmp_path / "photos" / "a.jpg").parent)
    return ingest


@pytest.fixture
def stored(region, stores):
    statement = (
        "select detection.id, image_id, class as kind, label, score, box, outline from detection "
        "join image on image.id = image_id join region on region.id = region_id where region.name = %s order by 1"
    )
    return lambda: stores.db.connection.execute(statement, [region.name]).fetchall()


def packed(mask):
    return {"size": list(mask.shape), "counts": run_lengths.encode(np.asfortranarray(mask))["counts"].decode()}


def test_boxes_polygons_and_masks_agree(label, stored):
    mask, ring = np.zeros((60, 80), np.uint8), [20, 15, 60, 15, 60, 45, 20, 45]
    mask[15:45, 20:60] = 1
    plain = {"size": [60, 80], "counts": [20 * 60 + 15, *[30, 30] * 39, 30, 15 + 20 * 60]}
    shapes = [[ring], ring, packed(mask), plain, packed(mask[::5, ::5]), [], [[20, 15, 20, 45, 20, 30]]]
    report = label(*({"segmentation": shape, "score": n / 10} | BOX for n, shape in enumerate(shapes)))
    assert report.complete
    assert [row.box for row in stored()] == [MIDDLE] * 7
    assert sum(row.outline is not None for row in stored()) == 5


def test_packed_masks_give_the_boxes_that_pycocotools_gives(label, stored):
    random, masks = np.random.default_rng(0), np.zeros((30, 60, 80), np.uint8)
    for mask in masks:
        top, left = random.integers(0, 55, 2)
        window = mask[top : top + random.integers(3, 60), left : left + random.integers(3, 80)]
        window[:] = random.random(window.shape) < 0.8
    masks[0] = 1
    label(*({"segmentation": packed(mask), "score": number / 100} for number, mask in enumerate(masks)))
    boxes = np.array([row.box for row in sorted(stored(), key=lambda row: row.score)]) * (80, 60, 80, 60)
    boxes[:, 2:] -= boxes[:, :2]
    assert boxes == pytest.approx(run_lengths.toBbox([packed(mask) for mask in masks]), abs=1e-3)


def test_labels_become_classes_and_traffic_is_left_out(label, stored):
    report = label(*({"category_id": number} | BOX for number in ("0", 1, 2)), encoding="utf-8-sig")
    assert +report.counts == {"added": 2, "not street objects": 1}
    assert {row.label for row in stored()} == {"Stop Sign", "Fire hydrant"}
    assert {row.kind for row in stored()} == {"traffic_sign", "fire_hydrant"}


def test_reading_again_keeps_the_ids_of_what_did_not_change(label, stored):
    label(BOX, {"bbox": [1, 1, 5, 5]})
    kept = next(row for row in stored() if row.box == MIDDLE)
    assert +label({"bbox": [2, 2, 5, 5]}, BOX).counts == {"added": 1, "removed": 1, "unchanged": 1}
    assert kept in stored()


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({}, "neither a bbox nor a segmentation"),
        ({"bbox": [0.1, 0.1, 0.2, 0.2]}, "fractions"),
        ({"bbox": [10, 10, -5, 5]}, "no area"),
        ({"bbox": [100, 10, 5, 5]}, "outside its image"),
        ({"bbox": [float("nan"), 10, 5, 5]}, "finite"),
        ({"score": 87} | BOX, "score"),
        ({"image_id": 9} | BOX, "not listed"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd number"),
        ({"segmentation": {"size": [60, 80], "counts": "52"}}, "do not add up"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": [10**12]}}, "limit"),
    ],
)
def test_a_bad_annotation_is_skipped_and_a_file_of_them_loses_nothing(label, stored, annotation, cause):
    (problem,) = label(BOX, annotation).problems
    assert "labels.json, annotation 2" in problem
    assert cause in problem
    with pytest.raises(InputError, match=cause):
        label(annotation)
    assert [row.box for row in stored()] == [MIDDLE]


def test_boxes_given_as_two_corners_are_refused(label):
    with pytest.raises(InputError, match="two corners"):
        label({"bbox": [50, 10, 58, 20]}, {"bbox": [5, 10, 12, 20]}, {"bbox": [30, 40, 38, 50]})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"images": [', "not valid JSON"),
        ('[{"image_id": 1}]', "not a COCO data set"),
        ('{"images": []}', "categories"),
        (
            '{"images": [{"id": 1, "file_name": "z.jpg"}], "categories": [], "annotations": []}',
            "Ingest the photos first",
        ),
        (
            '{"images": [], "categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}], "annotations": []}',
            "two categ",
        ),
    ],
)
def test_a_file_that_is_not_coco_is_named(region, label, tmp_path, content, cause):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(InputError, match=rf"other\.json.*{cause}"):
        region.ingest_detections(tmp_path / "other.json")
    assert len(region.sources()) == 1


def test_labels_made_on_a_resized_copy_on_another_machine(label, stored):
    label({"bbox": [200, 150, 400, 300]}, images=["C:\\labelling\\A.png"], size=(800, 600))
    assert [row.box for row in stored()] == [MIDDLE]
    with pytest.raises(InputError, match="another shape"):
        label(BOX, size=(640, 640))


def test_labels_of_a_turned_photo_as_stored_and_as_shown_agree(region, label, stored, tmp_path):
    region.ingest_photos(save(tmp_path / "photos" / "b.jpg", tags={Base.Orientation: 6}).parent)
    label({"bbox": [0, 0, 20, 30]}, images=["b.jpg"])
    assert +label({"bbox": [30, 0, 30, 20]}, images=["b.jpg"], size=(60, 80)).counts == {"unchanged": 1}


def test_an_object_across_a_panoramas_seam_is_one_narrow_box(region, label, stored, tmp_path):
    xmp = packet(GPANO, ProjectionType="equirectangular")
    region.ingest_photos(save(tmp_path / "photos" / "b.jpg", xmp=xmp, size=(100, 50)).parent)
    mask = np.zeros((50, 100), np.uint8)
    mask[10:20, :3] = mask[10:20, 95:] = 1
    label({"segmentation": packed(mask)}, {"bbox": [10, 10, 10, 10]}, images=["b.jpg"], size=(100, 50))
    assert sorted(row.box for row in stored()) == [[0.1, 0.2, 0.2, 0.4], [0.95, 0.2, 1.03, 0.4]]


def test_photos_of_one_name_are_told_apart_by_their_folders(region, label, stored, tmp_path):
    region.ingest_photos(*(save(tmp_path / day / "1.jpg").parent for day in ("monday", "friday")))
    with pytest.raises(InputError, match="--photos"):
        label(BOX, images=["1.jpg"])
    assert label(BOX, images=["1.jpg"], photos=tmp_path / "friday").complete
    assert +label(BOX, images=["export/friday/1.jpg"]).counts == {"unchanged": 1}


def test_labels_of_a_missing_folder_do_not_land_on_a_namesake(label, stored):
    report = label(BOX, {"image_id": 1, "bbox": [1, 1, 5, 5]}, images=["photos/a.jpg", "elsewhere/a.jpg"])
    assert "elsewhere/a.jpg is not in the region" in report.problems[0]
    assert [row.box for row in stored()] == [MIDDLE]


def test_a_reused_name_means_the_photo_that_has_it_now(region, label, stored, tmp_path):
    for year in (2024, 2025):
        region.ingest_photos(save(tmp_path / "photos" / "b.jpg", time=f"{year}:01:01 10:00:00").parent)
    label(BOX, images=["b.jpg"])
    assert [row.image_id for row in stored()] == [region.layer("cameras").id.max()]


@pytest.mark.parametrize(
    "name",
    [
        "images\\3fa85f64-Main_St._1.jpg",
        "/data/upload/7/3fa85f64-Main_St._1.jpg",
        "images/3fa85f64__Main%20St.%20%281%29.jpg",
        "/data/local-files/?d=Main%20St.%20(1).jpg",
        "Main-St-1-_jpg.rf.0123456789abcdef0123456789abcdef.jpg",
    ],
)
def test_names_that_labelling_tools_changed_find_their_photos(region, label, stored, tmp_path, name):
    region.ingest_photos(save(tmp_path / "photos" / "Main St. (1).jpg").parent)
    assert +label(BOX, images=[name]).counts == {"added": 1}
    assert [row.image_id for row in stored()] == [region.layer("cameras").id.max()]


@pytest.mark.parametrize("names", [["20240501-a.jpg"], [f"a_jpg.rf.{digit * 32}.jpg" for digit in "01"]])
def test_a_dated_name_and_augmented_copies_are_not_taken_for_the_photo(label, names):
    with pytest.raises(InputError, match="none of its photos"):
        label(BOX, images=names)


@pytest.mark.parametrize(("degrees", "box"), [(90, [35, 10, 45, 50]), ("330", [20.18, 15.67, 59.82, 44.33])])
def test_a_rotated_box_gives_its_bounds(label, stored, degrees, box):
    label({"bbox": [20, 25, 40, 10], "attributes": {"rotation": degrees}})
    assert np.multiply(stored()[0].box, (80, 60, 80, 60)) == pytest.approx(box, abs=0.01)


def test_a_sign_code_takes_the_class_of_its_supercategory_and_attributes_are_kept(region, label, stores, tmp_path):
    def ingest(parents, attributes):
        document = {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": [{"id": name, "name": name, "supercategory": parent} for name, parent in parents.items()],
            "annotations": [
                {"image_id": 1, "category_id": name, "attributes": attributes} | BOX
                for name, parent in parents.items()
                if parent != "none"
            ],
        }
        (tmp_path / "labels.json").write_text(json.dumps(document))
        counts = region.ingest_detections(tmp_path / "labels.json").counts
        statement = (
            "select label, class as kind, attributes, classes from detection join inspection using (source_id) "
            "where source_id = %s order by label"
        )
        return counts, stores.db.connection.execute(statement, [region.sources()[-1]["id"]]).fetchall()

    parents = {"R6-1": "traffic_sign", "bicycle": "Traffic signs", "kiosk": None, "lamp": "pole"}
    _, rows = ingest(parents, {"condition": "faded"})
    classes = {"R6-1": "traffic_sign", "bicycle": "traffic_sign", "kiosk": "kiosk", "lamp": "street_light"}
    assert {row.label: row.kind for row in rows} == classes and set(rows[0].classes) == set(classes.values())
    assert rows[0].attributes == {"condition": "faded"}
    counts, rows = ingest(parents, {"text": "a\0b", "height": float("nan")})
    assert +counts == {"updated": 4} and rows[0].attributes == {"text": "a%00b", "height": None}
    _, rows = ingest({"signs": "none", "pole": "signs", "car": "signs"}, {})  # As Roboflow writes its project.
    assert [(row.kind, row.classes) for row in rows] == [("pole", ["pole"])]
