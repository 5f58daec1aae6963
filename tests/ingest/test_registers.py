"""Registers as spreadsheets and GIS programs save them."""

from datetime import datetime

import geopandas as gpd
import openpyxl
import pytest
import shapely

from urbanloc.errors import InputError

LAMPS = [
    ["Street lighting, May 2024"],
    [],
    ["ID", "Class", "Longitude", "Latitude", "Installed", "Height"],
    [17, "street_light", 11.575, 48.137, datetime(2019, 4, 3), "4,5"],
    ["018", "street_light", "11,5751", "48° 8' 13.2\" N", None, 6.25],
    ["Total", 2],
]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def entries(region):
    return region.layer("asset_matches").sort_values("id")


def test_a_workbook_is_read_like_a_csv(region, tmp_path):
    workbook(tmp_path / "lamps.xlsx", Lamps=LAMPS)
    (tmp_path / "~$lamps.xlsx").write_bytes(b"\x05admin")
    assert region.ingest_assets(tmp_path).complete
    found = entries(region)
    assert list(found.asset_id) == ["17", "018"]
    assert found.get_coordinates().to_numpy().ravel() == pytest.approx([11.575, 48.137, 11.5751, 48.137], abs=1e-8)
    assert list(found.attributes) == [{"installed": "2019-04-03", "height": "4,5"}, {"height": "6.25"}]


def test_one_of_several_sheets_is_chosen_by_layer(region, tmp_path):
    benches = [["class", "lon", "lat"], ["bench", 11.5, 48.1], ["bench", "soon", 48.1]]
    path = workbook(tmp_path / "a.xlsx", Lamps=LAMPS, Benches=benches)
    for layer in (None, "Trees"):
        with pytest.raises(InputError, match=r"Lamps, Benches\. Name one with --layer"):
            region.ingest_assets(path, layer=layer)
    (problem,) = region.ingest_assets(path, layer="Benches").problems
    assert "sheet Benches, row 3: lon is 'soon'" in problem
    assert list(entries(region)["class"]) == ["bench"]


def test_a_workbook_cut_short_is_named(region, tmp_path):
    path = workbook(tmp_path / "a.xlsx", Lamps=LAMPS)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"a\.xlsx is damaged"):
        region.ingest_assets(path)


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.csv"])
def test_each_point_of_a_feature_is_an_entry(region, tmp_path, name):
    pair = shapely.multipoints([(11.5, 48.1), (11.501, 48.1)])
    drawn = shapely.GeometryCollection([shapely.Point(11.502, 48.1), shapely.box(11.503, 48.1, 11.504, 48.101)])
    frame = gpd.GeoDataFrame({"id": ["pair", "drawn"]}, geometry=[pair, drawn], crs=4326)
    frame.to_csv(tmp_path / name, index=False) if name == "a.csv" else frame.to_file(tmp_path / name)
    region.ingest_assets(tmp_path / name, asset_class="street_light")
    assert list(entries(region).asset_id) == ["pair", "pair", "drawn"]
    assert list(entries(region).geometry.x) == pytest.approx([11.5, 11.501, 11.502], abs=1e-8)


@pytest.mark.parametrize(
    ("text", "encoding", "language"),
    [("Süd-1", "utf-8", 0), ("Łódź 東", "utf-8", 87), ("Süd-1", "cp1252", 0), ("Юг-1", "cp1251", 201)],
)
def test_a_shapefile_without_a_cpg(region, tmp_path, caplog, in_process, text, encoding, language):
    shapes = [shapely.box(11.5, 48.1, 11.5001, 48.1001)]
    gpd.GeoDataFrame({"id": [text]}, geometry=shapes, crs=4326).to_file(path := tmp_path / "a.shp", encoding=encoding)
    (tmp_path / "a.cpg").unlink()
    with (tmp_path / "a.dbf").open("r+b") as table:
        table.seek(29)
        table.write(bytes([language]))
    region.ingest_assets(path, asset_class="bench")
    region.ingest_buildings(path, default_height=5)
    assert (*entries(region).asset_id, *region.layer("buildings").uid) == (text, text)
    assert ("names no encoding" in caplog.text) == (encoding == "cp1252")
