import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pyogrio
import pytest
from owslib.ogcapi.features import Features

from tests.platform.http.web.places import HOSTILE, LONG_ID
from urbanloc.platform.http.gis import collection, pages

OGR_TYPES = {
    **dict.fromkeys(("int2", "int4", "bool"), "Integer"),
    **dict.fromkeys(("float4", "float8", "numeric"), "Real"),
    "int8": "Integer64",
    "text": "String",
    "date": "Date",
    "timestamptz": "DateTime",
}


@pytest.fixture
def items(service, town):
    """Every feature that a request matches, by its `next` links."""

    def follow(name="objects", /, **query):
        reply, found = service.get(f"/collections/{name}/items", params={"region": town.name} | query), []
        while True:
            assert reply.status_code == 200, reply.text
            assert reply.headers["content-type"] == "application/geo+json"
            found += reply.json()["features"]
            if not (following := [link["href"] for link in reply.json()["links"] if link["rel"] == "next"]):
                return found
            reply = service.get(following[0])

    return follow


def ids(features):
    return [feature["id"] for feature in features]


def test_every_view_is_a_collection_with_features_and_tiles(service, stores):
    listed = service.get("/collections").json()["collections"]
    assert [each["id"] for each in listed] == [view.name for view in stores.db.rows("schema.views")]
    for each in listed:
        for link in each["links"]:
            assert service.get(link["href"]).headers["content-type"] == link["type"], link
        searched = {"bbox": "-141,-51,0,-140,-50,1", "datetime": "2024-01-01/.."}
        assert service.get(f"/collections/{each['id']}/items", params=searched).json()["numberMatched"] == 0
        for zoom in (0, 16):
            assert service.get(f"/tiles/{each['id']}/{zoom}/0/0.mvt").is_success


def test_pages_hold_every_feature_once_in_the_order_of_ids(service, items, scatter, town, sql, lonlat, monkeypatch):
    monkeypatch.setattr(pages, "_FEWEST_PROBED", 10)
    scatter(150)
    sql("select setval('object_id_seq', nextval('object_id_seq') + 1000000)")
    scatter(150, lat=48.141)
    everything = town.layer("objects")
    town.move(everything.id[3], *lonlat(30, 30))
    town.reject(everything.id[4])
    expected = town.layer("objects")
    for limit in (13, 299, 10**9):
        assert ids(items(limit=limit)) == expected.id.tolist()
    monkeypatch.setattr(pages, "_FEWEST_PROBED", 300)
    for after in (0, int(expected.id[0])):
        first = service.get("/collections/objects/items", params={"region": town.name, "limit": 5, "after": after})
        assert first.json().get("numberMatched") == (None if after else 299)
    monkeypatch.setattr(pages, "_FEWEST_PROBED", 10)
    box = 11.565095, 48.139, 11.565805, 48.142
    assert ids(items(limit=17, bbox=",".join(map(str, box)))) == expected.cx[box[0] : box[2], :].id.tolist()


def test_filters(items, scatter, town, put_object):
    scatter(60)
    odd = put_object("pole", 5, 5, label=HOSTILE)
    assert len(items(**{"class": ["bench", "manhole"]})) == 40
    assert len(items(**{"class": "bench", "sightings": 0})) == 3
    assert ids(items(label=HOSTILE)) == [odd]
    assert len(items(datetime="2024-05-09T12:00:00Z/..")) == 12
    assert len(items(datetime="2024-05-10")) == 6
    assert len(items(datetime="../2024-05-01T13:59:00+02:00")) == 0
    assert len(items(bbox="11.565,48.14,11.565,48.14")) == 1
    assert len(items(bbox="11,48,400,12,49,600")) == 60
    assert len(items(bbox="170,48,11.565005,49")) == 1, "across the antimeridian"


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("colour=red", "colour"),
        ("offset=10", "next"),
        ("sightings=many", "many"),
        ("sightings=99999999999", "out of range"),
        ("label=%00", "NUL"),
        ("limit=0", "limit"),
        ("after=99999999999999999999", "after"),
        *((f"bbox={box}", "WEST") for box in ("", "1,2,3", "0,5,1,4", "nan,0,1,1", "1e308,0,1,1")),
        *((f"datetime={time}", "FROM/TO") for time in ("", "../..", "yesterday", "2024-02-01/2024-01-01")),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(service, query, named):
    reply = service.get(f"/collections/objects/items?{query}")
    assert reply.status_code == 400 and named in reply.json()["detail"]


def test_a_slow_search_is_stopped(service, monkeypatch, stores, sql):
    monkeypatch.setattr(collection, "TIMEOUT_S", 0.05)
    with stores.db.transaction():
        sql("lock table covered")
        assert "Narrow it" in service.get("/collections/coverage/items").json()["detail"]


def test_a_feature_is_what_an_export_holds(service, town, lamp, items, tmp_path):
    town.export("objects", tmp_path / "objects.geojson")
    (exported,) = json.loads((tmp_path / "objects.geojson").read_text())["features"]
    single = service.get(f"/collections/objects/items/{lamp}").json()
    assert {link["rel"] for link in single.pop("links")} == {"self", "collection"}
    assert single == exported
    assert [camera["properties"]["name"] for camera in items("cameras", name=LONG_ID)] == [LONG_ID]
    for missing in ("objects/items/0", "objects/items/one", f"objects/items/{2**63}", "object/items", "pg_authid"):
        assert service.get(f"/collections/{missing}").status_code == 404


def test_long_ids_stay_exact(service, town, scatter, items, sql):
    scatter(1)
    copy = "select id + %s, region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings from object"
    columns = "id, region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings"
    (first,) = ids(items())
    for key in (int(LONG_ID), pages.MAX_ID):
        sql(f"insert into object ({columns}) overriding system value {copy} where id = %s", [key - first, first])
    assert ids(items(limit=1)) == [first, LONG_ID, str(pages.MAX_ID)]
    assert service.get(f"/collections/objects/items/{LONG_ID}").json()["id"] == LONG_ID
    sql("delete from region where id = %s", [town._record.id])


@pytest.fixture
def gdal(service, monkeypatch):
    """Calls pyogrio on the service. GDAL holds the interpreter's lock while it waits, and the server is a thread."""
    monkeypatch.setenv("GDAL_HTTP_AUTH", "BEARER")
    monkeypatch.setenv("GDAL_HTTP_BEARER", service.headers["authorization"].split()[1])
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        yield lambda read, *layer, **options: apart.submit(
            read, f"OAPIF:{service.base_url}", *layer, **options
        ).result()


def test_gdal_reads_the_service(gdal, town, scatter):
    scatter(250)
    ours = f"region = '{town.name}'"
    assert {"objects", "cameras", "buildings"} <= set(gdal(pyogrio.list_layers)[:, 0])
    read = gdal(pyogrio.read_dataframe, "objects", where=ours, PAGE_SIZE="100")
    narrowed = {"where": f"{ours} and class = 'bench'", "bbox": (11.56, 48.140005, 11.57, 48.15)}
    part = gdal(pyogrio.read_dataframe, "objects", **narrowed)
    expected = town.layer("objects")
    assert read.id.tolist() == expected.id.tolist() and read.crs.equals("EPSG:4326", ignore_axis_order=True)
    assert read.geometry.geom_equals_exact(expected.geometry, 1e-9).all()
    assert (read.last_seen == expected.last_seen).all()
    assert len(part) == 50


def test_gdal_takes_no_type_from_the_first_features(gdal, town, stores, sql):
    (result,) = sql(
        "with tile as (insert into unit (region_id, stage, key) values (%s, 'instances', '8/0/0') returning id) "
        "insert into result (unit_id, digest, summary) select id, 0, '{}' from tile returning id",
        [town._record.id],
    ).fetchone()
    sql("update unit set published_id = %s where region_id = %s", [result, town._record.id])
    large = 2**42 + 1
    rows = [*((n, n) for n in range(1, 31)), (2**31, large), (2**31 + 1, int(LONG_ID))]
    for key, building in rows:
        sql(
            "insert into instance overriding system value values (%s, %s, %s, 'model', 1, st_pointz(11, 48, 5, 4326))",
            [10**6 + key, result, building],
        )
    read = gdal(pyogrio.read_dataframe, "instances", where=f"region = '{town.name}'", PAGE_SIZE="25")
    assert list(zip(read.id - 10**6, read.building_id, strict=True)) == rows
    town.remove()

    for each in collection.Collection.all(stores.db):
        described = gdal(pyogrio.read_info, each.name)
        types = dict(zip(described["fields"], described["ogr_types"], strict=True))
        assert len(types) == len(described["fields"]), "no property is there twice"
        for name, kind in each.scalars.items():
            assert types[name].removeprefix("OFT") == OGR_TYPES[kind], (each.name, name)


def test_owslib_reads_the_service(service, town, scatter):
    scatter(30)
    client = Features(str(service.base_url), headers={"Authorization": service.headers["authorization"]})
    assert "http://www.opengis.net/spec/ogcapi-features-1/1.0/conf/core" in client.conformance()["conformsTo"]
    assert "/collections/{collection}/items" in client.api()["paths"]
    assert "objects" in client.feature_collections()
    assert client.collection_queryables("objects")["properties"]["last_seen"]["format"] == "date-time"
    west, south, east, north = client.collection("objects")["extent"]["spatial"]["bbox"][0]
    page = client.collection_items("objects", bbox=[west, south, east, north], region=town.name, limit=20)
    assert (page["numberMatched"], page["numberReturned"]) == (30, 20)
    first = page["features"][0]
    assert client.collection_item("objects", first["id"])["properties"] == first["properties"]
