import shutil
import zipfile
from datetime import date

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from PIL import Image

from tests.ingest.rasters.samples import NORTH, UTM, WEST, centres, level, plain, texture, write_raster
from urbanloc.errors import InputError
from urbanloc.geo.tiles import Bounds

RED, GREEN, BLUE = (200, 10, 10), (10, 200, 10), (10, 10, 200)


def test_pixels_survive_exactly_across_tile_edges(region, read, tmp_path, on_ray):
    west, north = 690_176 - 30, 5_799_936 + 30
    pixels = texture(300, 320)
    report = region.ingest_ortho(write_raster(tmp_path / "a.tif", pixels, west, north, 0.2, tiled=True))
    raster = read(region, "ortho")
    assert report.counts == {"added": 1} and region.describe()["crs"] == UTM
    assert len(region.layer("raster_tiles")) == 4
    assert raster.grid.bounds == pytest.approx((west, north - 60, west + 64, north), abs=1e-6)
    assert (raster.values == pixels).all() and raster.valid.all()


@pytest.mark.parametrize(("crs", "pixel"), [("EPSG:3857", 0.4), ("EPSG:4326", 3e-6), ("EPSG:31468", 0.25)])
def test_a_mark_in_another_crs_lands_where_proj_puts_it(new_region, read, tmp_path, crs, pixel):
    region = new_region(crs=UTM)
    x, y = pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform(WEST, NORTH)
    pixels = plain((20, 20, 20), 100)
    pixels[46:54, 46:54] = 220
    region.ingest_ortho(write_raster(tmp_path / "a.tif", pixels, x - 50 * pixel, y + 50 * pixel, pixel, crs))
    raster = read(region, "ortho")
    weights = np.maximum(raster.values[..., 0] - 20.0, 0)
    assert [np.average(axis, weights=weights) for axis in centres(raster.grid)] == pytest.approx(
        [WEST, NORTH], abs=0.02
    )


def test_the_newer_source_is_on_top_until_it_is_removed(region, read, tmp_path):
    old, new = write_raster(tmp_path / "z.tif", plain(RED)), write_raster(tmp_path / "a.tif", plain(BLUE, 5), pixel=2)
    region.ingest_ortho(old)
    region.ingest_ortho(new)
    write_raster(old, plain(GREEN))
    assert region.refresh().counts == {"updated": 1, "unchanged": 1}
    assert read(region, "ortho").at([WEST + 5, WEST + 15], NORTH - 5).tolist() == [list(BLUE), list(GREEN)]
    region.remove_source(region.sources()[1]["id"])
    assert (read(region, "ortho").values == GREEN).all()


def test_a_dated_source_goes_under_later_ones(region, read, tmp_path):
    region.ingest_ortho(write_raster(tmp_path / "new.tif", plain(RED, 10)))
    region.ingest_ortho(write_raster(tmp_path / "old.tif", plain(BLUE)), captured_on=date(2015, 6, 1))
    assert read(region, "ortho").at([WEST + 5, WEST + 15], NORTH - 5).tolist() == [list(RED), list(BLUE)]


def test_only_a_changed_file_changes_its_digest_and_a_deleted_one_stays(region, stores, tmp_path):
    def digests():
        query = "select digest from raster_tile where region_id = %s order by west"
        return stores.db.connection.execute(query, [region._record.id]).fetchall()

    first, second = (write_raster(tmp_path / f"{i}.tif", plain(RED), WEST + 20 * i) for i in range(2))
    region.ingest_ortho(tmp_path)
    before = digests()
    first.unlink()
    write_raster(second, plain(BLUE), WEST + 20)
    region.refresh()
    assert [a == b for a, b in zip(before, digests(), strict=True)] == [True, False]


@pytest.mark.parametrize("bands", [None, "rgbi"])
def test_infrared_tagged_as_alpha_hides_nothing(region, read, tmp_path, bands):
    pixels = plain((100, 100, 100, 60), 8)
    pixels[:4, :, 3] = 0
    report = region.ingest_ortho(write_raster(tmp_path / "a.tif", pixels), bands=bands)
    raster = read(region, "ortho")
    assert raster.valid.sum() == 64 and (raster.values == 100).all()
    assert bool(report.warnings) == (bands is None)


@pytest.mark.parametrize(("opacity", "bands"), [(255, None), (60, "rgba")])
def test_true_alpha_masks(region, read, tmp_path, opacity, bands):
    pixels = plain((100, 100, 100, opacity), 8)
    pixels[:4, :, 3] = 0
    region.ingest_ortho(write_raster(tmp_path / "a.tif", pixels), bands=bands)
    raster = read(region, "ortho", Bounds(WEST, NORTH - 8, WEST + 8, NORTH))
    assert not raster.valid[:4].any() and raster.valid[4:].all() and (raster.values[4:] == 100).all()


def test_band_order_grey_and_palette(new_region, read, tmp_path):
    paletted = write_raster(tmp_path / "p.tif", plain((1,)))
    with rasterio.open(paletted, "r+") as file:
        file.write_colormap(1, {0: (0, 0, 0), 1: GREEN})
    cases = [
        (write_raster(tmp_path / "bgr.tif", plain(RED)), "bgr", BLUE),
        (write_raster(tmp_path / "grey.tif", plain((77,))), None, (77, 77, 77)),
        (paletted, None, GREEN),
    ]
    for path, bands, colour in cases:
        (region := new_region()).ingest_ortho(path, bands=bands)
        assert (read(region, "ortho").values == colour).all()


@pytest.mark.parametrize("as_folder", [True, False])
def test_sixteen_bits_get_one_stretch_for_all_files(region, read, tmp_path, as_folder):
    paths = []
    for number, (low, high) in enumerate([(200, 1000), (1000, 4000)]):
        ramp = np.broadcast_to(np.linspace(low, high, 100).astype(np.uint16)[:, None], (10, 100, 3))
        paths.append(write_raster(tmp_path / f"{number}.tif", ramp, WEST + 100 * number))
    region.ingest_ortho(*([tmp_path] if as_folder else paths))
    row = read(region, "ortho").values[5, :, 0].astype(int)
    assert row[0] == 0 and row[-1] == 255 and row[99] == row[100] and (np.diff(row) >= 0).all()


@pytest.mark.parametrize(("blank", "nodata"), [(0, None), (255, None), (255, 255)])
def test_a_border_shows_what_lies_under_it(region, read, tmp_path, blank, nodata):
    pixels = plain((0, 255, 9), 60)
    pixels[:, :20] = pixels[30:34, 40:44] = blank
    region.ingest_ortho(write_raster(tmp_path / "under.tif", plain(BLUE, 60)))
    region.ingest_ortho(write_raster(tmp_path / "over.tif", pixels, nodata=nodata))
    values = read(region, "ortho").values
    assert (values[:, :20] == BLUE).all() and (values[:30, 20:] == (0, 255, 9)).all()
    assert (values[31, 41] == (blank if nodata is None else BLUE)).all()


def test_a_zipped_jpeg_takes_its_world_file_and_prj(region, read, tmp_path):
    Image.fromarray(plain(GREEN, 64)).save(tmp_path / "a.jpg", quality=95)
    with zipfile.ZipFile(tmp_path / "Lieferung (1).zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "a.jpg", "dop ä/a.JPG")
        archive.writestr("dop ä/a.jgw", f"0.5\r\n0\r\n0\r\n-0.5\r\n{WEST + 0.25}\r\n{NORTH - 0.25}\r\n")
        archive.writestr("dop ä/a.prj", pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))
        archive.writestr("__MACOSX/dop ä/._a.JPG", "")
    assert region.ingest_ortho(tmp_path / "Lieferung (1).zip").complete
    raster = read(region, "ortho")
    assert raster.grid.bounds == (WEST, NORTH - 32, WEST + 32, NORTH)
    assert np.abs(raster.values.astype(int) - GREEN).max() <= 2


def test_jpeg_2000_and_a_large_file_in_strips(new_region, read, tmp_path, monkeypatch):
    monkeypatch.setattr("urbanloc.ingest.rasters.gdal.CACHE_BYTES", 200_000)
    pixels = texture(200, 200)
    profiles = {"a.jp2": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}, "a.tif": {"compress": "lzw"}}
    for name, profile in profiles.items():
        (region := new_region()).ingest_ortho(write_raster(tmp_path / name, pixels, WEST + 100, **profile))
        assert (read(region, "ortho").values == pixels).all()


def test_it_is_clipped_to_the_area(new_region, read, tmp_path):
    to_degrees = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform
    bbox = (*to_degrees(WEST + 50, NORTH - 150), *to_degrees(WEST + 150, NORTH - 50))
    region = new_region(bbox=bbox, crs=UTM)
    write_raster(tmp_path / "in.tif", plain(RED, 200))
    far = write_raster(tmp_path / "out.tif", plain(RED), WEST + 9000)
    assert region.ingest_ortho(tmp_path).counts == {"added": 1, "outside": 1}
    raster = read(region, "ortho", Bounds(WEST, NORTH - 200, WEST + 200, NORTH))
    points = shapely.points(*to_degrees(*centres(raster.grid)))
    assert raster.valid[shapely.box(*bbox).contains(points)].all()
    assert shapely.distance(shapely.box(*bbox), points[raster.valid]).max() < 2e-5
    with pytest.raises(InputError, match="no data inside the area"):
        region.ingest_ortho(far)


def test_bad_files_are_named_and_the_rest_go_in(region, tmp_path):
    good = write_raster(tmp_path / "good.tif", texture(200, 200))
    (tmp_path / "cut.tif").write_bytes(good.read_bytes()[:50_000])
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    (tmp_path / "closed.ecw").write_bytes(b"e\x02")
    write_raster(tmp_path / "heights.tif", level(5))
    write_raster(tmp_path / "nowhere.tif", plain(RED), crs=None)
    write_raster(tmp_path / "elsewhere.tif", plain(RED), 500_000, 4_000_000, crs="EPSG:32654").rename(
        tmp_path / "x.tif"
    )
    Image.fromarray(plain(RED)).save(tmp_path / "preview.png")
    rasterio.shutil.copy(good, tmp_path / "pointer.vrt", driver="VRT")
    shutil.move(tmp_path / "pointer.vrt", tmp_path / "pointer.tif")
    report = region.ingest_ortho(tmp_path)
    causes = dict(problem.removeprefix(f"{tmp_path}/").split(": ", 1) for problem in report.problems)
    expected = {
        "cut.tif": "damaged",
        "cut.zip": "cannot be read",
        "closed.ecw": "Convert it",
        "heights.tif": "ingest dsm",
        "nowhere.tif": "--crs",
        "x.tif": "too far",
        "preview.png": "world file",
        "pointer.tif": "not a raster",
    }
    assert report.counts["added"] == 1 and causes.keys() == expected.keys()
    assert [name for name in expected if expected[name] not in causes[name]] == []


def test_a_damaged_update_loses_nothing(region, read, tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels := texture(200, 200))
    region.ingest_ortho(path)
    path.write_bytes(path.read_bytes()[:50_000])
    assert "a.tif: it is damaged" in region.refresh().problems[0]
    assert (read(region, "ortho").values == pixels).all()
