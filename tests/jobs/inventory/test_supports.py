"""The views `supports` and `detections`."""

import geopandas as gpd
import pytest

from tests.ingest.mapillary.service import detection
from urbanloc.ingest.inventory import follow_objects


@pytest.fixture
def put(town, put_object, stores):
    """Puts an object of some height on ground that lies at 1 m."""

    def put(kind, east, north, above=2.0, height=0.6):
        number = put_object(kind, east, north)
        stores.db.connection.execute(
            "update object set above_ground_m = %s, height_m = %s, geom = st_translate(geom, 0, 0, %s) where id = %s",
            [above, height, above - 2, number],
        )
        follow_objects(stores.db, town._record.id)
        return number

    return put


def carried(region):
    """The objects of each support, on which both views must agree."""
    supports, objects = region.layer("supports"), region.layer("objects")
    listed = {row.id: set(map(int, row.object_ids.split())) for row in supports.itertuples()}
    assert listed == objects.groupby("support_id")["id"].agg(set).to_dict()
    return listed


def test_a_post_has_its_foot_its_height_and_what_it_carries(town, put, lonlat, tmp_path):
    pole, lamp, sign = put("pole", 0, 0, 3.5, 7), put("street_light", 2, 0, 7.5), put("traffic_sign", 0.3, 0)
    stacked = {put("traffic_sign", 20 + east, 0, above) for east, above in ((0, 2), (0.2, 2.7), (0.4, 3.4))}
    short, high, neighbour = put("pole", 40, 0, 0.5, 1), put("street_light", 42, 0, 7), put("pole", 40.5, 0, 0.5, 1)
    put("bench", 0, 0.2)
    assert sorted(carried(town).values(), key=min) == [{pole, lamp, sign}, stacked, {short}, {high}, {neighbour}]
    town.export("supports", tmp_path / "supports.gpkg")
    first, second = gpd.read_file(tmp_path / "supports.gpkg").sort_values("height_m").iloc[[-1, 2]].itertuples()
    assert (first.pole_id, first.signs, first.lamps, first.height_m) == (pole, 1, 1, 7.8)
    assert first.object_ids == f"{lamp} {pole} {sign}" and (second.signs, second.height_m) == (3, 3.7)
    assert first.geometry.coords[0] == pytest.approx((*lonlat(0, 0), 1), abs=1e-8)
    assert second.geometry.coords[0] == pytest.approx((*lonlat(20.2, 0), 1), abs=1e-8)


def test_supports_follow_reviews_and_keep_their_ids(town, put, lonlat):
    oldest, plate, other = put("traffic_sign", 0, 0), put("traffic_sign", 0.2, 0), put("traffic_sign", 150, 0)
    before = carried(town)
    here, there = sorted(before)
    town.reject(oldest)
    assert carried(town) == {here: {plate}, there: {other}}
    town.move(oldest, *lonlat(150.3, 0))
    assert carried(town) == {here: {plate}, there: {other, oldest}}
    town.relabel(plate, "bench")
    assert carried(town) == {there: {other, oldest}}
    town.reset_reviews(oldest), town.reset_reviews(plate)
    assert carried(town) == before
    town.move(other, *lonlat(0, 0.3))
    assert carried(town) == {here: {oldest, plate, other}}
    town.reset_reviews(other)
    assert carried(town) == before
    town.reject(other)
    replacement = put("traffic_sign", 150.4, 0)
    assert carried(town)[there] == {replacement}


def test_detections_that_show_no_object_are_listed(service, town):
    service.add(detections=[detection("object--bench", (0.25, 0.5, 0.5, 0.75))])
    town.ingest_mapillary(images=False)
    (camera,), found = town.layer("cameras").itertuples(), town.layer("detections")
    assert found[["image", "class", "origin"]].to_numpy().tolist() == [[camera.name, "bench", "mapillary"]]
    assert found.left_px[0] == pytest.approx(camera.width / 4, abs=2) and found.object_id.isna().all()
