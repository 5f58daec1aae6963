"""Every layer across longitude 180, on Taveuni."""

import geopandas as gpd
import laspy
import numpy as np
import pyproj
import pytest
import rasterio
import shapely

from tests.ingest.photos.make import save
from tests.ingest.rasters.samples import lattice, level, plain, write_raster
from tests.platform.http.serving import service  # noqa: F401
from urbanloc.errors import InputError
from urbanloc.geo import antimeridian

pytestmark = pytest.mark.usefixtures("in_process")

LAT, PIXEL = -16.8, 1e-5
BBOX = (179.99, -16.81, -179.99, -16.79)
UTM = "EPSG:32760"
TILE_M2 = 64**2 * 1.066 * 1.107
X, Y = pyproj.Transformer.from_crs(4326, UTM, always_xy=True).transform(180, LAT)


def stored_m2(region, layer="dsm"):
    mosaic = region.raster(layer)
    values = mosaic.read(mosaic.grid)
    return np.sum(values[..., 3] > 0 if layer == "ortho" else ~np.isnan(values)) * mosaic.grid.resolution**2


@pytest.mark.parametrize("wests", [(179.99936, -180), (179.99936, 180), (179.9997,), (-180.0003,), (180.5,)])
@pytest.mark.parametrize("has_area", [False, True])
def test_heights_in_degrees_are_whole(new_region, tmp_path, wests, has_area):
    region = new_region(bbox=(179.99, -16.81, -179.4, -16.79)) if has_area else new_region()
    for west in wests:
        write_raster(tmp_path / f"{west}.tif", level(10, 64), west, LAT, PIXEL, "EPSG:4326")
    region.ingest_dsm(tmp_path)
    assert stored_m2(region) == pytest.approx(TILE_M2 * len(wests), rel=0.03)
    assert shapely.area(region.layer("raster_tiles").geometry.array).max() < 1e-6


def test_a_raster_around_the_earth_is_refused_where_its_ends_meet(new_region, tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((4, 7200), "f4"), -180, -16.7, 0.05, "EPSG:4326")
    with pytest.raises(InputError, match="two ends meet"):
        new_region(bbox=BBOX).ingest_dsm(path)


def test_an_orthophoto_in_web_mercator_is_whole_served_and_exported(region, service, tmp_path):  # noqa: F811
    edge, north = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform(180, LAT)
    for name, west, colour in [("west", edge - 64, (200, 9, 9)), ("east", -edge, (9, 9, 200))]:
        write_raster(tmp_path / f"in/{name}.tif", plain(colour, 64), west, north, 1, "EPSG:3857")
    region.ingest_ortho(tmp_path / "in")
    assert stored_m2(region, "ortho") == pytest.approx(2 * 64**2 * 0.957 * 0.952, rel=0.03)
    row = int((edge - north + 30) / (2 * edge) * 2**18)
    for column in (0, 2**18 - 1):
        assert service.get(f"/regions/{region.name}/ortho/18/{column}/{row}").status_code == 200
    for crs, x, step in [("EPSG:4326", 180, 3e-4), ("EPSG:3857", edge, 30)]:
        region.export("ortho", path := tmp_path / f"{step}.tif", crs=crs)
        with rasterio.open(path) as exported:
            y = (exported.bounds.top + exported.bounds.bottom) / 2
            assert exported.width < 150
            assert [pixel[0] for pixel in exported.sample([(x - step, y), (x + step, y)])] == [200, 9]
    part = region.raster("ortho", bbox=(179.9999, -16.81, -179.9999, -16.79))
    assert np.ptp(part.grid.bounds[::2]) < 60


def test_a_cloud_in_degrees_is_whole(new_region, tmp_path):
    east, north = lattice(-30, 0, 60, 40, 0.5)
    cloud = laspy.LasData(header := laspy.LasHeader(version="1.4", point_format=6))
    header.scales = cloud.points.scales = np.array([1e-7, 1e-7, 0.001])
    header.add_crs(pyproj.CRS(4326))
    cloud.x, cloud.y = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(X + east, Y + north)
    cloud.z = np.full(len(east), 5.0)
    cloud.write(tmp_path / "a.las")
    (region := new_region(bbox=BBOX)).ingest_lidar(tmp_path / "a.las")
    assert stored_m2(region) == pytest.approx(2400, rel=0.06)


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_buildings_are_cut_and_keep_their_size(new_region, tmp_path, crs):
    shapes = [shapely.box(X + east - 10, Y, X + east + 10, Y + 10) for east in (-80, -40, 0, 40)]
    gpd.GeoDataFrame({"height": [6] * 4}, geometry=shapes, crs=UTM).to_crs(crs).to_file(path := tmp_path / "a.gpkg")
    (region := new_region(bbox=BBOX)).ingest_buildings(path)
    buildings = region.layer("buildings")
    assert sorted(buildings.count_geometries()) == [1, 1, 1, 2]
    assert list(buildings.to_crs(UTM).area) == pytest.approx([200] * 4, rel=0.01)
    assert abs(buildings.total_bounds[::2]).max() == 180


def test_photos_and_entries_on_both_sides_are_inside_an_area_from_a_file(new_region, tmp_path):
    gpd.GeoSeries([shapely.Point(X, Y).buffer(500)], crs=UTM).to_file(tmp_path / "area.gpkg")
    region = new_region(area=tmp_path / "area.gpkg")
    for name, lon in {"a": 179.9999, "b": -179.9999, "c": -179.9998}.items():
        save(tmp_path / f"photos/{name}.jpg", at=(lon, LAT))
    region.ingest_photos(tmp_path / "photos")
    assert region.layer("cameras").to_crs(UTM).distance(shapely.Point(X, Y)).le(25).sum() == 3
    shapes = ["POINT (179.999 -16.8)", "POINT (-179.999 -16.8)", '"LINESTRING (179.9999 -16.8, -179.9997 -16.8)"']
    (path := tmp_path / "a.csv").write_text("\n".join(["wkt", *shapes]))
    region.ingest_assets(path, asset_class="bench")
    assert sorted(region.layer("asset_matches").geometry.x) == pytest.approx([-179.9999, -179.999, 179.999], abs=1e-7)


def test_west_and_east_in_the_wrong_order_are_still_refused(new_region):
    with pytest.raises(InputError, match="west, south, east, north"):
        new_region(bbox=(11.6, 48.1, 11.5, 48.2))
    with pytest.raises(InputError, match="not true to scale"):
        new_region(bbox=(-179.99, -16.81, 179.99, -16.79))


@pytest.mark.parametrize(("code", "period"), [(4326, 360), (4807, 400), (3857, 40_075_016.7), (32760, 0), (3460, 0)])
def test_periods(code, period):
    assert antimeridian.period_of(pyproj.CRS(code)) == pytest.approx(period)
