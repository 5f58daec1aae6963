from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL.ExifTags import Base

from tests.ingest.photos.make import cameras, photo, save, street
from urbanloc.errors import InputError
from urbanloc.ingest import pixels
from urbanloc.ingest.cameras_csv import read_cameras
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.tags import read_tags
from urbanloc.vision.camera import Camera

CLEAN = "name,lon,lat,alt,captured_at\nsüd/a.jpg,11.5,-48.25,1520.5,2024-05-13T10:00:00Z\n"


def read(tmp_path, content):
    (tmp_path / "cameras.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cameras(tmp_path / "cameras.csv")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("ü", "u\u0308"),
        "Survey of May\n\n" + CLEAN + ",,,,\n" + CLEAN,
        "sep=;\nName;Longitude;Latitude;Altitude;Captured at\nsüd\\a.jpg;11,5;-48,25;1.520,5;13.05.2024 10:00\n",
        '"name", "lon", "lat", "alt", "captured_at"\n"./süd/a.jpg", "11.5°", "\u221248.25", "1,520.5", "1715594400000"',
        CLEAN.replace("2024-05-13T10:00:00Z", "5/13/2024 10:00 AM"),
        CLEAN.replace("2024-05-13T10:00:00Z", "2024:05:13 12:00:00 UTC+2"),
        CLEAN.replace("2024-05-13T10:00:00Z", "202405131000"),
        CLEAN.replace("11.5,-48.25,1520.5", "11°30'E,S 48° 15' 00.0\u2033,1 520.5 m"),
        CLEAN.replace("11.5,-48.25,1520.5", "\uff11\uff11\uff0e\uff15,48.25 S,1'520.5").replace("g,", "g\0\0,"),
        CLEAN.replace("_at\n", "_at\n,[deg],[deg],[m],\n") + "Total,11.5,-48.25,1520.5,\n,,,,\n",
    ],
)
def test_every_way_of_saving_gives_the_same_values(tmp_path, content):
    time = datetime(2024, 5, 13, 10, tzinfo=UTC)
    assert read(tmp_path, content) == {"süd/a.jpg": {"lon": 11.5, "lat": -48.25, "alt": 1520.5, "captured_at": time}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header row"),
        (b"PK\x03\x04\x00\x00\x00\xff\x00", "not a text table"),
        ("name,lon,lat\na,691000,5334000", "line 2: lon is 691000, outside -180 to 180"),
        ("name,lon,lat\na,11,5,48,1", "more cells than the header"),
        ("name,lon,lat\na,11.5,", "lon and lat must be given together"),
        ("name,lon,lat\na,1 34.5,48", "not a number"),
        ("name,lon,lat\na,48°N,11°E", "no such angle"),
        ("name,width\na,100", "width and height must be given together"),
        ("name,lon,longitude\na,1,2", "more than one column for lon"),
        ("name,alt\na,1\na,2", "line 3: a is listed twice"),
        ("name,alt\na,#DIV/0!", "not a number"),
        ('name,alt,heading\na,"1,520",0.5', "decimals or thousands"),
        ("name;alt;heading\na;1.520;0,5", "decimals or thousands"),
        ('name,sequence\na,"first\nb,second\n', "line 2: a quote is opened and never closed"),
        ("name,captured_at\na,01/02/2024", "the day or the month may come first"),
        ("name,captured_at\na,10:00:00", "has no year"),
        ("name,captured_at\na,2024-05-13 10:00 IST", "write its offset"),
        ("name,camera_model,camera_params\na,PINHOLE,1 2 3", "PINHOLE takes 4 parameters"),
        ("name,camera_model,camera_params\na,BROWN,1 2 3", "'BROWN' is not supported"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"cameras\.csv.*{cause}"):
        read(tmp_path, content)


def test_it_overrides_tags_and_removing_it_restores_them(region, tmp_path):
    table = street(tmp_path, 3) / "Cameras.CSV"
    table.write_text("name,lon,lat,heading,acuracy\n00.JPG,11.5,48.1001,45,1\n01,0,0,,\ngone.jpg,,,,\n")
    misspelt, unmatched = region.ingest_photos(tmp_path).warnings
    assert "not read: acuracy" in misspelt
    assert "gone.jpg" in unmatched
    assert cameras(region).geom.y.tolist() == pytest.approx([48.1001, 48.1, 48.1], abs=1e-7)
    assert cameras(region).heading["00.jpg"] == 45
    table.unlink()
    assert +region.refresh(accept=True).counts == {"updated": 1, "unchanged": 2}
    assert cameras(region).geom.y.tolist() == pytest.approx([48.1] * 3, abs=1e-7)


def test_a_broken_table_changes_nothing(region, tmp_path):
    region.ingest_photos(street(tmp_path, 2))
    before = cameras(region)
    (tmp_path / "cameras.csv").write_text("name,alt\n00.jpg,5\n01.jpg,high\n")
    assert "line 3" in region.refresh().problems[0]
    assert cameras(region).equals(before)


def described(folder, row, **arguments):
    data = photo(**arguments)
    (folder / "a.jpg").write_bytes(data)
    (folder / "cameras.csv").write_text(f"name,camera_model,camera_params,width,height\na.jpg,{row}\n")
    tags = PhotoFolder(folder).describe("a.jpg", read_tags(data))
    return Camera.from_colmap(tags.camera_model, tags.camera_params, tags.width, tags.height)


def test_a_calibration_is_scaled_from_its_stated_size(tmp_path):
    assert described(tmp_path, "SIMPLE_PINHOLE,700 400 300,800,600").lens[:4] == pytest.approx((70, 70, 40, 30))
    assert described(tmp_path, "SIMPLE_PINHOLE,70 40 42").lens[:4] == (70, 70, 40, 42)


@pytest.mark.parametrize("row", ["700 400 300", "0.8 0.5 0.5", "100 60 45", "700 400 225,800,450"])
def test_a_calibration_for_other_pixels_is_refused(tmp_path, row):
    with pytest.raises(InputError, match="do not fit 80 x 60"):
        described(tmp_path, f"SIMPLE_PINHOLE,{row}")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_calibration_of_the_stored_pixels_is_turned_with_them(tmp_path, orientation):
    params = [70, 72, 41, 28, -0.1, 0.02, 0.01, -0.02]
    upright = described(tmp_path, f"OPENCV,{' '.join(map(str, params))}", tags={Base.Orientation: orientation})
    points = np.random.default_rng(0).random((20, 2))
    before = Camera.from_colmap("OPENCV", params, 80, 60).rays(points * (80, 60))
    after = upright.rays(pixels.upright(points, orientation) * (60, 80))
    assert after @ after.T == pytest.approx(before @ before.T, abs=1e-9)


def test_rows_may_be_in_subfolders_or_give_whole_paths(region, tmp_path):
    first, second = save(tmp_path / "a" / "1.jpg"), save(tmp_path / "b" / "1.jpg")
    (first.parent / "cameras.csv").write_text("name,alt\n1.jpg,5\n")
    (tmp_path / "cameras.csv").write_text(f"name,alt\n{second},7\n")
    region.ingest_photos(tmp_path)
    assert cameras(region).alt.tolist() == [5, 7]


@pytest.mark.parametrize("name", ["İstanbul", "€ 5", "São Paulo", "東京"])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, name):
    assert read(tmp_path, f"name,alt\n{name},\u221248.2\n") == {name: {"alt": -48.2}}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.integers(-179 * 36_000, 179 * 36_000), st.integers(-9999, 99_999), st.sampled_from(".,"))
def test_a_position_is_the_same_in_every_notation(tmp_path_factory, tenths, decimetres, mark):
    minutes, seconds = divmod(abs(tenths), 600)
    angle = f"{minutes // 60}°{minutes % 60}'{seconds / 10}\u2033{'W' if tenths < 0 else 'E'}"
    alt = f"{decimetres / 10:_.1f}".replace("_", "\u00a0")
    text = f"name;lon;lat;alt\na;{angle};1;{alt}\nb;{tenths / 36_000:.9f};1;{decimetres / 10}\n".replace(".", mark)
    for row in read(tmp_path_factory.mktemp("table"), text).values():
        assert row == pytest.approx({"lon": tenths / 36_000, "lat": 1, "alt": decimetres / 10}, abs=1e-9)
