"""Undoing, merging and annotating, and decisions about a register's entries."""

import pytest

from tests.jobs.inventory.test_reviews import drive_past_lamps, objects
from urbanloc.errors import BusyError, InputError, NotFoundError


def last_review(region, action):
    return int(region.layer("reviews").query("action == @action").id.max())


def entries(region):
    return region.layer("asset_matches").dropna(subset="asset_id").set_index("asset_id")


def test_an_undo_leaves_the_other_reviews(town, put_object, lonlat, new_region):
    key = put_object("pole", 0, 0)
    town.move(key, *lonlat(3, 4)), town.relabel(key, "bench"), town.reject(key)
    assert town.layer("removed_objects")[["id", "class", "status"]].to_numpy().tolist() == [[key, "bench", "rejected"]]
    rejection = last_review(town, "reject")
    with pytest.raises(NotFoundError):
        new_region(bbox=(0, 0, 0.1, 0.1)).undo_review(rejection)
    assert town.undo_review(rejection) == key
    assert objects(town)["class"][key] == "bench" and objects(town).geometry[key].coords[0][:2] == lonlat(3, 4)
    for review, message in ((rejection, "already"), (last_review(town, "undo"), "cannot be undone")):
        with pytest.raises(InputError, match=message):
            town.undo_review(review)
    town.undo_review(last_review(town, "relabel"))
    assert objects(town)["class"][key] == "pole" and town.layer("removed_objects").empty


def test_attributes_add_up_and_say_nothing_of_whether_it_is_real(town, put_object, cli):
    key = put_object("pole", 0, 0)
    cli("review", "annotate", town.name, key, "condition=poor", "owner==1+1")
    town.annotate(key, {"condition": "", "lean": 2.5})
    assert objects(town).loc[key, ["attributes", "status"]].tolist() == [{"owner": "=1+1", "lean": 2.5}, "present"]
    town.undo_review(last_review(town, "annotate"))
    assert objects(town).attributes[key] == {"condition": "poor", "owner": "=1+1"}
    for bad in ({}, {" ": "x"}, {"a": "\0"}, {"a": float("nan")}):
        with pytest.raises(InputError):
            town.annotate(key, bad)
    town.reject(key), town.annotate(key, {"condition": "none"})
    assert objects(town).empty


def test_a_merge_outlives_a_build_and_is_undone_whole(service, town, in_process, lonlat):
    drive_past_lamps(service, town, lonlat, [(5, 35), (-5, 50)])
    town.ingest_mapillary(images=False)
    town.build()
    duplicate, kept = objects(town).index
    town.annotate(duplicate, {"condition": "poor", "owner": "a"}), town.annotate(kept, {"owner": "b"})
    assert town.merge(duplicate, kept) == kept
    town.configure(tile_m=64)
    town.build()
    assert objects(town).attributes.to_dict() == {kept: {"condition": "poor", "owner": "b"}}
    assert town.layer("removed_objects").status.tolist() == ["duplicate"]
    for into in (kept, duplicate):
        with pytest.raises(InputError):
            town.merge(kept, into)
    town.undo_review(last_review(town, "merge"))
    assert objects(town).status.tolist() == ["present"] * 2 and objects(town).attributes[kept] == {"owner": "b"}


def test_a_decision_corrects_the_map_and_outlives_a_new_file(town, put_object, register):
    rows = [("far", "bench", 0, 0), ("other", "bench", 40, 0), ("none", "bench", 80, 0)]
    put_object("bench", 5, 0), put_object("pole", 40, 0)
    town.ingest_assets(register(*rows))
    ids, before = entries(town).id, entries(town).status.to_dict()
    assert before == {"far": "displaced", "other": "other_class", "none": "not_looked_at"}
    with pytest.raises(BusyError, match="no longer missing"):
        town.decide_entry(ids["far"], "absent", if_status="missing")
    town.decide_entry(ids["far"], "correct"), town.decide_entry(ids["other"], "correct")
    assert entries(town).status[["far", "other"]].tolist() == ["matched"] * 2
    town.decide_entry(ids["far"], "misplaced"), town.decide_entry(ids["other"], "undecided")
    town.decide_entry(ids["none"], "absent", reviewer="survey")
    assert entries(town).status.to_dict() == before

    town.remove_source(town.sources()[0]["id"])
    town.ingest_assets(register(*rows, name="next year.csv"))
    assert entries(town).decision.dropna().to_dict() == {"far": "misplaced", "none": "absent"}
    assert entries(town).reviewer["none"] == "survey"
    put_object("bench", 86, 0)
    assert entries(town).decision.dropna().to_dict() == {"far": "misplaced"}
    town.undo_review(last_review(town, "confirm"))
    assert entries(town).decision.dropna().empty
