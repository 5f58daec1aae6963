import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from urbanloc.errors import InputError
from urbanloc.geo.frame import Frame, frame_of, utm_crs
from urbanloc.geo.tiles import Tile

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
longitudes, latitudes = st.floats(-180, 180), st.floats(-79, 83)


@seeded
@given(longitudes, latitudes)
def test_a_places_own_zone_is_true_to_scale_and_inverts(lon, lat):
    frame = frame_of(utm_crs(lon, lat))
    back = frame.to_lonlat(*frame.from_lonlat(lon, lat))
    assert frame.is_true_to_scale(lon, lat)
    assert pyproj.Geod(ellps="WGS84").inv(lon, lat, *back)[2] < 1e-6


@seeded
@given(longitudes, latitudes, st.floats(0, 360), st.floats(-90, 90), st.floats(-180, 180))
def test_a_camera_looks_along_its_true_heading_and_its_angles_invert(lon, lat, heading, pitch, roll):
    frame = frame_of(utm_crs(lon, lat))
    rotation = frame.rotations(lon, lat, [heading, pitch, roll])
    ahead = pyproj.Geod(ellps="WGS84").fwd(lon, lat, heading, 10)[:2]
    step = np.subtract(frame.from_lonlat(*ahead), frame.from_lonlat(lon, lat))
    forward = (*(step / np.linalg.norm(step) * np.cos(np.radians(pitch))), np.sin(np.radians(pitch)))
    assert rotation[0, 2] == pytest.approx(forward, abs=1e-4)
    assert np.linalg.det(rotation[0]) == pytest.approx(1)
    assert frame.rotations(lon, lat, frame.attitudes(lon, lat, rotation)) == pytest.approx(rotation, abs=1e-6)


def test_positive_roll_lowers_the_right_side():
    right = Frame("EPSG:32632").rotations(9, 48, [0, 0, 30])[0, 0]
    assert right == pytest.approx((np.sqrt(3) / 2, 0, -0.5), abs=1e-6)


def test_grid_north_in_munich():
    assert Frame("EPSG:25832").north(11.575, 48.137) == pytest.approx(-1.92, abs=0.01)


def test_a_crs_that_lists_northing_first_still_has_x_east():
    frame = Frame("EPSG:6677")
    assert frame.from_lonlat(139.767, 35.681) == pytest.approx((-6004.25, -35389.41), abs=0.01)
    assert frame.is_true_to_scale(139.767, 35.681)


def test_far_places_and_mirrored_grids_are_not_true_to_scale():
    assert not Frame("EPSG:32632").is_true_to_scale([30, 99], [48, 0]).any()
    assert not Frame("+proj=utm +zone=32 +axis=wnu +ellps=WGS84").is_true_to_scale(9, 48)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:2263", "EPSG:4978", "Munich"])
def test_a_region_needs_a_metric_grid(crs):
    with pytest.raises(InputError):
        Frame(crs)


@seeded
@given(st.integers(-2, 12), st.integers(-(10**10), 10**10), st.integers(-(10**10), 10**10))
def test_a_tile_holds_its_points_and_its_west_and_south_edges(level, east_mm, north_mm):
    tile = Tile.at(level, east_mm / 1000, north_mm / 1000)
    west, south, east, north = tile.bounds()
    assert west <= east_mm / 1000 < east
    assert south <= north_mm / 1000 < north
    assert Tile.at(level, west, south) == Tile.at(level, *tile.center) == tile
    assert Tile.at(level, east, north) == (level, tile.x + 1, tile.y + 1)
    assert tile.bounds(3) == (west - 3, south - 3, east + 3, north + 3)
