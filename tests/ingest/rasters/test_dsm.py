import gzip
import zipfile

import numpy as np
import pyproj
import pytest
import rasterio

from tests.ingest.rasters.samples import NORTH, UTM, WEST, centres, level, plain, write_raster
from urbanloc.errors import InputError
from urbanloc.geo.tiles import Bounds


def xyz_rows(west, rows=range(3), leave_out=None):
    cells = [(column, row) for row in rows for column in range(3) if (column, row) != leave_out]
    return [(west + 0.5 + column, 5_334_000.5 + row, 500.25 + column + 10 * row) for column, row in cells]


def as_text(rows, separator=" ", decimal=".", end="\n"):
    return "".join(separator.join(f"{value:.2f}".replace(".", decimal) for value in row) + end for row in rows)


EXPECTED = 500.25 + np.arange(3) + 10 * np.arange(3)[::-1, None]


def test_xyz_tiles_in_either_order_make_one_north_up_mosaic(region, read, tmp_path):
    (tmp_path / "a.xyz").write_text(as_text(xyz_rows(690_000)))
    (tmp_path / "b.xyz").write_text(as_text(xyz_rows(690_003, rows=(2, 1, 0), leave_out=(1, 1))))
    (tmp_path / "licence.txt").write_text("Datenlizenz Deutschland, Version 2.0")
    with pytest.raises(InputError, match="--crs"):
        region.ingest_dsm(tmp_path)
    assert region.ingest_dsm(tmp_path, crs=UTM).complete
    raster, expected = read(region, "dsm"), np.tile(EXPECTED, 2)
    expected[1, 4] = np.nan
    assert raster.grid.bounds == (690_000, 5_334_000, 690_006, 5_334_003)
    np.testing.assert_array_equal(raster.values, expected)


ROWS = xyz_rows(690_000)
SPELLINGS = {
    "commas.csv": ("X,Y,Z\n" + as_text(ROWS, ",")).encode(),
    "german.txt": ("Rechtswert;Hochwert;Höhe\r\n" + as_text(ROWS, ";", ",", "\r\n")).encode("cp1252"),
    "northing_first.csv": ("northing,easting,z\n" + as_text([(y, x, z) for x, y, z in ROWS], ",")).encode("utf-8-sig"),
    "shuffled.asc": as_text([(*ROWS[i], 2) for i in (4, 8, 0, 3, 7, 1, 6, 2, 5)], " \t ").encode(),
    "unicode.txt": as_text(ROWS, "\t").encode("utf-16"),
    "packed.xyz.gz": gzip.compress(as_text(ROWS).encode()),
    "grid.txt": b"ncols 3\nnrows 3\nxllcenter 690000.5\nyllcenter 5334000.5\ncellsize 1\n" + as_text(EXPECTED).encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_text_as_it_is_published(region, read, tmp_path, name, monkeypatch):
    monkeypatch.setattr("urbanloc.ingest.dsm.xyz.CHUNK_ROWS", 4)
    with zipfile.ZipFile(tmp_path / "tile.zip", "w") as archive:
        archive.writestr(name, SPELLINGS[name])
    region.ingest_dsm(tmp_path, crs=UTM)
    raster = read(region, "dsm")
    assert raster.grid.bounds == (690_000, 5_334_000, 690_003, 5_334_003) and (raster.values == EXPECTED).all()


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("705000.5 5349000.5 1\n", "15,001 x 15,001 cells"),
        ("690000.7 5334000.87 1\n", "off the grid"),
        ("690000.5 oops 1\n", "oops"),
        ("6900", "complete"),
    ],
)
def test_text_that_is_no_grid_is_refused(region, tmp_path, extra, cause):
    (tmp_path / "a.xyz").write_text(as_text(ROWS) + extra)
    with pytest.raises(InputError, match=cause):
        region.ingest_dsm(tmp_path, crs=UTM)


@pytest.mark.parametrize("gap", [-9999, -32768, -3.4e38, 3.4e38, np.nan])
def test_undeclared_gaps_do_not_bleed_and_zero_is_a_height(region, read, tmp_path, gap):
    heights = level(0)
    heights[5:10, 5:10] = gap
    region.ingest_dsm(write_raster(tmp_path / "a.tif", heights, WEST + 0.3))
    raster = read(region, "dsm")
    assert raster.valid.sum() == 375 and (raster.values[raster.valid] == 0).all()


def test_a_south_up_raster_with_scale_offset_and_unit(region, read, tmp_path):
    stored = np.repeat(np.arange(4, dtype=np.int16)[:, None] * 100, 4, axis=1)
    tags = {"scales": [0.1], "offsets": [100], "units": ["ft"]}
    region.ingest_dsm(
        write_raster(tmp_path / "a.tif", stored, tags=tags, transform=rasterio.Affine(1, 0, WEST, 0, 1, NORTH))
    )
    assert read(region, "dsm").values[:, 0] == pytest.approx(np.array([130, 120, 110, 100]) * 0.3048)


@pytest.mark.parametrize("resolution", [None, 0.3, 1.0, 1.7, 4.0, 40.0])
def test_a_slope_has_no_step_at_the_edges_of_files_or_tiles(region, read, tmp_path, resolution):
    def slope(x, y):
        return 100 + 0.1 * (x - 690_176) - 0.2 * (y - 5_799_936)

    for west in (689_976, 690_226):
        x, y = np.meshgrid(west + 0.25 + np.arange(500) / 2, 5_800_136 - 0.25 - np.arange(800) / 2)
        write_raster(tmp_path / f"{west}.tif", slope(x, y).astype(np.float32), west, 5_800_136, 0.5)
    region.ingest_dsm(tmp_path)
    raster = read(region, "dsm", Bounds(690_100, 5_799_850, 690_300, 5_800_020), resolution)
    assert np.abs(raster.values - slope(*centres(raster.grid))).max() < (0.01 if resolution != 40 else 0.5)


def test_reprojection_keeps_a_slope_in_place(new_region, read, tmp_path):
    region = new_region(crs=UTM)
    x, y = np.meshgrid(300_000.5 + np.arange(300), NORTH - 0.5 - np.arange(300))
    heights = (x - 300_000 + (NORTH - y) / 2).astype(np.float32)
    region.ingest_dsm(write_raster(tmp_path / "a.tif", heights, 300_000, crs="EPSG:25833"))
    raster = read(region, "dsm")
    x, y = pyproj.Transformer.from_crs(UTM, 25833).transform(*centres(raster.grid))
    inner = (abs(x - 300_150) < 149) & (abs(y - NORTH + 150) < 149)
    assert np.abs(raster.values - (x - 300_000 + (NORTH - y) / 2))[inner].max() < 0.01


def test_terrain_is_a_layer_of_its_own_and_there_is_nothing_elsewhere(region, read, tmp_path):
    region.ingest_dsm(write_raster(tmp_path / "a.tif", level(5)), terrain=True)
    here = Bounds(WEST - 10, NORTH - 10, WEST + 10, NORTH)
    assert np.isnan(read(region, "ground", here).values[:, :10]).all() and read(region, "dsm", here) is None
    assert read(region, "ground", Bounds(0, 0, 10, 10)) is None
    with pytest.raises(InputError, match=r"200,000 x 100,000 pixels"):
        read(region, "ground", here, 1e-4)


def test_a_picture_is_refused(region, tmp_path):
    with pytest.raises(InputError, match="ingest ortho"):
        region.ingest_dsm(write_raster(tmp_path / "a.tif", plain((1, 2, 3))))
