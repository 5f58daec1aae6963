import gzip
import re
import zipfile

import numpy as np
import pyproj
import pytest

from tests.ingest.buildings.make import (
    MUNICH,
    citygml,
    cube,
    moved,
    polygon_gml,
    solid_gml,
    surface_gml,
    with_courtyard,
)
from urbanloc.errors import InputError
from urbanloc.ingest.buildings import source

ONE_CUBE = {"a": solid_gml(cube())}


def beside(metres, size=(10, 10, 10)):
    return cube((MUNICH[0] + metres, *MUNICH[1:]), size)


def place(region):
    centroid = region.layer("buildings").union_all().centroid
    return centroid.x, centroid.y


@pytest.mark.parametrize(
    ("srs", "heights"),
    [
        ("urn:adv:crs:ETRS89_UTM32*DE_DHHN2016_NH", "EPSG:7837"),
        ("urn:adv:crs:ETRS89_UTM32*DE_DHHN2016_NH*GCG2016", "EPSG:7837"),
        ("urn:adv:crs:ETRS89_UTM32*DE_DHN92_NH", "EPSG:5783"),
        ("urn:ogc:def:crs,crs:EPSG:6.12:25832,crs:EPSG:6.12:5783", "EPSG:5783"),
        ("http://www.opengis.net/gml/srs/epsg.xml#25832", None),
    ],
)
def test_crs_names(region, save, srs, heights):
    region.ingest_buildings(save(citygml(ONE_CUBE, srs)))
    assert (region.describe()["crs"], region.describe()["height_reference"]) == ("EPSG:25832", heights)
    assert place(region) == pytest.approx((11.575, 48.137), abs=1e-3)
    assert region.layer("buildings")[["base_alt", "height_m", "area_m2"]].values.tolist() == [[520, 10, 100]]


def test_an_unknown_crs_name_asks_for_one(region, save):
    path = save(citygml(ONE_CUBE, "urn:adv:crs:DE_NEW_GRID*DE_DHHN2016_NH"))
    with pytest.raises(InputError, match=r"model\.gml: its CRS .*DE_NEW_GRID.* --crs"):
        region.ingest_buildings(path)
    assert region.ingest_buildings(path, crs="EPSG:25832").counts["added"] == 1


def test_degrees_with_latitude_first_keep_their_shape(region, save, triangles):
    to_degrees = pyproj.Transformer.from_crs("+proj=aeqd +lat_0=35.681 +lon_0=139.767 +ellps=GRS80", 6668)
    solid = moved(cube((0, 0, 3)), lambda ring: np.column_stack(to_degrees.transform(*ring.T)))
    no_area = [solid[0][0][[0, 1, 0]]]
    text = citygml({"a": solid_gml([*solid, no_area])}, "http://www.opengis.net/def/crs/EPSG/0/6697")
    report = region.ingest_buildings(save(text))
    assert (report.complete, report.counts["bad faces dropped"], report.warnings) == (True, 1, [])
    assert place(region) == pytest.approx((139.767, 35.681), abs=1e-4)
    edges = np.sort(np.linalg.norm(triangles(region) - np.roll(triangles(region), 1, axis=1), axis=2))
    assert edges[:, :2] == pytest.approx(np.full((12, 2), 10), abs=0.01)


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
@pytest.mark.parametrize(
    ("epsg", "lonlat", "is_ambiguous"), [(31468, (11.575, 48.137), False), (2180, (21.01, 52.23), True)]
)
def test_either_order_of_axes_lands_in_the_same_place(region, save, epsg, lonlat, is_ambiguous, order):
    corner = pyproj.Transformer.from_crs(4326, epsg, always_xy=True).transform(*lonlat)
    solid = moved(cube((*corner, 100)), lambda ring: ring[:, order])
    report = region.ingest_buildings(save(citygml({"a": solid_gml(solid)}, f"EPSG:{epsg}")))
    assert place(region) == pytest.approx(lonlat, abs=2e-4)
    assert any("--axes" in warning for warning in report.warnings) == is_ambiguous


def test_an_easting_with_its_zone_in_front(region, save):
    region.ingest_buildings(save(citygml({"a": solid_gml(beside(32e6))})))
    assert place(region) == pytest.approx((11.575, 48.137), abs=1e-3)


@pytest.mark.parametrize(("version", "boundary"), [("1.0", "boundedBy"), ("3.0", "boundary")])
def test_linked_polygons_count_once_and_the_footprint_is_the_ground(region, save, surface_m2, version, boundary):
    floor, _, *walls = with_courtyard()
    eaves = cube((MUNICH[0] - 1, MUNICH[1] - 1, 520), (22, 22, 12))[1]
    faces = [("GroundSurface", floor), ("RoofSurface", eaves), *(("WallSurface", wall) for wall in walls)]
    content = solid_gml(cube(), 1) + solid_gml([], 2, [f"p{number}" for number in range(len(faces))])
    content += "".join(surface_gml(*face, f"p{number}", boundary) for number, face in enumerate(faces))
    region.ingest_buildings(save(citygml({"a": content}, version=version)))
    assert region.layer("buildings")[["lod", "area_m2"]].values.tolist() == [[2, 300]]
    assert surface_m2(region) == pytest.approx(300 + 22 * 22 + 12 * (80 + 40))


def test_parts_and_fittings_join_their_building(region, save, surface_m2):
    part = "<bldg:consistsOfBuildingPart><bldg:BuildingPart>{}</bldg:BuildingPart></bldg:consistsOfBuildingPart>"
    balcony = f"""<bldg:outerBuildingInstallation><bldg:BuildingInstallation>
        <bldg:lod2Geometry>
        <gml:MultiSurface>{polygon_gml(beside(-2, (2, 3, 5))[1])}</gml:MultiSurface></bldg:lod2Geometry>
        </bldg:BuildingInstallation></bldg:outerBuildingInstallation>"""
    attributes = """<bldg:measuredHeight uom="m">20</bldg:measuredHeight><!-- a comment -->
        <gen:stringAttribute name="Straße"><gen:value>O'Hara; --</gen:value></gen:stringAttribute>"""
    parts = part.format(solid_gml(cube(), 2)) + part.format(solid_gml(beside(10, (10, 10, 20)), 2))
    region.ingest_buildings(save(citygml({"a": attributes + solid_gml(beside(0, (20, 10, 20))) + balcony + parts})))
    (building,) = region.layer("buildings").itertuples()
    assert (building.uid, building.area_m2, building.height_m, len(building.geom.geoms)) == ("a", 200, 20, 1)
    assert building.attributes == {"measuredHeight": 20, "Straße": "O'Hara; --"}
    assert surface_m2(region) == pytest.approx(600 + 1000 + 6)


def test_a_wall_may_belong_to_a_later_building(region, save, surface_m2):
    buildings = {
        "a": solid_gml(cube()[:-1], 2, ["shared", "nowhere"]),
        "b": solid_gml(beside(-10)[:3] + beside(-10)[4:], 2) + surface_gml("WallSurface", cube()[-1], "shared"),
    }
    assert region.ingest_buildings(save(citygml(buildings))).counts == {"added": 2, "bad faces dropped": 1}
    assert surface_m2(region) == pytest.approx(1200)


def test_other_ways_to_write_corners(region, save, surface_m2):
    def one_by_one(match):
        return "".join(f"<gml:pos>{' '.join(corner)}</gml:pos>" for corner in np.reshape(match[1].split(), (-1, 3)))

    flat = polygon_gml([beside(30)[1][0][:, :2]])
    buildings = {
        "pos": re.sub("<gml:posList>(.*?)</gml:posList>", one_by_one, solid_gml(cube())),
        "flat": f"<bldg:measuredHeight>10</bldg:measuredHeight><bldg:lod0FootPrint>{flat}</bldg:lod0FootPrint>",
    }
    region.ingest_buildings(save(citygml(buildings)))
    assert region.layer("buildings").height_source.tolist() == ["model", "attribute"]
    assert surface_m2(region) == pytest.approx(1200)


def test_a_footprint_of_a_model_stands_at_its_own_height(region, save):
    content = "<bldg:measuredHeight>7</bldg:measuredHeight><bldg:lod0FootPrint>{}</bldg:lod0FootPrint>"
    report = region.ingest_buildings(save(citygml({"a": content.format(polygon_gml(cube()[0]))})))
    assert region.layer("buildings")[["base_alt", "roof_alt"]].values.tolist() == [[520, 527]]
    assert not report.warnings


def test_broken_buildings_are_named_and_the_rest_go_in(region, save):
    astray = beside(40)
    astray[2][0][1] = 0
    broken = {"empty": "", "words": solid_gml(beside(20)).replace("530.0", "high"), "astray": solid_gml(astray)}
    broken["nan"] = solid_gml(beside(60)).replace("530.0", "NaN")
    report = region.ingest_buildings(save(citygml(broken | ONE_CUBE)))
    assert report.counts == {"added": 1, "skipped": 4}
    assert sorted(re.search(r"model\.gml, building (\w+):", problem)[1] for problem in report.problems) == sorted(
        broken
    )


def test_reading_again_keeps_ids_and_a_cut_file_loses_nothing(region, save):
    first = {"same": solid_gml(cube()), "grows": solid_gml(beside(20)), "goes": solid_gml(beside(40))}
    region.ingest_buildings(save(citygml(first | {"breaks": solid_gml(beside(60))})))
    before = region.layer("buildings").set_index("uid").id
    assert region.refresh().counts == {"unchanged": 4}
    text = citygml(
        {"new": solid_gml(beside(80)), "grows": solid_gml(beside(20, (10, 10, 15))), "breaks": ""}
        | {"same": first["same"]}
    )
    with pytest.raises(InputError, match="not well-formed"):
        region.ingest_buildings(save(text[:-200]))
    assert len(region.layer("buildings")) == 4
    save(text)
    assert region.refresh().counts == {"added": 1, "updated": 1, "unchanged": 1, "removed": 1, "skipped": 1}
    after = region.layer("buildings").set_index("uid")
    assert after.id.drop("new").to_dict() == before.drop("goes").to_dict()
    assert after.height_m["grows"] == 15


def test_a_building_in_two_files_is_one_row_in_its_best_detail(region, save):
    detailed = save(citygml({"a": solid_gml(cube(size=(10, 10, 13)), 2)}), "lod2.gml")
    region.ingest_buildings(detailed, save(citygml(ONE_CUBE)), save(citygml({"a": solid_gml(beside(50))}), "other.gml"))
    assert region.layer("buildings").height_m.tolist() == [13, 10]
    region.remove_source(region.sources()[0]["id"])
    assert region.layer("buildings").height_m.tolist() == [10, 10]


def test_a_download_as_it_comes(region, save, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiles.zip", "w") as archive:
        archive.writestr("udx/a.xml", citygml(ONE_CUBE))
        archive.writestr("codelists/usage.xml", '<gml:Dictionary xmlns:gml="http://www.opengis.net/gml"/>')
    (tmp_path / "b.gml.gz").write_bytes(gzip.compress(citygml({"b": solid_gml(beside(20))}).encode()))
    save(citygml({"c": solid_gml(beside(40))}).replace("UTF-8", "UTF-16"), "c.GML", "utf-16")
    save(citygml({}), "empty.gml")
    save({"licence": "open"}, "metadata.json")
    report = region.ingest_buildings(tmp_path)
    empty, metadata, code_list = report.warnings
    assert (report.counts, empty) == ({"added": 3}, f"{tmp_path / 'empty.gml'} holds no buildings.")
    assert metadata.endswith("metadata.json") and code_list.endswith("tiles.zip/codelists/usage.xml")


def test_entities_are_not_expanded(region, save):
    secret = save("secret", "secret.txt")
    text = citygml({"a": "<gml:name>&leak;</gml:name>" + ONE_CUBE["a"]})
    region.ingest_buildings(
        save(text.replace("<CityModel", f'<!DOCTYPE x [<!ENTITY leak SYSTEM "{secret}">]><CityModel'))
    )
    assert region.layer("buildings").attributes.tolist() == [{}]


def test_heights_of_another_reference_are_not_mixed_in(new_region, save):
    region, path = new_region(crs="EPSG:25832+5773"), save(citygml(ONE_CUBE))
    with pytest.raises(InputError, match="--height-offset"):
        region.ingest_buildings(path)
    region.ingest_buildings(path, height_offset=0.5)
    assert region.layer("buildings").base_alt.tolist() == [520.5]


def test_only_what_touches_the_regions_area_is_kept(new_region, save):
    region = new_region(bbox=(11.57, 48.13, 11.58, 48.14))
    report = region.ingest_buildings(save(citygml(ONE_CUBE | {"far": solid_gml(beside(2000))})))
    assert report.counts == {"added": 1, "outside": 1}


def test_batches_make_the_same_rows(new_region, save, monkeypatch):
    path, whole, split = (
        save(citygml({f"b{i}": solid_gml(beside(20 * i)) for i in range(9)})),
        new_region(),
        new_region(),
    )
    whole.ingest_buildings(path)
    monkeypatch.setattr(source, "BATCH", 2)
    split.ingest_buildings(path)
    first, second = (region.layer("buildings").drop(columns=["id", "region", "source_id"]) for region in (whole, split))
    assert len(first) == 9
    assert first.equals(second)
