"""`review add`, and what a rejection means for a duplicate's twin."""

import numpy as np
import pytest
from PIL import Image

from tests.jobs.refresh.street import CRS, EAST, FOCAL, NORTH, SIGNS, STEP_M, Street, sign_position
from urbanloc.errors import InputError, NotFoundError

MISSED = 2
FOUND = [number for number in range(SIGNS) if number != MISSED]


def mark(frame, number=MISSED, folder="day1"):
    x, y = sign_position(number)
    ahead = x - STEP_M * frame
    return f"{folder}/{frame:02}.jpg", 320 - FOCAL * y / ahead, 240 - FOCAL * 0.5 / ahead


def position(region, object_id):
    objects = region.layer("objects").set_index("id").to_crs(CRS)
    return objects.get_coordinates().loc[object_id].to_numpy() - (EAST, NORTH)


@pytest.fixture
def street(tmp_path):
    files = Street(tmp_path)
    files.drive(1, signs=FOUND)
    files.write_register(SIGNS)
    pattern = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 3), np.uint8))
    for frame in range(6):
        name, x, y = mark(frame)
        side = round(FOCAL * 0.7 / (sign_position(MISSED)[0] - STEP_M * frame))
        with Image.open(files.photos / name) as photo:
            photo.paste(pattern.resize((side, side), Image.NEAREST), (round(x - side / 2), round(y - side / 2)))
            photo.save(files.photos / name, quality=95)
    return files


@pytest.fixture
def town(new_region, street, in_process):
    region = new_region(crs=CRS)
    street.ingest(region)
    region.build()
    return region


def test_an_added_object_is_on_the_map_once_and_keeps_its_id_when_it_is_detected(workspace, town, street, cli):
    cli("review", "add", town.name, "sign", *mark(3), *mark(4), "--label", "stop", "--by", "survey")
    (added,) = town.layer("objects").query("status == 'confirmed'").itertuples()
    assert added.label == "stop" and position(town, added.id) == pytest.approx(sign_position(MISSED), abs=0.05)
    assert set(town.layer("asset_matches").status) == {"matched"}
    assert town.add_object("traffic_sign", [mark(2), mark(5)]) == added.id
    assert town.add_object("traffic_sign", [mark(3, 1), mark(2, 1)]) < added.id

    street.drive(2)
    workspace.refresh(town.name)
    objects = town.layer("objects").set_index("id")
    assert len(objects) == SIGNS and objects.sightings[added.id] > 2 and objects.label[added.id] == "stop"
    town.rollback()
    assert town.layer("objects").set_index("id").sightings[added.id] == 0
    town.reset_reviews(added.id)
    assert len(town.layer("objects")) == SIGNS - 1


def test_it_outlives_a_rollback_of_the_photos_that_it_was_marked_in(workspace, town, street, stores):
    street.drive(2, signs=FOUND)
    workspace.refresh(town.name)
    added = town.add_object("traffic_sign", [mark(3, folder="day2"), mark(4, folder="day2")])
    town.rollback()
    town.build()
    assert position(town, added) == pytest.approx(sign_position(MISSED), abs=0.05)
    workspace.refresh(town.name)
    examples = "select count(*) from example join image using (region_id) where uid = image_uid and object_id = %s"
    assert stores.db.connection.execute(examples, [added]).fetchone()[0] >= 2


def test_one_mark_is_enough_where_other_photos_show_the_same_and_bad_marks_are_refused(town):
    for marks, message in (
        ([("day1/04.jpg", 500, 100)], "another photo"),
        ([mark(3), ("day1/04.jpg", 500, 400)], "do not show one point"),
        ([mark(3), ("04", 700, 10)], "outside 04"),
        ([mark(3), ("04", np.nan, 10)], "outside 04|finite"),
        ([mark(3), mark(3)], "twice"),
        ([], "marks"),
    ):
        with pytest.raises(InputError, match=message):
            town.add_object("traffic_sign", marks)
    with pytest.raises(NotFoundError, match="no photo"):
        town.add_object("traffic_sign", [("%", 1, 1)])
    assert town.layer("reviews").empty and len(town.layer("objects")) == SIGNS - 1
    assert position(town, town.add_object("sign", [mark(4)])) == pytest.approx(sign_position(MISSED), abs=0.4)


def test_a_plate_at_the_edge_of_another_signs_box_is_a_new_object(town):
    lower = [(name, x, y + FOCAL * 0.28 / (21 - STEP_M * frame)) for frame in (2, 3) for name, x, y in [mark(frame, 1)]]
    town.add_object("traffic_sign", lower)
    assert len(town.layer("objects")) == SIGNS


def test_rejecting_a_duplicate_does_not_cost_its_twin(town, stores):
    twin = int(town.layer("objects").id.min())
    run = stores.db.connection.execute
    columns = "region_id, status, unit_id, class, label, y, geom, sigma_m, confidence"
    copy = f"insert into object ({columns}, x, sightings) select {columns}, x + 1, 1 from object where id = %s"
    (duplicate,) = run(f"{copy} returning id", [twin]).fetchone()
    first = "select min(detection_id) from sighting where object_id = %s"
    run(f"update sighting set object_id = %s where detection_id = ({first})", [duplicate, twin])
    town.reject(duplicate)
    assert run("select distinct kind from example where object_id = %s", [duplicate]).fetchall() == [("duplicate",)]
    town.configure(tile_m=128)
    town.build()
    assert run("select merged_into from object where id = %s", [duplicate]).fetchone() == (twin,)
    assert twin in town.layer("objects").id.tolist()


def test_a_split_adds_a_second_object_in_the_same_place(town):
    marks = [mark(3, 1), mark(2, 1)]
    first = town.add_object("traffic_sign", marks)
    second = town.split(first, marks)
    assert second != first and position(town, second) == pytest.approx(position(town, first), abs=0.2)
    ((review, other),) = town.layer("reviews").query("action == 'split'")[["id", "other_id"]].to_numpy()
    assert other == second
    town.undo_review(int(review))
    assert second not in town.layer("objects").id.tolist()
