"""Files that are garbled, too large, or point to something else."""

import json
import re
import socket
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing, suppress
from random import Random

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely

from tests.ingest.buildings.make import citygml, cityjson, cube, solid_gml
from tests.ingest.mapillary.service import TOKEN, Service
from tests.ingest.photos.make import DJI, packet, photo
from tests.ingest.photos.test_coco import packed
from tests.ingest.rasters.samples import NORTH, UTM, WEST, lattice, level, write_cloud, write_raster
from tests.ingest.sources.garbling import MUTATIONS, mutated
from tests.ingest.sources.make import LAT, LON, content, ingest, write_coco
from urbanloc.errors import InputError

_HALL = cube((WEST, NORTH, 30))


def samples(folder):
    model = cityjson({"hall": _HALL}, 25832) | {"transform": {"scale": [1, 1, 1], "translate": [0, 0, 0]}}
    feature = {"type": "CityJSONFeature", "CityObjects": model["CityObjects"], "vertices": model["vertices"]}
    shapes = {"bbox": [1, 2, 30, 20], "score": 0.5}, {"segmentation": [[1, 2, 30, 2, 9, 9]]}
    shapes += (
        {"segmentation": {"size": [60, 80], "counts": [70, 9, 4721]}},
        {"segmentation": packed(np.eye(60, 80, 9, "u1"))},
    )
    annotations = [{"image_id": 1, "category_id": 1} | shape for shape in shapes]
    images, categories = [{"id": 1, "file_name": "a.jpg", "width": 80, "height": 60}], [{"id": 1, "name": "bench"}]
    drone = packet(DJI, GimbalYawDegree=10, GimbalPitchDegree=-90, DewarpData="d;70,70,0,0,0,0,0,0,0")
    points = lattice(WEST, NORTH, 3, 3, 1)
    plot = shapely.box(LON, LAT, LON + 1e-4, LAT + 1e-4)
    plots = gpd.GeoDataFrame({"id": [1], "class": "bench", "height": "30'"}, geometry=[plot], crs=4326).to_json()
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.asc", f"ncols 2\nnrows 1\nxllcorner {WEST}\nyllcorner {NORTH}\ncellsize 1\n30 31\n")
    return {
        "b.jpg": ("photos", photo((LON, LAT), "2024:05:01 10:00:00", xmp=drone)),
        "cameras.csv": (
            "photos",
            "name,lon,lat,alt,heading,captured_at,camera_model,camera_params,width,height\n"
            f"a.jpg,{LON},{LAT},5,10,13/05/2024 10:00 +02:00,RADIAL,70 40 30 0.1 0,80,60\n",
        ),
        "a.json": ("detections", json.dumps({"images": images, "categories": categories, "annotations": annotations})),
        "a.csv": ("assets", f"id,class,wkt\n1,bench,POINT Z ({LON} {LAT} 4)\n2,pole,POINT ({LON} {LAT})\n"),
        "b.csv": ("assets", f"Lamps\nid;class;lon;lat;alt\n1;pole;{LON};{LAT:.0f}°{LAT % 1 * 60:.4f}'N;1.520,5 m\n"),
        "a.geojson": ("assets", plots),
        "b.geojson": ("buildings", plots),
        "a.zip": ("dsm", (folder / "a.zip").read_bytes()),
        "a.city.json": ("buildings", json.dumps(model)),
        "a.jsonl": ("buildings", f"{json.dumps(model | {'CityObjects': {}, 'vertices': []})}\n{json.dumps(feature)}"),
        "a.gml": ("buildings", citygml({"hall": solid_gml(_HALL)})),
        "a.xyz": ("dsm", "x y z\n" + "".join(f"{x} {y} 31.5\n" for x, y in zip(*points, strict=True))),
        "a.las": ("lidar", write_cloud(folder / "a.las", *points, 30).read_bytes()),
    }


def test_a_garbled_file_is_read_or_refused_with_a_cause(town, tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "a.jpg").write_bytes(photo((LON, LAT)))
    crashes = []
    for name, (kind, sample) in samples(tmp_path).items():
        path, clean = folder / name, sample if isinstance(sample, bytes) else sample.encode()
        read, options = getattr(town, f"ingest_{kind}"), {"crs": UTM} if kind == "dsm" else {}
        for seed in range(MUTATIONS // (5 if kind == "lidar" else 1)):
            path.write_bytes(mutated(clean, Random(seed)))
            try:
                with suppress(InputError):
                    read(folder if kind == "photos" else path, **options)
            except Exception as error:
                crashes.append(f"{name}, seed {seed}: {error!r}")
        path.write_bytes(clean)
        assert read(folder if kind == "photos" else path, **options).complete
    assert not crashes, "\n".join(crashes)


def test_a_garbled_first_row_of_heights_is_no_title(town, tmp_path):
    rows = [f"{x} {y} 31\n" for x, y in zip(*lattice(WEST, NORTH, 3, 3, 1), strict=True)]
    (path := tmp_path / "a.xyz").write_text(
        "".join([f"DGM 1 2024\n2024-05-01\n9\nTile {WEST} {NORTH}\n# {WEST} {NORTH}\n", *rows])
    )
    assert town.ingest_dsm(path, crs=UTM).complete
    for old, new in [("00.", "OO."), (" ", ""), (".5 ", ".5/"), (".", ".."), ("690000.5 ", "?")]:
        path.write_text("".join([garbled := rows[0].replace(old, new), *rows[1:]]))
        with pytest.raises(InputError, match=re.escape(f"not all of its rows are x, y and z ('{garbled[:4]}")):
            town.ingest_dsm(path, crs=UTM)


def test_links_that_double_at_every_step_are_followed_once(town, tmp_path):
    model = cityjson({"0": _HALL}, 25832)
    model["CityObjects"]["0"]["children"] = ["1"]
    model["CityObjects"] |= {f"{n}": {"type": "BuildingPart", "children": [f"{n + 1}"] * 2} for n in range(1, 60)}
    (tmp_path / "a.json").write_text(json.dumps(model))
    link = '<gml:surfaceMember xlink:href="#s{}"/>'
    chain = "".join(
        f'<gml:CompositeSurface gml:id="s{n}">{link.format(n + 1) * 2}</gml:CompositeSurface>' for n in range(60)
    )
    (tmp_path / "b.gml").write_text(citygml({"hall": solid_gml(_HALL, links=["s0"]) + chain}))
    assert town.ingest_buildings(tmp_path).counts["added"] == 2


def test_no_file_makes_a_reader_open_another_or_ask_an_address(town, originals, tmp_path, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener, rasterio.Env(GDAL_HTTP_TIMEOUT=1):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a"
        layer = (
            f"<OGRVRTLayer name='plots'><SrcDataSource>{originals}/buildings/plots.shp</SrcDataSource></OGRVRTLayer>"
        )
        band = f"<SimpleSource><SourceFilename>/vsicurl/{url}</SourceFilename></SimpleSource>"
        vrt = f'<VRTDataset rasterXSize="20" rasterYSize="20"><VRTRasterBand>{band}</VRTRasterBand></VRTDataset>'
        linked = {"type": "FeatureCollection", "crs": {"type": "link", "properties": {"href": url}}, "features": []}
        vectors = {
            "a.gml": f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>",
            "b.geojson": json.dumps(linked),
            "c.json": json.dumps({"type": "gdal_streamed_alg", "command_line": f"gdal vector pipeline ! read {url}"}),
        }
        for name, text in vectors.items():
            (tmp_path / name).write_text(text)
            with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
                archive.writestr(name, text)
            for read, path in [
                (town.ingest_buildings, name),
                (town.ingest_assets, name),
                (town.ingest_assets, "a.zip"),
            ]:
                with pytest.raises(InputError, match="points to other files"):
                    read(tmp_path / path)
        (tmp_path / "late.geojson").write_text(json.dumps({"type": "FeatureCollection", "name": " " * 2**17} | linked))
        with pytest.raises(InputError, match="no entries"):
            town.ingest_assets(tmp_path / "late.geojson")

        item = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}</MDI></Metadata>'
        beside = {"": vrt, ".msk": vrt, ".ovr": vrt, ".aux.xml": f"<PAMDataset>{item}</PAMDataset>"}
        for number, (suffix, text) in enumerate(beside.items()):
            path = write_raster(tmp_path / f"{number}.tif", level(5))
            path.with_name(path.name + suffix).write_text(text)
            with pytest.raises(InputError, match=r"not a raster|points to another file"):
                town.ingest_dsm(path)

        (tmp_path / "b.jpg").write_bytes(photo((LON, LAT)))
        (tmp_path / "cameras.csv").write_text(f"name\n{originals}/photos/drive #1/00.jpg\n../a.jpg\n{url}.jpg\n")
        assert "3 rows that name no one photo" in town.ingest_photos(tmp_path / "b.jpg", tmp_path).warnings[0]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [name for name, rows in content(town).items() if rows] == ["photos"]


def test_a_virtual_table_reads_no_other_file(town, tmp_path):
    (tmp_path / "private.csv").write_text("name,n\nprivate,1\n")
    gpd.GeoDataFrame(geometry=[shapely.Point(LON, LAT)], crs=4326).to_file(path := tmp_path / "a.gpkg", layer="t")
    table = f"CREATE VIRTUAL TABLE x USING VirtualText('{tmp_path}/private.csv', 'UTF-8', 1, POINT, DOUBLEQUOTE, ',')"
    view = "CREATE VIEW w as select 1 as fid, geom, x.name as id from t, x"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("pragma writable_schema = on")
        db.execute(
            "insert into sqlite_master values ('table', 'x', 'x', 0, ?), ('view', 'w', 'w', 0, ?)", [table, view]
        )
        db.execute("insert into gpkg_contents (table_name, data_type, srs_id) values ('w', 'features', 4326)")
        db.execute("insert into gpkg_geometry_columns values ('w', 'geom', 'POINT', 4326, 0, 0)")
    with pytest.raises(InputError, match=r"a\.gpkg"):
        town.ingest_assets(path, layer="w", asset_class="bench")
    assert town.ingest_assets(path, layer="t", asset_class="bench").counts["added"] == 1


@pytest.fixture
def service():
    with closing(Service()) as served:
        yield served


_REFUSE = """
import sys, urbanloc
with urbanloc.Workspace() as workspace:
    for kind, path in zip(sys.argv[2::2], sys.argv[3::2]):
        try:
            getattr(workspace.region(sys.argv[1]), f"ingest_{kind}")(path)
        except urbanloc.errors.InputError as error:
            print(error)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
print(open("/proc/self/io").readline().split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_input_past_a_limit_is_refused_unread_and_in_little_memory(town, originals, tmp_path, service, monkeypatch):
    monkeypatch.setenv("MAPILLARY_TOKEN", TOKEN)
    for name in ("GRAPH", "TILES"):
        monkeypatch.setenv(f"URBANLOC_MAPILLARY_{name}_URL", service.url)
    ingest(town, originals, ["photos"])
    large = {"a.jpg": "photos", "table/cameras.csv": "photos", "a.json": "detections", "a.csv": "assets"}
    large |= {"a.gpkg": "assets", "list.geojson": "mapillary"}
    (tmp_path / "table").mkdir()
    for name in large:
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**33)
    (tmp_path / "table/a.jpg").write_bytes(small := photo())
    (tmp_path / "wide.jpg").write_bytes(small.replace(b"\x08\x00\x3c\x00\x50", b"\x08\xfd\xe8\xfd\xe8"))
    shape = {"width": 10**6, "height": 10**6, "count": 3, "dtype": "uint8", "blockxsize": 8192, "blockysize": 8192}
    place = {"crs": UTM, "transform": rasterio.Affine(0.01, 0, WEST, 0, -0.01, NORTH)}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", tiled=True, sparse_ok=True, bigtiff="yes", **shape, **place).close()
    with (tmp_path / "a.json").open("r+b") as file:
        file.write(b'{"images": [')
    with (tmp_path / "a.jsonl").open("wb") as file:
        file.write(b'{"type": "CityJSONFeature"')
        file.truncate(2**33)
    (tmp_path / "a.xyz").write_text("".join(f"{WEST + step} {NORTH + step} 1\n" for step in (0, 1, 10**5)))
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_string(UTM).to_wkt())
    write_coco(mask := tmp_path / "mask.json", "00.jpg")
    mask.write_text(
        mask.read_text().replace('"bbox"', '"segmentation": {"size": [99999, 99999], "counts": [1]}, "bbox"')
    )
    large |= {"wide.jpg": "photos", "a.tif": "ortho", "a.jsonl": "buildings", "a.xyz": "dsm", "mask.json": "detections"}
    arguments = [part for name, kind in large.items() for part in (kind, tmp_path / name.removesuffix("cameras.csv"))]
    done = subprocess.run([sys.executable, "-c", _REFUSE, town.name, *arguments], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    *messages, peak_kb, bytes_read = done.stdout.splitlines()
    assert [bool(re.search("limit of|would (be|span) (1,000,000|100,001) x", text)) for text in messages] == [
        True
    ] * len(large), messages
    assert int(peak_kb) < 1_000_000 and int(bytes_read) < 2**29
