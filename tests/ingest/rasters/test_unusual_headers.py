"""Files whose colours, place or CRS are stated in a less usual way."""

import laspy
import numpy as np
import pyproj
import pytest
from rasterio.control import GroundControlPoint

from tests.ingest.rasters.samples import NORTH, UTM, WEST, lattice, texture, write_cloud, write_raster
from urbanloc.errors import InputError


@pytest.mark.parametrize(
    ("value", "dtype", "profile", "grey"),
    [
        (55, "u1", {"photometric": "MINISWHITE"}, 200),
        (55 * 257, "u2", {"photometric": "MINISWHITE"}, 200),
        (3, "u1", {"photometric": "MINISWHITE", "nbits": 4}, 204),
        (3, "u1", {"nbits": 4}, 51),
        (1, "u1", {"photometric": "MINISWHITE", "nbits": 1}, 0),
    ],
)
def test_greys_are_those_that_a_viewer_shows(region, read, tmp_path, value, dtype, profile, grey):
    region.ingest_ortho(
        write_raster(tmp_path / "a.tif", np.full((20, 20), value, dtype), **profile), stretch=(0, 65535)
    )
    assert read(region, "ortho").valid.all()
    assert (read(region, "ortho").values == grey).all()


def tied(path, values, pixels, to_place, crs=UTM):
    points = [GroundControlPoint(row, column, *to_place(column, row)) for column, row in pixels]
    return write_raster(path, values, transform=None, gcps=points, crs=crs)


@pytest.mark.parametrize("pixels", [[(0, 0), (64, 64)], [(column, row) for column in (0, 32, 64) for row in (0, 64)]])
def test_control_points_place_an_orthophoto(region, read, tmp_path, pixels):
    path = tied(tmp_path / "a.tif", texture(64, 64), pixels, lambda column, row: (WEST + column, NORTH - row))
    assert not region.ingest_ortho(path).warnings
    assert read(region, "ortho").grid.bounds == (WEST, NORTH - 64, WEST + 64, NORTH)
    assert (read(region, "ortho").values == texture(64, 64)).all()


def test_control_points_in_degrees_turn_and_bend_a_surface_model(new_region, read, tmp_path):
    def to_grid(column, row):
        return WEST + 0.8 * column + 0.6 * row + 5e-4 * (row - 128) ** 2, NORTH + 0.6 * column - 0.8 * row

    to_degrees = pyproj.Transformer.from_crs(UTM, 4258, always_xy=True).transform
    pixels = [(column, row) for column in range(0, 257, 64) for row in range(0, 257, 32)]
    heights = np.tile(np.arange(256, dtype="f4") + 0.5, (256, 1))
    path = tied(tmp_path / "a.tif", heights, pixels, lambda *pixel: to_degrees(*to_grid(*pixel)), "EPSG:4258")
    report = (region := new_region(crs=UTM)).ingest_dsm(path)
    assert any("is bent by up to" in warning for warning in report.warnings)
    columns, rows = np.array([30, 100, 220]), np.array([20, 130, 240])
    assert read(region, "dsm").at(*to_grid(columns, rows)) == pytest.approx(columns, abs=1)


def test_control_points_on_a_line_are_refused(region, tmp_path):
    path = tied(tmp_path / "a.tif", texture(9, 9), [(0, 0), (4, 4), (8, 8)], lambda a, b: (WEST + a, NORTH - b))
    with pytest.raises(InputError, match="on one line"):
        region.ingest_ortho(path)


def cloud_with(path, wkt=None, is_announced=True, **arguments):
    cloud = laspy.read(write_cloud(path, *lattice(WEST, NORTH, 10, 10, 0.5), 5, crs=None, **arguments))
    if wkt:
        cloud.header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    cloud.header.global_encoding.wkt = is_announced
    cloud.write(path)
    return path


def test_a_broken_wkt_is_named(region, tmp_path):
    wkt = pyproj.CRS("EPSG:25832+7837").to_wkt("WKT1_GDAL").replace(",VERT_CS", "],VERT_CS")
    with pytest.raises(InputError, match="its WKT is unreadable"):
        region.ingest_lidar(path := cloud_with(tmp_path / "a.las", wkt))
    assert region.ingest_lidar(path, crs="EPSG:25832+7837").counts["added"] == 1


@pytest.mark.parametrize(
    "header",
    [
        {"wkt": pyproj.CRS(UTM).to_wkt("WKT1_GDAL"), "is_announced": False, "version": "1.2"},
        {"wkt": pyproj.CRS(UTM).to_wkt(), "is_announced": False},
        {"keys": {1024: 1, 3072: 25832}},
    ],
)
def test_a_crs_is_found_in_a_record_that_the_header_does_not_announce(region, tmp_path, header):
    region.ingest_lidar(cloud_with(tmp_path / "a.las", **header))
    assert region.describe()["crs"] == UTM
