import gzip
import zipfile

import geopandas as gpd
import numpy as np
import pytest
import shapely

from tests.ingest.mapillary.service import JUNE_2024_MS, LOGIN, WIDE_BBOX, encode
from urbanloc.errors import InputError
from urbanloc.ingest.mapillary import tiles
from urbanloc.vision.pairing import Assets, pair


def statuses(region):
    matches = region.layer("asset_matches")
    assert matches["id"].is_unique
    return dict(zip(matches.asset_id.fillna(matches["class"]), matches.status, strict=True))


def test_each_status(service, town, in_process, put_object, register, lonlat):
    for step in range(25):
        service.add(lat=lonlat(0, 4 * step)[1], **({"detections": []} if step > 8 else {}))
    town.ingest_mapillary(images=False)
    town.build()
    lamp, _ = put_object("street_light", 5, 20), put_object("bench", -5, 40)
    put_object("trash_can", 5, 55), put_object("manhole", 0, 30)
    town.ingest_assets(
        register(
            *[("here", "Street lamp", 5, 21), ("moved", "bench", -5, 46), ("mistaken", "bench", 5.5, 55)],
            *[("gone", "street_light", 5, 85), ("twin", "street_light", 5, 18.5), ("behind", "pole", 0, -8)],
            *[("aside", "street_light", 40, 50), ("unknown kind", "bollard", -5, 85)],
        )
    )
    assert statuses(town) == {
        "here": "matched",
        "moved": "displaced",
        "mistaken": "other_class",
        "manhole": "unregistered",
        "gone": "missing",
        "twin": "unverified",
        **dict.fromkeys(("behind", "aside", "unknown kind"), "not_looked_at"),
    }
    matches = town.layer("asset_matches").set_index("asset_id")
    assert (matches.object_id["here"], matches.distance_m["moved"]) == (lamp, pytest.approx(6))
    assert matches.last_seen["gone"].date().isoformat() == "2024-06-01"


def test_coverage_tells_the_day_of_the_last_look(service, town, in_process, lonlat):
    for step in range(30):
        day = {"captured_at": JUNE_2024_MS + 86_400_000 * 30, "sequence": "again"} if step >= 20 else {}
        service.add(lat=lonlat(0, 4 * (step % 20))[1], **day)
    town.ingest_mapillary(images=False)
    town.build()
    coverage = town.layer("coverage")
    assert coverage.is_valid.all()
    months = [
        coverage[coverage.contains(shapely.Point(lonlat(3, north)))].last_seen.dt.month for north in (30, 80, 150)
    ]
    assert [found.tolist() for found in months] == [[7], [6], []]


def test_pairing_is_best_as_a_whole_and_tells_signs_on_a_pole_apart():
    def things(*rows):
        return Assets(np.array([(x, 0.0) for x, _ in rows]), np.zeros(len(rows)), np.array([name for _, name in rows]))

    entries = things((0, "a"), (1.9, "a"), (50, "stop"), (50.1, "yield"))
    objects = things((1, "a"), (3.5, "a"), (50, "yield"), (50.1, "stop"))
    pairs = pair(entries, objects, np.full(4, 2.0), np.full(4, 10.0), np.zeros(4))
    assert pairs.found.tolist() == [0, 1, 3, 2] and set(pairs.status) == {"matched"}


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet", ".csv"])
def test_any_vector_file_in_any_crs(town, put_object, lonlat, tmp_path, suffix):
    lamp, path = put_object("street_light", 5, 20), tmp_path / f"register{suffix}"
    shapes = [shapely.Point(lonlat(5, 20.5)), shapely.Point(lonlat(5000, 0))]
    frame = gpd.GeoDataFrame({"Nr": [7, None], "Art": "Leuchte", "Baujahr": 1998}, geometry=shapes, crs=4326)
    frame = frame.to_crs(3035)
    options = {"id_column": "Nr", "class_column": "Art", "rename": {"leuchte": "street_light"}}
    if suffix == ".csv":
        path.write_text(
            f"Nr;Art;Baujahr;X;Y\n7;Leuchte;1998;{frame.geometry.x[0]};{frame.geometry.y[0]}".replace(".", ",")
        )
        options["crs"] = "EPSG:3035"
    else:
        (frame.to_parquet if suffix == ".parquet" else frame.to_file)(path)
    assert town.ingest_assets(path, **options).complete
    (row,) = town.layer("asset_matches").itertuples()
    assert (row.asset_id, row.object_id, row.label, row.attributes) == ("7", lamp, "Leuchte", {"baujahr": "1998"})
    assert row.distance_m == pytest.approx(0.5, abs=0.01)


def test_reading_again_follows_the_file_but_a_bad_line_loses_nothing(town, register):
    town.ingest_assets(register(("a", "bench", 0, 0), ("b", "bench", 9, 0), ("c", "bench", 20, 0)))
    first = town.layer("asset_matches")["id"][0]
    path = register(("a", "bench", 1, 0), ("b", "bench", 9, 0))
    assert +town.refresh().counts == {"updated": 1, "unchanged": 1, "removed": 1}
    assert town.layer("asset_matches")["id"][0] == first
    path.write_text(path.read_text().replace("b,bench,", "b,bench,east"))
    assert "line 3" in town.refresh().problems[0]
    assert set(statuses(town)) == {"a", "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,lon,lat\nbench,48.14,11.565", "order of its coordinates"),
        ("class,x,y\nbench,690000,5335000", "--crs"),
        ("what,lon,lat\nbench,11.565,48.14", "--class-column"),
        ("class,lon,lat\n", "no entries"),
    ],
)
def test_a_register_that_cannot_be_used_says_why(town, tmp_path, text, message):
    (tmp_path / "register.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        town.ingest_assets(tmp_path / "register.csv")
    assert not town.sources()


def test_map_features_survive_odd_tiles_and_report_a_block(service, new_region, lonlat):
    region, (_, _, odd, last) = new_region(bbox=WIDE_BBOX), tiles.covering(shapely.box(*WIDE_BBOX))
    values = {9007199254740993: "regulatory--stop--g1", 2: "warning--children--g1", 3: "object--traffic-cone"}
    service.features = [(*lonlat(0, 0), {"id": uid, "value": value}) for uid, value in values.items()]
    replies = {odd: (200, encode("traffic_sign", [{"geometry": shapely.box(0, 0, 4096, 4096)}]))}
    service.fault = lambda path, query: replies.get(path.partition("/2/")[2])
    assert region.ingest_assets(mapillary=True).complete
    assert set(statuses(region)) == {"9007199254740993", "2"}
    replies[last], service.features = LOGIN, []
    assert "incomplete" in region.refresh().problems[0]
    assert len(statuses(region)) == 2


def test_the_command(cli, town, put_object, register):
    put_object("bench", 0, 0)
    assert cli("ingest", "assets", town.name, register(("b", "Bank", 3, 0)), "--rename", "Bank=bench", "--within", 4)
    assert statuses(town) == {"b": "matched"}


def test_a_large_register_is_paired_as_a_small_one_is():
    places, same = np.column_stack([np.repeat(np.arange(2000) * 30.0, 2), np.tile([0, 1.9], 2000)]), np.zeros(4000)
    objects = Assets(places + np.array([0, 1.2]), same, same)
    pairs = pair(Assets(places, same, same), objects, same + 2, same + 10, same)
    assert (pairs.status == "matched").sum() == 4000 and (pairs.entry == pairs.found).all()


def test_a_packed_table_is_read(town, register, tmp_path):
    path = register(("a", "bench", 0, 0))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(path.read_bytes().replace(b"\na,", b"\nb,")))
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("c.csv", path.read_text().replace("\na,", "\nc,"))
    assert town.ingest_assets(tmp_path).complete
    assert set(statuses(town)) == {"a", "b", "c"}


def test_columns_that_differ_only_in_case_are_refused(town, lonlat, tmp_path):
    frame = gpd.GeoDataFrame({"class": "bench", "Class": "B"}, index=[0], geometry=[shapely.Point(lonlat(0, 0))])
    (tmp_path / "a.geojson").write_text(frame.to_json())
    with pytest.raises(InputError, match="more than one column for class"):
        town.ingest_assets(tmp_path / "a.geojson")


def test_a_feature_that_gdal_would_drop_is_named_and_stays(town, lonlat, tmp_path):
    shapes = [shapely.Point(lonlat(0, north)) for north in (0, 9)]
    text = gpd.GeoDataFrame({"ref": ["a", "b"], "class": "bench"}, geometry=shapes, crs=4326).to_json(drop_id=True)
    (path := tmp_path / "a.geojson").write_text(text)
    town.ingest_assets(path)
    path.write_text(text.replace('"Feature"', '"feature"', 1))
    assert "its feature 1 has the type 'feature'" in town.refresh().problems[0]
    assert set(statuses(town)) == {"a", "b"}


@pytest.mark.parametrize("wkt", ["CIRCULARSTRING(0 0,1 1,2 0)", "POINT(NaN 48)", "POINT EMPTY", "here"])
def test_a_geometry_that_gives_no_position_is_skipped(town, lonlat, tmp_path, wkt):
    (tmp_path / "a.csv").write_text(f"class;wkt\nbench;{shapely.Point(lonlat(0, 0))}\nbench;{wkt}\n")
    report = town.ingest_assets(tmp_path / "a.csv")
    assert report.counts["added"] == 1 and "line 3: its geometry is not" in report.problems[0]
