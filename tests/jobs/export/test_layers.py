import csv
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import geopandas as gpd
import numpy as np
import openpyxl
import pyogrio
import pytest
import rasterio
import shapely

from tests.ingest.rasters.samples import NORTH, UTM, WEST, level, texture, write_raster
from urbanloc import Workspace
from urbanloc.errors import InputError, NotFoundError, QueryError, SetupError
from urbanloc.jobs.export.views import View

LONG_ID = 2**53 + 1
ADD_OBJECTS = """
insert into object (id, region_id, status, class, label, x, y, geom, sigma_m, confidence, width_m, sightings, last_seen)
overriding system value
select %(first)s + n, %(region)s, 'present', 'bench', '=Bänk "' || n || '"', 0, 0,
    st_setsrid(st_makepoint(11.5 + n * 1e-7, 48.1, 520.25), 4326), 0.1, 'NaN', nullif(n, 0), 3, '2024-05-01 12:00Z'
from generate_series(0, 24) n
"""


@pytest.fixture
def benches(new_region, stores, monkeypatch):
    """A region with 25 objects, in three parts, whose ids no float can hold."""
    monkeypatch.setattr("urbanloc.jobs.export.views.PART_ROWS", 10)
    region = new_region(crs=f"{UTM}+7837")
    first = LONG_ID + 1000 * region._record.id
    stores.db.connection.execute(ADD_OBJECTS, {"first": first, "region": region._record.id})
    return region, list(range(first, first + 25))


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet"])
def test_ids_text_and_positions_come_back_exactly(benches, tmp_path, suffix):
    (region, ids), path = benches, tmp_path / f"objects{suffix}"
    assert region.export("objects", path, crs=UTM) == 25
    frame = gpd.read_parquet(path) if suffix == ".parquet" else gpd.read_file(path)
    assert frame.id.tolist() == ids and frame.label[1] == '=Bänk "1"' and frame.width_m.isna().sum() == 1
    assert frame.crs == UTM and frame.last_seen[0].isoformat() == "2024-05-01T12:00:00+00:00"
    assert frame.geometry.to_crs(4326).x.to_numpy() == pytest.approx(11.5 + np.arange(25) * 1e-7, abs=1e-10)
    assert (frame.geometry.z == 520.25).all()
    assert suffix == ".parquet" or pyogrio.read_info(path)["geometry_type"] == "Point Z"


def test_csv_has_coordinates_and_no_formulas(benches, tmp_path):
    region, ids = benches
    region.export("objects", tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [int(row["id"]) for row in rows] == ids
    assert [rows[1][name] for name in ("lon", "lat", "alt", "label")] == ["11.5000001", "48.1", "520.25", '\'=Bänk "1"']


def test_geojson_keeps_to_the_standard(benches, tmp_path):
    (region, ids), path = benches, tmp_path / "a.geojson"
    region.export("objects", path)
    collection = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert collection.keys() == {"type", "features"}
    assert [feature["id"] for feature in collection["features"]] == list(map(str, ids))
    feature = collection["features"][1]
    assert feature["geometry"] == {"type": "Point", "coordinates": [11.5000001, 48.1]}
    assert [feature["properties"][name] for name in ("id", "alt", "confidence")] == [str(ids[1]), 520.25, None]
    with pytest.raises(InputError, match="always in WGS 84"):
        region.export("objects", path, crs=UTM)
    assert json.loads(path.read_text()) == collection and list(tmp_path.iterdir()) == [path]


def test_every_view_exports_in_every_format(region, stores, tmp_path):
    region.ingest_dsm(write_raster(tmp_path / "a.tif", level(5)))
    for view in stores.db.rows("schema.views"):
        for suffix in (".csv", ".geojson", ".gpkg", ".parquet"):
            assert region.export(
                view.name, tmp_path / f"{view.name}{suffix}", crs=None if suffix == ".geojson" else UTM
            ) == len(region.layer(view.name))
    outline = json.loads((tmp_path / "raster_tiles.geojson").read_text())["features"][0]["geometry"]
    assert shapely.geometry.shape(outline).exterior.is_ccw
    assert len(gpd.read_parquet(tmp_path / "objects.parquet")) == len(gpd.read_file(tmp_path / "objects.gpkg")) == 0


def test_a_crs_that_promises_other_heights_is_refused(benches, tmp_path):
    region, _ = benches
    assert region.export("objects", tmp_path / "a.csv", crs=f"{UTM}+7837") == 25
    with pytest.raises(InputError, match="DHHN2016"):
        region.export("objects", tmp_path / "a.csv", crs="EPSG:4979")


def test_an_export_sees_one_version_of_the_map(benches, stores):
    region, _ = benches
    with View.open(stores.db, region._record, "objects").frozen() as view:
        stores.db.connection.execute("delete from object where region_id = %s", [region._record.id])
        assert sum(len(view.part(ids)) for ids in view.ranges()) == 25


def test_a_lazy_layer_sees_one_version_of_the_map_for_as_long_as_it_is_kept(benches, stores):
    region, ids = benches
    with Workspace() as opened:
        lazy = opened.region(region.name).lazy_layer("objects")
        first = lazy.partitions[0].compute(scheduler="sync")
        stores.db.connection.execute("delete from object where region_id = %s", [region._record.id])
        assert [*first.id, *lazy.partitions[1:].compute(scheduler="sync").id] == ids
        assert opened.region(region.name).lazy_layer("objects").compute(scheduler="sync").empty
    with pytest.raises(SetupError, match="Begin the read again"):
        for _ in range(100):  # The server ends the closed session a moment later.
            lazy.compute(scheduler="sync")


def test_a_lazy_raster_keeps_its_pixels_when_their_source_is_removed(region, tmp_path, in_process):
    region.ingest_dsm(write_raster(tmp_path / "a.tif", level(5)))
    mosaic = region.raster("dsm")
    region.remove_source(region.sources()[0]["id"])
    assert (mosaic.array.compute(scheduler="sync") == 5).all()


def test_layers_that_are_exported_to_one_geopackage_are_all_kept(benches, tmp_path):
    (region, ids), path = benches, tmp_path / "map.gpkg"
    gpd.GeoDataFrame({"name": ["mine"]}, geometry=[shapely.Point(1, 2)], crs=4326).to_file(path, layer="notes")
    commands = ([sys.executable, "-m", "urbanloc", "export", region.name, name, path] for name in ("tiles", "cameras"))
    others = [subprocess.Popen(command) for command in commands]
    region.export("objects", path)
    assert [other.wait() for other in others] == [0, 0]
    assert region.export("objects", path, where=f"id = {ids[0]}") == 1
    counts = {name: len(gpd.read_file(path, layer=name)) for name, _ in pyogrio.list_layers(path)}
    assert counts == {"notes": 1, "objects": 1, "tiles": 0, "cameras": 0}
    assert 'Bänk "7"'.encode() not in path.read_bytes()

    before = path.read_bytes()
    with pytest.raises(QueryError):
        region.export("objects", path, where="1 / (sightings - 3) = 1")
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_geopackage_that_another_program_has_open_keeps_its_edits(benches, tmp_path):
    (region, _), path = benches, tmp_path / "map.gpkg"
    region.export("cameras", path)
    with closing(sqlite3.connect(path, isolation_level=None)) as editor:
        editor.executescript(
            "pragma journal_mode = wal; create table notes (note text); insert into notes values ('mine')"
        )
        region.export("objects", path)
        assert editor.execute("select *, (select count(*) from objects) from notes").fetchall() == [("mine", 25)]
    assert len(gpd.read_file(path, layer="objects")) == 25


def test_a_damaged_geopackage_is_named_and_left_as_it_is(benches, tmp_path):
    (region, _), path = benches, tmp_path / "map.gpkg"
    region.export("objects", path)
    path.write_bytes(damaged := path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"map\.gpkg.*malformed"):
        region.export("cameras", path)
    assert path.read_bytes() == damaged


def test_a_lazy_layer_is_computed_on_ray(benches):
    import ray

    region, ids = benches
    lazy = region.lazy_layer("objects")
    assert lazy.npartitions == 3 and lazy.crs == "EPSG:4326"
    assert lazy[lazy.geometry.x > 11.50000205].compute().id.tolist() == ids[21:]
    assert lazy.groupby("class").sightings.sum().compute().to_dict() == {"bench": 75}
    in_task = lazy.map_partitions(
        lambda part: part.id.map(lambda _: ray.get_runtime_context().get_task_id()), meta=("id", "str")
    )
    assert in_task.compute().nunique() == 3


def test_a_lazy_raster_and_its_cog_hold_the_pixels(region, tmp_path, monkeypatch):
    monkeypatch.setattr("urbanloc.jobs.export.mosaics.BLOCK_PIXELS", 512)
    pixels, expected = texture(600, 300), np.zeros((600, 1500, 4), np.uint8)
    for left in (0, 1200):
        write_raster(tmp_path / "in" / f"{left}.tif", pixels, WEST + left / 4, pixel=0.25)
        expected[:, left : left + 300] = np.dstack([pixels, np.full((600, 300), 255)])
    region.ingest_ortho(tmp_path / "in")
    mosaic = region.raster("ortho")
    assert mosaic.array.numblocks == (2, 3, 1) and (mosaic.array.compute() == expected).all()
    region.export("ortho", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1) and file.crs == UTM
        assert file.transform[:6] == mosaic.grid.transform == (0.25, 0, WEST, 0, -0.25, NORTH)
        assert (file.read().transpose(1, 2, 0) == expected).all() and (file.dataset_mask() == expected[..., 3]).all()


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:25833"])
def test_an_exported_dsm_comes_back_in_place_with_its_heights(new_region, read, tmp_path, crs):
    heights = np.add.outer(np.arange(100.0), np.arange(100.0)).astype(np.float32)
    (region := new_region()).ingest_dsm(write_raster(tmp_path / "a.tif", heights, crs=f"{UTM}+7837"))
    region.export("dsm", tmp_path / "out.tif", crs)
    again = new_region(crs=UTM)
    assert not again.ingest_dsm(tmp_path / "out.tif").warnings
    assert again.describe()["height_reference"] == "EPSG:7837"
    raster = read(again, "dsm", (WEST + 5, NORTH - 95, WEST + 95, NORTH - 5), 1)
    assert raster.values == pytest.approx(heights[5:95, 5:95], abs=0.02)


def test_an_oversized_raster_is_refused_with_its_size_or_clipped(region, tmp_path):
    write_raster(tmp_path / "in" / "scene.tif", level(5, 100))
    write_raster(tmp_path / "in" / "stray.tif", level(5, 1), WEST + 14_999, NORTH - 14_999)
    region.ingest_dsm(tmp_path / "in")
    with pytest.raises(InputError, match=r"150,000 x 150,000 pixels of 0.1 m \(15.0 x 15.0 km, 90.0 GB\)"):
        region.export("dsm", tmp_path / "out.tif", resolution=0.1)
    lon, lat = map(float, region._record.frame.to_lonlat(WEST, NORTH))
    region.export("dsm", tmp_path / "out.tif", resolution=0.1, bbox=(lon - 0.01, lat - 0.01, lon + 0.01, lat + 0.01))
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.shape == (1000, 1000) and (file.read() == 5).all()
    with pytest.raises(NotFoundError, match="ingest ortho"):
        region.export("ortho", tmp_path / "out.tif")


def test_a_shapefile_has_every_row_and_refuses_what_it_would_cut(benches, tmp_path):
    (region, ids), path = benches, tmp_path / "a [1].shp"
    path.with_suffix(".qix").write_text("an old index")
    assert region.export("objects", path, crs=UTM) == 25
    frame = gpd.read_file(path)
    assert frame.id.tolist() == ids and frame.label[1] == '=Bänk "1"' and frame.last_seen[0] == "2024-05-01T12:00:00Z"
    assert frame.crs.to_epsg() == int(UTM[5:]) and (frame.geometry.z == 520.25).all()
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".cpg", ".dbf", ".prj", ".shp", ".shx"]
    with pytest.raises(InputError, match="column long has a text"):
        region.export("select geom, repeat('ü', 128) as long from objects", path)
    assert len(gpd.read_file(path)) == 25


def test_a_workbook_keeps_text_and_long_ids_on_as_many_sheets_as_it_takes(benches, tmp_path, monkeypatch):
    monkeypatch.setattr("urbanloc.jobs.export.workbook.SHEET_ROWS", 20)
    (region, ids), path = benches, tmp_path / "b.xlsx"
    region.export(
        "select id, label, '<r>&</r>' as markup, '007' as code, last_seen, geom from objects order by 1", path
    )
    first, second = openpyxl.load_workbook(path).worksheets
    assert [row[0] for sheet in (first, second) for row in list(sheet.values)[1:]] == list(map(str, ids))
    _, label, markup, code, seen, *place = first[2]
    assert [(cell.value, cell.data_type) for cell in (label, markup, code)] == [
        ('=Bänk "0"', "s"), ("<r>&</r>", "s"), ("007", "s")
    ]  # fmt: skip
    assert (str(seen.value), [cell.value for cell in place]) == ("2024-05-01 12:00:00", [11.5, 48.1, 520.25])


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".parquet", ".shp"])
def test_a_query_sees_only_its_region(benches, new_region, tmp_path, suffix):
    query = "with o as (select * from objects where label like '%1%') select class, geom from o -- Ones.\n;"
    path = tmp_path / f"ones{suffix}"
    assert benches[0].export(query, path) == 12
    assert (gpd.read_parquet if suffix == ".parquet" else gpd.read_file)(path)["class"].tolist() == ["bench"] * 12
    assert new_region(crs=UTM).export(query, path) == 0


@pytest.mark.parametrize(
    ("query", "message"),
    [("select * from urbanloc.image", "permission denied"), ("select id, id from objects", "two columns named id")],
)
def test_a_bad_query_names_its_fault(benches, tmp_path, query, message):
    with pytest.raises((InputError, QueryError), match=message):
        benches[0].export(query, tmp_path / "a.csv")
