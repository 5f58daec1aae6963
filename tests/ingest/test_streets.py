"""`ingest streets`, and each object's street, side and chainage."""

import json

import geopandas as gpd
import pytest
import shapely

from tests.jobs.inventory.conftest import lonlat, put_object, town  # noqa: F401
from urbanloc.errors import InputError


@pytest.fixture
def write(tmp_path, lonlat):  # noqa: F811
    def write_streets(*streets, name="streets.gpkg", column="NAME"):
        lines = [shapely.LineString([lonlat(*point) for point in points]) for _, *points in streets]
        frame = gpd.GeoDataFrame({column: [street[0] for street in streets]}, geometry=lines, crs=4326)
        frame.to_crs(25832).to_file(tmp_path / name)
        return tmp_path / name

    return write_streets


def positions(region):
    objects = region.layer("objects").sort_values("id").fillna({"street": "", "side": "", "chainage_m": -1})
    return [(row.street, row.side, round(row.chainage_m)) for row in objects.itertuples()]


def test_objects_follow_their_streets_through_builds_reviews_refreshes_and_removal(town, put_object, write, lonlat):  # noqa: F811
    main = [("Süd =1", (0, 0), (100, 0)), ("Süd =1", (130, 0), (100, 0)), ("Süd =1", (130, 0), (200, 0))]
    sign = put_object("traffic_sign", 110, 4)
    path = write(*main, (None, (110, 3), (110, 40)), ("Cross", (150, -100), (150, 100)))
    assert town.ingest_streets(path).counts["added"] == 3
    put_object("pole", 20, -5), put_object("bench", 153, 30), put_object("bench", 20, 70)
    expected = [("Süd =1", "left", 110), ("Süd =1", "right", 20), ("Cross", "right", 130), ("", "", -1)]
    assert positions(town) == expected
    town.move(sign, *lonlat(146, -20))
    assert positions(town) == (expected := [("Cross", "left", 80), *expected[1:]])

    write(*main, ("Renamed", (150, -100), (150, 100)), (None, (110, 3), (110, 40)))
    assert town.refresh().complete and positions(town)[0] == ("Renamed", "left", 80)
    town.rollback()
    assert positions(town) == expected
    write((*main[0][:2], (10, 0)))
    assert "streets" in town.refresh().held[0] and positions(town) == expected
    town.remove_source(town.sources()[0]["id"])
    assert positions(town) == [("", "", -1)] * 4


def test_openstreetmap_gives_its_highways_and_a_road_wins_over_a_path(town, put_object, lonlat, tmp_path):  # noqa: F811
    ways = [("residential", "High &amp; Low", 0), ("cycleway", "Route 5", 5), (None, "Brook", 7)]
    nodes, members = [], []
    for number, (kind, name, north) in enumerate(ways, 1):
        for end, east in enumerate((0, 100)):
            nodes.append('<node id="{}" lon="{}" lat="{}"/>'.format(2 * number + end, *lonlat(east, north)))
        tag = f'<tag k="highway" v="{kind}"/>' if kind else '<tag k="waterway" v="stream"/>'
        ends = f'<nd ref="{2 * number}"/><nd ref="{2 * number + 1}"/>'
        members.append(f'<way id="{number}">{ends}{tag}<tag k="name" v="{name}"/></way>')
    (tmp_path / "town.osm").write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(nodes + members)}</osm>')
    put_object("pole", 40, 6)
    town.ingest_streets(tmp_path / "town.osm")
    assert town.layer("streets").set_index("name").is_path.to_dict() == {"High & Low": False, "Route 5": True}
    assert positions(town) == [("High & Low", "left", 40)]


def test_a_file_without_names_or_lines_is_refused_with_its_cause(town, write, tmp_path):  # noqa: F811
    path = write(("Allee", (0, 0), (50, 0)), name="a.shp", column="STR_BEZ")
    with pytest.raises(InputError, match=r"\(str_bez\) as --name-column"):
        town.ingest_streets(path)
    assert town.ingest_streets(path, name_column="STR_BEZ").counts["added"] == 1
    points = gpd.read_file(path).rename(columns={"STR_BEZ": "name"})
    points.set_geometry(points.centroid).to_file(tmp_path / "points.gpkg")
    with pytest.raises(InputError, match="no lines"):
        town.ingest_streets(tmp_path / "points.gpkg")


def test_a_real_extract_is_read(region, data):
    folder = data / "street/kitti-00"
    assert region.ingest_streets(folder / "streets.osm").complete
    assert region.layer("streets")["name"].nunique() > 20


def test_a_line_with_a_damaged_point_is_counted_and_left_out(town, tmp_path, lonlat):  # noqa: F811
    lines = ([lonlat(0, 0), middle, lonlat(9, 9)] for middle in (lonlat(5, 0), (float("nan"), 48.1), (None, 48.1)))
    features = [
        {"type": "Feature", "properties": {"name": "A"}, "geometry": {"type": "LineString", "coordinates": line}}
        for line in lines
    ]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    report = town.ingest_streets(tmp_path / "a.geojson")
    assert report.counts["added"] == 1 and "2 features are not lines, or are damaged" in report.warnings[0]
