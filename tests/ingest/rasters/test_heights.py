import json

import numpy as np
import pytest
import rasterio

from tests.ingest.rasters.samples import UTM, WEST, level, write_raster
from urbanloc.errors import InputError
from urbanloc.geo.heights import parse_heights

EGM96 = f"{UTM}+5773"


def write_geoid(path, west=5):
    """A geoid that is 45 m above the ellipsoid."""
    return write_raster(path, level(45), west, 60, 1, "EPSG:4326")


@pytest.fixture
def ellipsoidal(new_region, tmp_path):
    region = new_region(crs=UTM)
    region.ingest_dsm(write_raster(tmp_path / "drone.tif", level(0), WEST - 100), heights="ellipsoid")
    return region


def test_one_datum_has_one_name_in_any_unit():
    assert parse_heights("EPSG:6360") == ("EPSG:5703", pytest.approx(1200 / 3937))
    assert parse_heights("EPSG:7415") == ("EPSG:5709", 1)
    assert parse_heights("EPSG:4979") == ("ellipsoid", 1)
    with pytest.raises(InputError, match="has no heights"):
        parse_heights(UTM)


def test_the_first_reference_becomes_the_regions_and_every_guess_is_reported(region, tmp_path):
    assert "states no height reference" in region.ingest_dsm(write_raster(tmp_path / "a.tif", level(5))).warnings[0]
    assert (
        "a.tif stated no reference"
        in region.ingest_dsm(write_raster(tmp_path / "b.tif", level(5), crs=EGM96)).warnings[0]
    )
    assert region.describe()["height_reference"] == "EPSG:5773"
    assert not region.ingest_dsm(write_raster(tmp_path / "c.tif", level(5), crs=EGM96)).warnings


def test_heights_far_from_those_already_there_are_reported(region, tmp_path):
    region.ingest_dsm(write_raster(tmp_path / "city.tif", level(500), crs=EGM96))
    warnings = region.ingest_dsm(write_raster(tmp_path / "drone.tif", level(545.5))).warnings
    assert any("45.5 m above" in warning for warning in warnings)


def test_a_missing_grid_is_named_and_an_offset_stands_in(ellipsoidal, read, tmp_path):
    path = write_raster(tmp_path / "a.tif", level(500), crs=f"{UTM}+3855")
    with pytest.raises(InputError, match=r"a\.tif: .*EGM2008.*needs the grid us_nga_egm08_25\.tif"):
        ellipsoidal.ingest_dsm(path)
    assert len(ellipsoidal.sources()) == 1
    ellipsoidal.ingest_dsm(path, height_offset=44.5)
    assert np.nanmax(read(ellipsoidal, "dsm").values) == 544.5
    assert "+44.5 m, as given" in set(ellipsoidal.layer("raster_tiles").heights)


def test_a_users_geoid_converts_both_ways(ellipsoidal, new_region, read, tmp_path):
    geoid, path = write_geoid(tmp_path / "my geoid.tif"), write_raster(tmp_path / "a.tif", level(500))
    ellipsoidal.ingest_dsm(path, geoid=geoid)
    assert np.nanmax(read(ellipsoidal, "dsm").values) == pytest.approx(545)
    (above_sea := new_region(crs=EGM96)).ingest_dsm(path, heights="ellipsoid", geoid=geoid)
    assert read(above_sea, "dsm").values == pytest.approx(455)
    for bad, cause in [
        (write_geoid(tmp_path / "far.tif", 100), "does not cover"),
        (tmp_path / "no.gtx", "cannot be read"),
    ]:
        with pytest.raises(InputError, match=cause):
            ellipsoidal.ingest_dsm(path, geoid=bad)


def test_the_command_finds_a_grid_in_projs_folder(ellipsoidal, cli, tmp_path):
    write_geoid(tmp_path / "proj" / "us_nga_egm96_15.tif")
    # On Bessel's ellipsoid, which is not the one that is meant.
    path = write_raster(tmp_path / "a.tif", level(500), 3_690_100, 5_801_900, crs="EPSG:31467+5773")
    folder = str(tmp_path / "proj")
    done = cli("ingest", "dsm", ellipsoidal.name, path, "--json", PROJ_USER_WRITABLE_DIRECTORY=folder)
    assert json.loads(done.stdout)["counts"] == {"added": 1}
    cli("export", ellipsoidal.name, "dsm", tmp_path / "out.tif", "--resolution", 2)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.res == (2, 2) and np.nanmax(file.read()) == pytest.approx(545)
