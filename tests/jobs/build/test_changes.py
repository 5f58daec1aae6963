"""The view `object_changes`, from build to build."""

import pandas as pd
import pytest

from benchmarks.changes import ChangingCity
from benchmarks.city import CRS, store
from tests.jobs.build.test_publish import Map, X, Y
from tests.jobs.stages.test_objects import content

CITY = ChangingCity(42, blocks=1, passes=3, later_passes=3, share=0.07)
WHEN = {"before_at": 1.6e9, "after_at": 1.61e9}
GONE = {"changes": {"gone": WHEN}}
MOVED = {"changes": {"moved": WHEN | {"from_lon": 9.1, "from_lat": 48.5, "distance_m": 4}}}


@pytest.fixture(scope="module")
def years():
    return list(CITY.year(later=False)), list(CITY.year(later=True))


def real(region):
    changes = region.layer("object_changes")
    return changes[changes.change.isin(["appeared", "moved", "gone"])].set_index("object_id").sort_index()


def test_a_second_survey_shows_what_changed_in_either_order(new_region, in_process, years):
    region, backward = new_region(crs=CRS), new_region(crs=CRS)
    store(region, years[0]), store(backward, years[1])
    region.build(), backward.build()
    before, known = region.layer("objects").set_index("id"), real(region)
    newer, _ = store(region, years[1], "newer"), store(backward, years[0], "older")
    region.build(), backward.build()
    pd.testing.assert_frame_equal(content(region), content(backward))

    after, changes = region.layer("objects").set_index("id"), real(region)
    news = changes[~changes.id.isin(known.id)]
    appeared, moved, gone = (news[news.change == kind] for kind in ("appeared", "moved", "gone"))
    assert min(len(appeared), len(moved), len(gone)) >= 5
    assert news.build.nunique() == 1 and (news.before_at < news.after_at).all()
    assert appeared.index.isin(after.index).all() and not appeared.index.isin(before.index).any()
    assert gone.index.isin(before.index).all() and not gone.index.isin(after.index).any()
    metres = before.loc[moved.index].to_crs(CRS).distance(after.loc[moved.index].to_crs(CRS))
    assert metres.to_numpy() == pytest.approx(moved.distance_m, abs=1.5)

    region.configure(tile_m=512)
    region.build()
    assert len(set(real(region).id) ^ set(changes.id)) <= 2

    region.remove_source(newer)
    region.build()
    assert real(region).change.to_dict() == known.change.to_dict()
    assert set(region.layer("objects").id) >= {*moved.index, *gone.index}


@pytest.fixture
def city(new_region, stores):
    region = new_region(crs=CRS)
    made = Map(region, stores.db)
    made.region, made.log = region, lambda: region.layer("object_changes")[["object_id", "change"]].to_numpy().tolist()
    return made


def test_evidence_that_comes_or_goes_is_no_loss(city):
    first = city.publish({0: [(10, [0, 1]), (20, [2, 3])]})
    assert city.log() == []
    added = city.publish({0: [(13, [0, 1]), (30, [4, 5])]})[30]
    assert city.log() == [[added, "found"], [first[20], "withdrawn"]]
    assert city.publish({0: [(10, [0, 1]), (20, [2, 3])]}) == first
    assert city.log() == [[added, "withdrawn"]]


def test_a_loss_is_recorded_once_and_outlives_the_old_photos(city):
    lost = city.publish({0: [(10, [0, 1])]})[10]
    for candidates in ([(10, [0, 1], GONE)], [(10.2, [0, 1], GONE)], []):
        assert city.publish({0: candidates}) == {}
        assert city.log() == [[lost, "gone"]]


def test_a_loss_is_retracted_when_the_object_is_seen_again(city):
    before = city.publish({0: [(10, [0, 1])]})
    city.publish({0: [(10, [0, 1], GONE)]})
    assert city.publish({0: [(10, [0, 1, 2])]}) == before
    assert city.log() == [[before[10], "found"]]


def test_a_doubtful_thing_goes_only_if_it_was_on_the_map(city):
    shown, doubtful = city.publish({0: [(10, [0, 1])]})[10], GONE | {"confidence": 0.2}
    city.publish({0: [(10, [0, 1], doubtful), (20, [2, 3], doubtful)]})
    assert city.log() == [[shown, "gone"]]
    assert city.region.layer("sightings").empty


def test_the_later_of_a_review_and_a_change_counts(city, tmp_path):
    region, place = city.region, city.record.frame.to_lonlat
    confirmed, rejected, corrected = city.publish({0: [(10, [0, 1]), (50, [2, 3]), (90, [4, 5])]}).values()
    (tmp_path / "poles.csv").write_text("class,lon,lat\npole,{},{}".format(*place(X + 10, Y + 30)))
    region.ingest_assets(tmp_path / "poles.csv")
    region.confirm(confirmed), region.reject(rejected), region.move(corrected, *place(X + 91, Y + 30))

    def state():
        objects, matches = region.layer("objects").set_index("id").to_crs(CRS), region.layer("asset_matches")
        return (objects.geometry.x - X).round().to_dict(), "matched" in set(matches.status)

    city.publish({0: [(10, [0, 1], GONE), (50, [2, 3], GONE), (95, [4, 5], MOVED)]})
    assert state() == ({corrected: 95}, False)
    assert sorted(city.log()) == [[confirmed, "gone"], [corrected, "moved"]]

    region.confirm(confirmed), region.move(corrected, *place(X + 96, Y + 30))
    city.publish({0: [(10.1, [0, 1], GONE), (50, [2, 3], GONE), (95.1, [4, 5], MOVED)]})
    assert state() == ({confirmed: 10, corrected: 96}, True)
    assert city.log() == [[corrected, "moved"]]
    region.remove()
