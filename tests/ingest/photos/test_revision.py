"""Altitudes in the region's reference, and photos that an older version read."""

import pytest
from PIL.ExifTags import GPS

from tests.ingest.photos.make import DJI, cameras, packet, save
from tests.ingest.rasters.samples import level, write_raster
from tests.ingest.rasters.test_heights import EGM96, write_geoid
from urbanloc.ingest import photo_reading
from urbanloc.ingest.tags import read_tags


@pytest.fixture
def mixed(tmp_path):
    for name in ("rtk", "rtk listed", "rtk uncorrected"):
        xmp = packet(DJI, RtkFlag=16 if "uncorrected" in name else 50)
        save(tmp_path / f"photos/{name}.jpg", gps={GPS.GPSAltitude: 545.0}, xmp=xmp)
    save(tmp_path / "photos/phone.jpg", gps={GPS.GPSAltitude: 500.0, GPS.GPSAltitudeRef: b"\0"})
    (tmp_path / "photos/cameras.csv").write_text("name,alt\nrtk listed.jpg,501\n")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("heights", "expected"), [("EPSG:5773", [500, 501, 500, 500]), ("ellipsoid", [545, 501, 545, 545])]
)
def test_altitudes_are_converted_where_there_is_a_grid(new_region, cli, mixed, tmp_path, heights, expected):
    region = new_region(heights=heights)
    write_geoid(tmp_path / "proj" / "us_nga_egm96_15.tif")
    cli("ingest", "photos", region.name, mixed, PROJ_USER_WRITABLE_DIRECTORY=str(tmp_path / "proj"))
    assert cameras(region).alt.tolist() == pytest.approx(expected)


def test_altitudes_that_cannot_be_converted_are_unknown(region, mixed, tmp_path):
    assert "needs the grid" in region.ingest_photos(mixed).warnings[0]
    assert cameras(region).alt.fillna(-1).tolist() == [-1, 501, 545, 545]
    report = region.ingest_dsm(write_raster(tmp_path / "dsm.tif", level(500), crs=EGM96))
    assert any("The altitudes of 2 photos count as unknown" in warning for warning in report.warnings)
    assert cameras(region).alt.fillna(-1).tolist() == [500, 501, -1, -1]


def test_a_refresh_corrects_what_an_older_version_misread(region, stores, tmp_path, monkeypatch):
    def misread(data):
        return read_tags(data).model_copy(update={"version": 1, "lat": 48.1, "heading": 0.0})

    for index in range(8):
        at = (11.5 + index * 1e-4, 48.101)
        save(tmp_path / f"{index}.jpg", at=at, time=f"2024:05:01 10:00:0{index}", xmp=packet(DJI, FlightYawDegree=90))
    (tmp_path / "cameras.csv").write_text("name,heading\n0.jpg,0\n1.jpg,33\n")
    with monkeypatch.context() as patch:
        patch.setattr(photo_reading, "read_tags", misread)
        region.ingest_photos(tmp_path)
    before = cameras(region)
    (tmp_path / "7.jpg").unlink()
    stores.db.execute("sources.unsettle", region=region._record.id)

    assert region.refresh().counts == {"tags updated": 8, "unchanged": 7}
    after = cameras(region)
    assert after.id.tolist() == before.id.tolist()
    assert after.heading.tolist() == [0, 33] + [90] * 6
    assert after.geometry.y.tolist() == pytest.approx([48.101] * 8, abs=1e-7)
    assert region.ingest_photos(tmp_path).counts == {"unchanged": 7}
