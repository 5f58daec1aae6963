"""`report`, of a street that two drives have mapped."""

import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import openpyxl
import shapely
from PIL import Image

from tests.jobs.refresh.street import SIGNS, lonlat
from urbanloc.errors import ModelError
from urbanloc.jobs.export import photos

HOSTILE = '=<script>"Süd" & Co</script>'


def test_it_holds_the_whole_inventory_and_replaces_only_itself(workspace, town, street, tmp_path, monkeypatch):
    searches = []
    monkeypatch.setattr(photos, "find_private_areas", lambda rgb: searches.append(rgb) or np.empty((0, 5)))
    line = shapely.LineString([lonlat(0, 0), lonlat(100, 0)])
    gpd.GeoDataFrame({"name": [HOSTILE]}, geometry=[line], crs=4326).to_file(tmp_path / "streets.geojson")
    town.ingest_streets(tmp_path / "streets.geojson")
    street.drive(2, start=20, signs=range(12))
    workspace.refresh(town.name)
    folder, ids = tmp_path / "hand over", sorted(town.layer("objects").id)
    report = town.report(folder, crs="EPSG:25833")
    assert (report.rows["objects"], report.photos, report.problems) == (12, 12, []) and searches

    objects = gpd.read_file(folder / "inventory.gpkg", layer="objects")
    assert objects.crs.to_epsg() == 25833 and objects.id.tolist() == ids and {*objects.street} == {HOSTILE}
    assert all(Image.open(folder / name).size == (480, 360) for name in objects.photo)
    with closing(sqlite3.connect(folder / "inventory.gpkg")) as database:
        styles = dict(database.execute("select f_table_name, styleQML from layer_styles where useAsDefault"))
    assert styles.keys() == report.rows.keys() and all(len(ElementTree.fromstring(qml)) for qml in styles.values())
    assert ElementTree.fromstring(styles["objects"]).find(".//category").get("value") == "traffic_sign"

    book = openpyxl.load_workbook(folder / "inventory.xlsx", data_only=True)
    first = dict(zip(*list(book["objects"].values)[:2], strict=True))
    assert list(book["summary"].values)[1][:2] == ("traffic_sign", 12)
    assert (first["street"], first["photo"]) == (HOSTILE, f"photos/{ids[0]}.jpg")
    assert abs(first["x"] - objects.geometry[0].x) < 0.001
    page = (folder / "report.html").read_text()
    assert "has 12 objects" in page and f"{12 - SIGNS} found" in page and "&lt;script&gt;" in page
    assert "<script" not in page and "http" not in page.replace("http-equiv", "")

    Image.new("RGB", (8, 8)).save(own := folder / "photos/999999999.jpg")
    town.reject(ids[0])
    assert town.report(folder, since="2999").rows["object_changes"] == 0
    assert own.exists() and not (folder / f"photos/{ids[0]}.jpg").exists()
    assert {path.name for path in folder.iterdir()} == {"inventory.gpkg", "inventory.xlsx", "photos", "report.html"}


def test_photos_that_cannot_be_blurred_are_withheld(town, tmp_path, monkeypatch):
    def fail(_):
        raise ModelError("Cannot load the model.")

    monkeypatch.setattr(photos, "find_private_areas", fail)
    report = town.report(tmp_path / "report")
    assert report.rows["objects"] == SIGNS and not list((tmp_path / "report/photos").iterdir())
    assert report.problems == [f"{SIGNS} objects have no photo. {photos.WITHHELD} Cannot load the model."]
