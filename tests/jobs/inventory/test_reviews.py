import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.ingest.mapillary.service import detection
from urbanloc.errors import InputError, NotFoundError


def objects(region):
    return region.layer("objects").set_index("id")


@pytest.fixture
def merge(stores):
    def run(absorbed, survivor):
        statement = "update object set status = 'merged', merged_into = %s where id = %s"
        stores.db.connection.execute(statement, [survivor, absorbed])

    return run


def drive_past_lamps(service, town, lonlat, lamps):
    """Lamps' heads as a camera sees them that looks along grid north."""
    north = np.radians(float(town._record.frame.north(*lonlat(0, 0))))
    rotation = (Rotation.from_rotvec([np.pi / 2, 0, 0]) * Rotation.from_rotvec([0, 0, -north])).as_rotvec().tolist()
    for step in range(0, 90, 3):
        found = []
        for east, ahead in ((east, north - step) for east, north in lamps if 11 < north - step < 35):
            x, y, half = 0.5 + 0.8 * east / ahead, 0.5 - 0.8 * 4 / 3 * 4 / ahead, 0.8 * 0.3 / ahead
            found.append(detection("object--street-light", (x - half, y - half, x + half, y + half)))
        lon, lat = lonlat(0, step)
        service.add(lon=lon, lat=lat, detections=found, computed_rotation=rotation, camera_parameters=[0.8, 0, 0])


def test_reviews_outlive_rebuilds(service, town, in_process, lonlat, tmp_path):
    drive_past_lamps(service, town, lonlat, [(5, 35), (-5, 50), (5, 65), (-5, 80)])
    (tmp_path / "lamps.csv").write_text("id,lon,lat\nfirst,{},{}".format(*lonlat(5, 35)))
    town.ingest_assets(tmp_path / "lamps.csv", asset_class="street_light")
    town.ingest_mapillary(images=False)
    town.build()
    confirmed, rejected, moved, relabelled = objects(town).geometry.y.sort_values().index
    assert town.layer("asset_matches").set_index("asset_id").object_id["first"] == confirmed
    town.confirm(confirmed), town.reject(rejected), town.move(moved, *lonlat(8, 66)), town.relabel(relabelled, "pole")

    def check():
        found = objects(town)
        assert found["class"].to_dict() == {confirmed: "street_light", moved: "street_light", relabelled: "pole"}
        assert (found.geometry[moved].x, found.geometry[moved].y) == lonlat(8, 66)
        assert set(found.status) == {"confirmed"}

    town.configure(tile_m=64)
    town.build()
    check()
    town.remove_source(town.sources()[-1]["id"])
    town.build()
    check()
    town.ingest_mapillary(images=False)
    town.build()
    check()


def test_reviews_follow_a_chain_of_merges(town, put_object, merge, lonlat):
    oldest, middle, newest = (put_object("pole", east, 0) for east in range(3))
    town.relabel(newest, "street lamp", "LED"), town.move(middle, *lonlat(7, 7), alt=9)
    merge(newest, middle), merge(middle, oldest)
    (found,) = objects(town).itertuples()
    assert (found.Index, found.label, found.geom.coords[0]) == (oldest, "LED", (*lonlat(7, 7), 9))
    for review in (town.confirm, town.reject, town.reset_reviews, lambda retired: town.relabel(retired, "bench")):
        with pytest.raises(InputError, match=f"Object {newest} has been merged into object {oldest}"):
            review(newest)
    assert len(town.layer("reviews")) == 2
    assert town.reject(oldest) == oldest and objects(town).empty
    assert set(town.layer("reviews").object_id) == {oldest}


def test_a_rejection_outlives_a_merge_unless_the_other_part_was_confirmed(town, put_object, merge):
    ghost, its_twin, real, duplicate = (put_object("pole", east, 0) for east in range(4))
    town.confirm(real), town.reject(duplicate), town.reject(its_twin)
    merge(its_twin, ghost), merge(duplicate, real)
    assert objects(town).index.tolist() == [real]


def test_the_last_word_counts_and_a_reset_undoes_all(town, put_object, lonlat):
    thing = put_object("pole", 0, 0)
    before = objects(town)
    town.relabel(thing, "bench"), town.reject(thing), town.move(thing, *lonlat(3, 0)), town.relabel(thing, label="oak")
    assert objects(town).loc[thing, ["class", "label", "sigma_m"]].tolist() == ["bench", "oak", 0.5]
    town.reset_reviews(thing)
    assert objects(town).equals(before) and len(town.layer("reviews")) == 5


def test_a_review_updates_the_matches_at_once(town, put_object, lonlat, tmp_path):
    near, far = put_object("bench", 0, 0), put_object("bench", 6, 0)
    (tmp_path / "benches.csv").write_text("class,lon,lat\nbench,{},{}".format(*lonlat(0, 0)))
    town.ingest_assets(tmp_path / "benches.csv")
    town.reject(near)
    assert town.layer("asset_matches")[["status", "object_id"]].to_numpy().tolist() == [["displaced", far]]
    town.move(far, *lonlat(1, 0))
    assert town.layer("asset_matches").status.tolist() == ["matched"]


def test_bad_reviews_are_refused(town, new_region, put_object, lonlat):
    thing = put_object("pole", 0, 0)
    with pytest.raises(NotFoundError):
        new_region(crs="EPSG:25832").reject(thing)
    with pytest.raises(NotFoundError):
        town.confirm(10**30)
    for place in (lonlat(0, 0)[::-1], (np.nan, 48), (11, 100)):
        with pytest.raises(InputError, match="longitude, then the latitude"):
            town.move(thing, *place)
    with pytest.raises(InputError, match="class"):
        town.relabel(thing, "?")
    assert town.layer("reviews").empty


def test_a_new_class_must_be_one_that_the_region_knows(town, put_object, lonlat, tmp_path):
    thing = put_object("pole", 0, 0)
    (tmp_path / "a.csv").write_text("class,lon,lat\nbollard,{},{}".format(*lonlat(50, 0)))
    town.ingest_assets(tmp_path / "a.csv")
    town.configure(detect_classes="kiosk")
    for typed, meant in (("trafic_sign", "traffic_sign"), ("Bolard", "bollard"), ("kiosc", "kiosk")):
        with pytest.raises(InputError, match=f"The nearest is {meant}"):
            town.relabel(thing, typed)
        town.relabel(thing, meant)
    assert town.layer("reviews")["class"].tolist() == ["traffic_sign", "bollard", "kiosk"]


@pytest.mark.parametrize("view", ["objects", "coverage", "asset_matches"])
@pytest.mark.parametrize("kind", ["geometry", "geography"])
def test_spatial_queries_use_indexes(stores, view, kind):
    with stores.db.transaction():
        stores.db.connection.execute("set local enable_seqscan = off")
        near = f"st_dwithin(geom::{kind}, st_point(1, 2, 4326)::{kind}, 0.001)"
        plan = [line for (line,) in stores.db.connection.execute(f"explain select * from {view} where {near}")]
    tested, indexed = (
        sum(all(word in line for word in words) for line in plan)
        for words in (["st_dwithin"], ["Index Cond", "expand"])
    )
    assert tested == indexed > 0, "\n".join(plan)


def test_the_commands(cli, town, put_object, lonlat):
    kept, dropped = put_object("pole", 0, 0), put_object("pole", 9, 0)
    cli("review", "reject", town.name, dropped, "--by", "survey", "--note", "'); drop table review; --")
    cli("review", "move", town.name, kept, *lonlat(2, 0), "--alt", -3)
    assert objects(town).geometry.z.to_dict() == {kept: -3}
    assert town.layer("reviews").note[0] == "'); drop table review; --"
    assert "-73.9, 40.7 is more than" in cli("review", "move", town.name, kept, -73.9, 40.7, code=1).stderr
