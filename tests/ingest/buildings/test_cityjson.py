import json

import numpy as np
import pyproj
import pytest

from tests.ingest.buildings.make import MUNICH, cityjson, cube, moved, solid_json, with_courtyard
from urbanloc.errors import InputError


def in_degrees(ring):
    return np.column_stack(pyproj.Transformer.from_crs(25832, 4326, always_xy=True).transform(*ring.T))


def assert_is_the_courtyard(region):
    (building,) = region.layer("buildings").itertuples()
    assert building.area_m2 == pytest.approx(300, abs=0.05)
    assert [len(part.interiors) for part in building.geom.geoms] == [1]
    assert building.geom.centroid.coords[0] == pytest.approx((11.575, 48.137), abs=1e-3)
    assert (building.base_alt, building.roof_alt) == (520, 532)


@pytest.mark.parametrize(
    ("move", "epsg"), [(np.array, 25832), (in_degrees, 4326), (lambda ring: in_degrees(ring)[:, [1, 0, 2]], 4326)]
)
def test_a_courtyard_in_metres_and_in_degrees(region, save, move, epsg):
    region.ingest_buildings(save(cityjson({"a": moved(with_courtyard(), move)}, epsg), "model.json"))
    assert_is_the_courtyard(region)


def test_without_metadata_it_asks_for_a_crs(region, cli, save):
    path = save(cityjson({"a": with_courtyard()}, None), "model.json")
    assert "model.json: it has no CRS" in cli("ingest", "buildings", region.name, path, code=1).stderr
    assert cli("ingest", "buildings", region.name, path, "--crs", "EPSG:25832+7837").stdout == "1 added\n"
    assert_is_the_courtyard(region)


def test_only_the_best_detail_of_a_part_is_kept_and_a_tree_is_counted(region, save, surface_m2):
    model = cityjson({}, 25832)
    levels = [solid_json(cube(size=(10, 10, top)), model["vertices"], lod) for top, lod in ((8, "2.2"), (10, "1.2"))]
    instance = {"type": "GeometryInstance", "template": 0, "boundaries": [0], "transformationMatrix": [0] * 16}
    model["CityObjects"] = {
        "part": {"type": "BuildingPart", "parents": ["house"], "geometry": levels},
        "tree": {"type": "SolitaryVegetationObject", "geometry": [instance]},
        "house": {"type": "Building", "children": ["part"], "attributes": {"name": "a\0b"}},
    }
    report = region.ingest_buildings(save(model, "model.json"))
    assert (report.counts, report.complete) == ({"added": 1, "not buildings": 1}, True)
    assert region.layer("buildings")[["uid", "lod", "attributes"]].values.tolist() == [["house", 2.2, {"name": "ab"}]]
    assert surface_m2(region) == pytest.approx(200 + 4 * 80)


def test_a_building_from_a_template(region, save):
    corners, matrix = [], np.diag([2.0, 1, 3, 1]).ravel().tolist()
    model = cityjson({}, 25832) | {"vertices": [MUNICH]}
    model["geometry-templates"] = {"templates": [solid_json(cube((0, 0, 0)), corners)], "vertices-templates": corners}
    instance = {"type": "GeometryInstance", "template": 0, "boundaries": [0], "transformationMatrix": matrix}
    model["CityObjects"] = {"a": {"type": "Building", "geometry": [instance]}}
    region.ingest_buildings(save(model, "model.json"))
    assert region.layer("buildings")[["area_m2", "base_alt", "height_m"]].values.tolist() == [[200, 520, 30]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_integer_vertices_in_any_order_of_members(region, save, encoding):
    model = cityjson({"a": with_courtyard()}, 25832)
    model["vertices"] = np.rint((np.array(model["vertices"]) - MUNICH) / 0.001).astype(int).tolist()
    model["transform"] = {"scale": [0.001] * 3, "translate": MUNICH}
    region.ingest_buildings(save(json.dumps(model, sort_keys=True, indent=1), "model.city.json", encoding))
    assert_is_the_courtyard(region)


def test_each_feature_of_a_sequence_has_its_own_vertices(region, save):
    header = cityjson({}, 25832) | {"transform": {"scale": [1, 1, 1], "translate": MUNICH}}
    features = [cityjson({f"b{i}": cube((20 * i, 0, 0), (10, 10, 5 + i))}, None) for i in range(3)]
    lines = [json.dumps(header), *(json.dumps(feature | {"type": "CityJSONFeature"}) for feature in features)]
    lines[2] = lines[2][:100]
    report = region.ingest_buildings(save("\r\n".join([*lines, "", ""]), "model.city.jsonl"))
    assert region.layer("buildings").roof_alt.tolist() == [525, 527]
    assert "on line 3" in report.problems[0]
    with pytest.raises(InputError, match="first line is not a CityJSONSeq header"):
        region.ingest_buildings(save(lines[1], "headless.jsonl"))


@pytest.mark.parametrize(
    "boundaries", [[[[[0, 1, 999]]]], [[[[0, 1, -1]]]], [[0, 1, 2]], [[[[0, 1, "2"]]]], None, [[[]]]]
)
def test_a_malformed_building_is_skipped(region, save, boundaries):
    model = cityjson({"good": cube(), "bad": cube()}, 25832)
    model["CityObjects"]["bad"]["geometry"][0]["boundaries"] = boundaries
    report = region.ingest_buildings(save(model, "model.json"))
    assert report.counts == {"added": 1, "skipped": 1}
    assert "building bad" in report.problems[0]


def test_walls_alone_still_have_a_footprint(region, save):
    region.ingest_buildings(save(cityjson({"ruin": cube()[2:]}, 25832), "model.json"))
    assert region.layer("buildings").area_m2.item() == pytest.approx(100, abs=1)


def test_a_file_cut_short_is_refused(region, save):
    with pytest.raises(InputError, match="not valid JSON"):
        region.ingest_buildings(save(json.dumps(cityjson({"a": cube()}, 25832))[:-150], "model.json"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_model_that_is_not_in_utf_8_is_refused_also_in_a_folder(region, save, encoding):
    path = save(json.dumps(cityjson({"Häuschen": cube()}, 25832), ensure_ascii=False), "model.json", encoding)
    with pytest.raises(InputError, match="not valid JSON in UTF-8"):
        region.ingest_buildings(path.parent)


@pytest.mark.parametrize("kind", ["building", "BUILDING", "Building ", None])
def test_a_misspelt_type_is_named(region, save, kind):
    model = cityjson({"good": cube(), "bad": cube()}, 25832)
    model["CityObjects"]["bad"]["type"] = kind
    assert f"its type, {kind!r}" in region.ingest_buildings(save(model, "model.json")).problems[0]
