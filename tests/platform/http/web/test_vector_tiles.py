from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs.inventory.test_reviews import drive_past_lamps
from tests.platform.http.web.places import WEB, counted, position, read_tile
from urbanloc import Workspace
from urbanloc.platform.http.gis import vector_tiles


@pytest.fixture
def check_counts(service, town):
    """That the tiles of some zooms stand for exactly the objects that lie in each, by class."""

    def check(zooms=(0, 13, 14)):
        objects = town.layer("objects")
        (described,) = (each for each in service.get("/overview").json() if each["name"] == town.name)
        assert described["classes"] == Counter(objects["class"])
        for zoom in zooms:
            for name, alike in objects.groupby("class"):
                for tile, expected in Counter(WEB.tile(at.x, at.y, zoom) for at in alike.geometry).items():
                    assert counted(read_tile(service, "objects", tile, region=town.name, **{"class": name})) == expected

    return check


def test_low_zooms_hold_counts_and_high_ones_points(service, town, scatter, check_counts):
    scatter(300, spacing_deg=1.03e-4)
    check_counts((0, 1, 7, 12, 14, 15, 16))
    first = town.layer("objects").iloc[0]
    low, high = (WEB.tile(first.geom.x, first.geom.y, zoom) for zoom in (14, 22))
    assert read_tile(service, "objects", low, region=town.name).keys() == {"objects_counts"}
    (point,) = read_tile(service, "objects", high, region=town.name)["objects"]
    assert position(high, point) == pytest.approx((first.geom.x, first.geom.y), abs=1e-7)
    assert (point["id"], point["properties"]["label"], point["properties"]["sigma_m"]) == (first.id, first.label, 0.3)
    assert point["properties"]["first_seen"] == "2024-05-01T12:00:00+00:00"


def test_a_count_stands_at_the_mean_of_its_objects_whether_kept_or_not(service, town, scatter):
    scatter(200)
    tile = WEB.tile(11.565, 48.14, 9)
    kept = read_tile(service, "objects", tile, region=town.name)
    assert kept == read_tile(service, "objects", tile, region=town.name, status="present")
    assert position(tile, *kept["objects_counts"]) == pytest.approx((11.5655, 48.14), abs=2e-4)
    assert counted(read_tile(service, "objects", tile, region=town.name, datetime="2024-05-10/..")) == 20


def test_a_dense_tile_holds_counts_at_any_zoom(service, town, scatter, monkeypatch):
    monkeypatch.setattr(vector_tiles, "MAX_FEATURES", 50)
    scatter(51, spacing_deg=0)
    for zoom in (15, 16, 22):
        layers = read_tile(service, "objects", WEB.tile(11.565, 48.14, zoom), region=town.name)
        assert layers.keys() == {"objects_counts"} and counted(layers) == 51
    town.reject(town.layer("objects").id[0])
    assert len(read_tile(service, "objects", WEB.tile(11.565, 48.14, 22), region=town.name)["objects"]) == 50


def test_areas_too_small_to_draw_are_not_lost(service, town, sql, monkeypatch):
    sql(
        "insert into unit (region_id, stage, key, level, x, y, geom) select %s, 'align', n, 8, n, 0, "
        "st_expand(st_point(11.565 + n * 1e-4, 48.14, 4326), 4e-5) from generate_series(1, 4) n",
        [town._record.id],
    )
    for zoom in (0, 8, 16):
        shapes = read_tile(service, "tiles", WEB.tile(11.5652, 48.14, zoom), region=town.name)["tiles"]
        assert [shape["geometry"]["type"] for shape in shapes] == ["Polygon"] * 4
    monkeypatch.setattr(vector_tiles, "MAX_FEATURES", 3)
    layers = read_tile(service, "tiles", WEB.tile(11.5652, 48.14, 8), region=town.name)
    assert layers.keys() == {"tiles_counts"} and counted(layers) == 4


def test_tilejson_leads_to_tiles_with_its_filters(service, town, scatter):
    scatter(9)
    query = {"region": town.name, "class": "bench", "properties": "class,sigma_m"}
    described = service.get("/tiles/objects.json", params=query).json()
    assert [layer["fields"] for layer in described["vector_layers"]] == [
        {"class": "String", "sigma_m": "Number"},
        {"count": "Number"},
    ]
    tile = WEB.tile(*described["center"][:2], 10)
    direct = service.get(f"/tiles/objects/{tile.z}/{tile.x}/{tile.y}.mvt", params=query)
    assert service.get(described["tiles"][0].format(**tile._asdict())).content == direct.content != b""
    for path, status in (("1/2/0.mvt", 404), ("23/0/0.mvt", 400), ("0/0/0.mvt?properties=geom", 400)):
        assert service.get(f"/tiles/objects/{path}").status_code == status


def test_counts_follow_builds_reviews_and_removal(town, mapillary, lonlat, in_process, check_counts, sql):
    drive_past_lamps(mapillary, town, lonlat, [(5, 35), (-5, 50), (5, 65), (-5, 80)])
    town.ingest_mapillary(images=False)
    town.build()
    check_counts()
    kept, rejected, moved, relabelled = town.layer("objects").id
    town.confirm(kept), town.reject(rejected), town.move(moved, *lonlat(150, 66)), town.relabel(relabelled, "pole")
    check_counts()
    sql("update object set class = 'bench' where id = %s", [moved])
    check_counts()
    sql("update object set status = 'merged', merged_into = %s where id = %s", [rejected, relabelled])
    check_counts()
    town.reset_reviews(rejected)
    town.remove_source(town.sources()[0]["id"])
    town.build()
    assert len(town.layer("objects")) == 2
    check_counts()
    region = town._record.id
    town.remove()
    assert not sql("select from cell where region_id = %s", [region]).rowcount


def test_reviews_do_not_wait_for_a_build_that_is_publishing(town, scatter, stores, sql, check_counts):
    scatter(30)
    published, *others = town.layer("objects").id.tolist()

    def reject(key):
        with Workspace() as own:
            own.region(town.name).reject(key)

    with ThreadPoolExecutor(3) as threads, stores.db.transaction():
        sql("update object set status = 'withdrawn' where id = %s", [published])
        list(threads.map(reject, others[:6], timeout=60))
    assert len(town.layer("objects")) == 23
    check_counts()
