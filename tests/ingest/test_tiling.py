import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from urbanloc.geo.frame import utm_crs
from urbanloc.geo.placement import Placement, operation_at
from urbanloc.geo.raster import Grid
from urbanloc.ingest import pixels
from urbanloc.ingest.rasters import tiling
from urbanloc.storage.regions import RegionRecord

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
BOUNDLESS = RegionRecord(1, "town", "", "EPSG:25832", None, None, {})
metres, resolutions = st.floats(-1e7, 1e7), st.floats(0.01, 100)


@seeded
@given(metres, metres, st.floats(0, 5000), st.floats(0, 5000), resolutions)
def test_a_grid_covers_its_bounds_with_less_than_a_pixel_to_spare(west, south, width, height, resolution):
    grid = Grid.covering((west, south, west + width, south + height), resolution)
    spare = np.subtract(grid.bounds, (west, south, west + width, south + height)) * (-1, -1, 1, 1) / resolution
    assert (spare > -1e-3).all() and (spare < 1 + 1e-3).all()
    assert Grid.covering(grid.bounds, resolution) == grid
    assert grid.to_pixels(*grid.to_world(0.5, grid.height)) == pytest.approx((0.5, grid.height), abs=1e-4)


@seeded
@given(metres, metres, st.integers(1, 9000), st.integers(1, 9000), resolutions)
def test_each_pixel_has_one_tile_whichever_file_holds_it(west, north, width, height, resolution):
    grid = Grid.covering((west, north, west, north), resolution)._replace(width=width, height=height)
    parts = dict(tiling.split(grid, BOUNDLESS))
    assert sum(part.width * part.height for part in parts.values()) == width * height
    for tile, part in parts.items():
        assert grid.overlap(part) == part and max(part.shape) < 1.5 * tiling.TILE_PIXELS
        assert [other for other in parts.values() if other.overlap(part)] == [part]
        assert list(tiling.split(part, BOUNDLESS)) == [(tile, part)]


@settings(seeded, max_examples=20)
@given(st.sampled_from([2263, 3857, 4326, 6677, 27700, 28992, 31467]), st.floats(0.1, 0.9), st.floats(0.1, 0.9))
def test_a_files_coordinates_reach_the_region_and_come_back(code, eastward, northward):
    crs = pyproj.CRS(code)
    west, south, east, north = crs.area_of_use.bounds
    lon, lat = west + eastward * (east - west), south + northward * (north - south)
    zone = pyproj.CRS(utm_crs(lon, lat))
    (x, y), true = (pyproj.Transformer.from_crs(4326, to, always_xy=True).transform(lon, lat) for to in (crs, zone))
    placement = Placement(str(code), operation_at(crs, zone, x, y).definition)
    assert placement.to_region(x, y) == pytest.approx(true, abs=0.05)
    assert placement.to_region(*placement.from_region(*true)) == pytest.approx(true, abs=0.01)


@seeded
@given(st.integers(1, 8), st.integers(0, 6), st.integers(0, 3))
def test_a_stored_pixel_is_found_where_a_viewer_shows_it(orientation, column, row):
    image = Image.new("L", (7, 4))
    image.putpixel((column, row), 255)
    image.getexif()[0x0112] = orientation
    shown = ImageOps.exif_transpose(image)
    found = pixels.upright(np.array([column + 0.5, row + 0.5]) / image.size, orientation) * shown.size
    assert shown.getpixel(tuple(map(int, found))) == 255
