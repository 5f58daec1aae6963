"""A folder for each kind of source, all of one place, and what a region holds once they are read."""

import gzip
import json
import zipfile

import geopandas as gpd
import pyproj
import shapely
from PIL import Image
from psycopg import sql

from tests.ingest.buildings.make import citygml, cube, solid_gml
from tests.ingest.photos.make import street
from tests.ingest.rasters.samples import NORTH, UTM, WEST, lattice, level, texture, write_cloud, write_raster

KINDS = ("photos", "detections", "ortho", "dsm", "lidar", "buildings", "assets")
LON, LAT = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST + 5, NORTH - 5)
_CONTENT = {
    "photos": "select name, uid, split_part(blob, '/', 3), x, y, alt from image where region_id = %(region)s",
    "detections": "select name, class as kind, box from detection join image on image.id = image_id "
    "where region_id = %(region)s",
    "rasters": "select name, layer, west, north, split_part(blob, '/', 3) from raster_tile "
    "join raster_file on raster_file.id = file_id where region_id = %(region)s",
    "buildings": "select uid, base, roof, mesh from building where region_id = %(region)s",
    "assets": "select ref, class as kind, x, y from asset where region_id = %(region)s",
}


def content(region):
    db, number = region._session.stores.db, region._record.id
    return {name: sorted(db.rows(sql.SQL(text).format(), region=number)) for name, text in _CONTENT.items()}


def ingest(region, root, kinds=KINDS):
    return [getattr(region, f"ingest_{kind}")(f"{root}/{kind}") for kind in kinds]


def write_sources(root):
    street(root / "photos/drive #1", 3, LON, LAT)
    (root / "photos/cameras.csv").write_text("name,alt\ndrive #1/00.jpg,12.5\n")
    for kind in KINDS[1:]:
        (root / kind).mkdir()
    for index in range(2):
        write_coco(root / f"detections/{index}.json", f"{index:02}.jpg")

    write_raster(root / "ortho/tiled ü.tif", texture(40, 2200), tiled=True, blockxsize=16, blockysize=16)
    Image.fromarray(texture(20, 20)).save(root / "ortho/b.png")
    (root / "ortho/b.pgw").write_text(f"1\n0\n0\n-1\n{WEST + 0.5}\n{NORTH + 19.5}\n")
    (root / "ortho/b.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))

    _zip(root / "dsm/tiles.zip", [write_raster(root / "dsm/a.tif", level(30))])
    rows = "".join(f"{x} {y} 31\n" for x, y in zip(*lattice(WEST + 20, NORTH - 4, 4, 4, 1), strict=True))
    (root / "dsm/b.xyz.gz").write_bytes(gzip.compress(rows.encode()))
    (root / "dsm/b.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))
    write_cloud(root / "lidar/a.laz", *lattice(WEST, NORTH - 20, 20, 20, 0.5), 30)

    (root / "buildings/model.gml").write_text(citygml({"hall": solid_gml(cube((WEST + 40, NORTH - 20, 30)))}))
    plots = [shapely.box(WEST + 5, NORTH - 15, WEST + 12, NORTH - 8)]
    gpd.GeoDataFrame({"id": ["shed"], "height": [4.0]}, geometry=plots, crs=UTM).to_file(root / "buildings/plots.shp")

    (root / "assets/lamps.csv").write_text(f"id,class,lon,lat\nL1,street_light,{LON},{LAT}\n")
    benches = gpd.GeoDataFrame({"id": ["B1"], "class": ["bench"]}, geometry=[shapely.Point(WEST, NORTH)], crs=UTM)
    benches.to_file(root / "assets/benches.shp")
    _zip(root / "assets/benches.zip", list(root.glob("assets/benches.*")))
    return root


def write_coco(path, photo):
    annotations = [{"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20]}]
    images, categories = [{"id": 1, "file_name": photo}], [{"id": 1, "name": "bench"}]
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))


def _zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member in members:
            archive.write(member, f"inner/{member.name}")
            member.unlink()
