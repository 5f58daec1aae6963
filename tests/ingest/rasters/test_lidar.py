import struct
import zipfile

import numpy as np
import pytest

from tests.ingest.rasters.samples import NORTH, UTM, WEST, centres, lattice, write_cloud
from urbanloc.errors import InputError

SURVEY_FOOT = 1200 / 3937


def hillside(x):
    return 100 + 0.05 * (x - WEST)


def town(west=WEST, width=120):
    """A hillside with a flat-roofed hall of 40 x 40 m on it."""
    x, y = lattice(west, NORTH, width, 120, 0.5)
    on_roof = (abs(x - WEST - 60) < 20) & (abs(y - NORTH - 60) < 20)
    return x, y, np.where(on_roof, 115, hillside(x)), np.where(on_roof, 6, 2)


def test_survey_feet_and_noise(new_region, read, tmp_path, on_ray):
    x, y = lattice(990_000, 200_000, 100, 100, 1)
    z, classes, withheld = np.full(len(x), 100.0), np.full(len(x), 2), np.zeros(len(x))
    z[[1010, 2020, 3030, 4040]] = 3000, -500, 130, 900
    classes[[1010, 2020, 4040]], withheld[3030] = (18, 7, 1), 1
    path = write_cloud(tmp_path / "a.las", x, y, z, classes, "EPSG:6539+6360", withheld)
    (region := new_region()).ingest_lidar(path)
    for layer in ("dsm", "ground"):
        raster = read(region, layer)
        assert raster.values[raster.valid] == pytest.approx(30.480, abs=0.001)
        assert raster.valid.sum() * raster.grid.resolution**2 == pytest.approx(30.48**2, rel=0.05)
    assert region.describe()["height_reference"] == "EPSG:5703"


def test_points_beyond_the_bounds_of_a_stale_header_are_kept(region, read, tmp_path):
    path = write_cloud(tmp_path / "a.las", *town())
    with path.open("r+b") as file:
        file.seek(179)  # The header's greatest x.
        file.write(struct.pack("<d", WEST + 30))
    region.ingest_lidar(path)
    assert read(region, "dsm").at(np.array([WEST + 60]), np.array([NORTH + 60])) == pytest.approx([115])


def test_ellipsoidal_heights_need_a_grid_or_an_offset(region, read, tmp_path):
    path = write_cloud(tmp_path / "a.las", *lattice(990_000, 200_000, 20, 20, 1), 100, crs="EPSG:6539+6360")
    region.ingest_lidar(
        write_cloud(tmp_path / "rtk.las", *lattice(586_000, 4_507_000, 5, 5, 1), -9, crs="EPSG:32618"),
        heights="ellipsoid",
    )
    with pytest.raises(InputError, match=r"NAVD88.*needs the grid us_noaa_g2018u0\.tif"):
        region.ingest_lidar(path)
    region.ingest_lidar(path, height_offset=-32)
    assert np.nanmax(read(region, "dsm").values) == pytest.approx(-1.52, abs=0.001)


@pytest.mark.parametrize(
    ("keys", "metres"),
    [
        ({3072: 26918, 4096: 5703, 4099: 9003}, 100 * SURVEY_FOOT),
        ({3072: 26918, 4099: 9002}, 30.48),
        ({3072: 26918, 4096: 6360}, 100 * SURVEY_FOOT),
        ({3072: 26918, 4096: 5103, 4099: 9001}, 100),
        ({3072: 26918}, 100),
    ],
)
def test_heights_in_geotiff_keys(region, read, tmp_path, keys, metres):
    x, y = lattice(586_000, 4_507_000, 10, 10, 0.5)
    region.ingest_lidar(write_cloud(tmp_path / "a.las", x, y, 100, version="1.2", keys={1024: 1} | keys))
    assert read(region, "dsm").values == pytest.approx(metres, abs=1e-5)
    assert region.describe()["height_reference"] == ("EPSG:5703" if 4096 in keys else None)


@pytest.mark.parametrize("is_classified", [True, False])
def test_the_ground_runs_on_under_a_building(region, read, tmp_path, is_classified):
    x, y, z, classes = town()
    region.ingest_lidar(write_cloud(tmp_path / "a.laz", x, y, z, classes * is_classified))
    surface, ground = read(region, "dsm"), read(region, "ground")
    assert surface.grid.bounds == ground.grid.bounds == (WEST, NORTH, WEST + 120, NORTH + 120)
    assert surface.at(x, y) == pytest.approx(z, abs=0.002)
    assert np.abs(ground.values - hillside(centres(ground.grid)[0])).max() < 0.1


def test_strips_of_one_survey_add_up_and_a_later_survey_replaces_them(region, read, tmp_path):
    x, y = lattice(WEST, NORTH, 20, 20, 0.5)
    strips = write_cloud(tmp_path / "1.laz", x, y, 15, 5), write_cloud(tmp_path / "2.laz", x, y, 10)
    with zipfile.ZipFile(tmp_path / "survey.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for strip in strips:
            archive.write(strip, f"#{strip.name}")
    region.ingest_lidar(tmp_path / "survey.zip")
    assert (read(region, "dsm").values == 15).all() and (read(region, "ground").values == 10).all()
    region.ingest_lidar(write_cloud(tmp_path / "later.laz", x, y, 12))
    assert (read(region, "dsm").values == 12).all() and (read(region, "ground").values == 12).all()


@pytest.mark.parametrize("crs", [UTM, "EPSG:25833"])
def test_a_large_cloud_in_squares_equals_it_whole(new_region, read, tmp_path, monkeypatch, crs):
    path = write_cloud(tmp_path / "a.las", *town())
    (whole := new_region(crs=crs)).ingest_lidar(path)
    for name, value in {"MAX_CELLS": 230**2, "SQUARE_CELLS": 200, "OVERLAP_CELLS": 90}.items():
        monkeypatch.setattr(f"urbanloc.ingest.lidar.{name}", value)
    (in_squares := new_region(crs=crs)).ingest_lidar(path)
    assert len(in_squares.layer("raster_tiles")) > len(whole.layer("raster_tiles"))
    for layer, tolerance in {"dsm": 0.002, "ground": 0.1}.items():
        np.testing.assert_allclose(read(in_squares, layer).values, read(whole, layer).values, atol=tolerance)


def test_a_stray_point_makes_neither_a_huge_raster_nor_a_coarse_one(region, tmp_path):
    x, y, z, classes = town()
    x[-1], y[-1] = WEST + 15_000, NORTH + 15_000
    region.ingest_lidar(write_cloud(tmp_path / "a.las", x, y, z, classes))
    tiles = region.layer("raster_tiles")
    assert set(tiles.resolution_m) == {0.5} and tiles.bytes.sum() < 1e6


def test_classes_can_be_dropped_and_the_cell_chosen(region, read, tmp_path):
    x, y, z, classes = town(WEST + 30, 60)
    region.ingest_lidar(write_cloud(tmp_path / "a.las", x, y, z, classes), drop_classes=[6], resolution=2)
    surface = read(region, "dsm")
    assert surface.grid.resolution == 2 and np.isnan(surface.at(WEST + 60, NORTH + 60))


def test_bad_files_are_named_and_the_rest_go_in(region, tmp_path):
    x, y, z, classes = town(width=30)
    for name in ("good.laz", "good.las"):
        data = write_cloud(tmp_path / name, x, y, z, classes).read_bytes()
        (tmp_path / name.replace("good", "cut")).write_bytes(data[: len(data) * 3 // 4])
    (tmp_path / "page.laz").write_text("<html>Not found</html>")
    write_cloud(tmp_path / "nowhere.las", x, y, z, crs=None)
    report = region.ingest_lidar(tmp_path)
    causes = dict(problem.removeprefix(f"{tmp_path}/").split(": ", 1) for problem in report.problems)
    assert report.counts["added"] == 2 and causes.keys() == {"cut.las", "cut.laz", "page.laz", "nowhere.las"}
    assert "--crs" in causes["nowhere.las"] and "not a LAS" in causes["page.laz"]
