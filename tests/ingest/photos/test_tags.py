import io
import math
import random
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.ExifTags import GPS, Base
from PIL.TiffImagePlugin import IFDRational

from tests.ingest.photos.make import DJI, GPANO, packet, photo
from urbanloc.errors import InputError
from urbanloc.geo.frame import Frame
from urbanloc.ingest import pixels
from urbanloc.ingest.tags import read_tags
from urbanloc.vision.camera import Camera

UNDO = {2: 2, 3: 3, 4: 4, 5: 5, 6: 8, 7: 7, 8: 6}


def turned(image, orientation):
    """The pixels that a camera stores for this view under this orientation."""
    image = image.copy()
    image.getexif()[Base.Orientation] = UNDO.get(orientation, 1)
    return Image.fromarray(np.asarray(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_gives_the_same_ray_to_a_marker(kind, orientation):
    view = np.zeros((96, 128, 3), np.uint8)
    view[16:24, 96:104] = 255
    stored = turned(Image.fromarray(view), orientation)
    data = photo(image=stored, kind=kind, tags={Base.Orientation: orientation}, exif={Base.FocalLengthIn35mmFilm: 28})
    tags, decoded = read_tags(data), pixels.decode(data, 64, gray=True)
    assert (tags.width, tags.height, decoded.shape) == (128, 96, (48, 64))
    camera = Camera.from_colmap(tags.camera_model, tags.camera_params, tags.width, tags.height).resized(64, 48)
    ray = camera.rays(np.argwhere(decoded > 128).mean(axis=0)[::-1] + 0.5)[0]
    assert ray[:2] / ray[2] * 28 / math.hypot(36, 24) * 160 == pytest.approx((36, -28), abs=0.5)
    found_at = np.argwhere(np.asarray(stored)[..., 0]).mean(axis=0)[::-1] + 0.5
    assert pixels.upright(found_at / stored.size, orientation) * (128, 96) == pytest.approx((100, 20))


def test_shrinking_keeps_positions_when_the_size_is_not_a_multiple_of_eight():
    view = np.zeros((601, 801), np.uint8)
    view[520:560, 720:760] = 255
    small = pixels.decode(photo(image=Image.fromarray(view)), 100, gray=True).astype(float)
    columns = small.sum(axis=0) * (small.sum(axis=0) > 40)
    assert np.average(np.arange(100) + 0.5, weights=columns) == pytest.approx(740 / 8.01, abs=0.1)


def test_sixteen_bit_pixels_are_stretched_and_not_clipped():
    ramp = Image.fromarray(np.tile(np.linspace(1000, 4000, 64).astype(np.uint16), (8, 1)))
    assert pixels.decode(photo(image=ramp, kind="PNG"), gray=True)[0, [0, 32, -1]] == pytest.approx(
        [0, 129, 255], abs=2
    )


def test_south_west_and_below_sea_level_are_negative():
    tags = read_tags(photo((-70.5, -(33 + 52 / 60)), gps={GPS.GPSAltitude: 12.0, GPS.GPSAltitudeRef: b"\x01"}))
    assert (tags.lon, tags.lat, tags.alt) == pytest.approx((-70.5, -33.8667, -12), abs=1e-4)


def test_zero_denominators_and_zero_values_count_as_absent():
    gps = {GPS.GPSAltitude: IFDRational(0, 0), GPS.GPSDOP: 0.0}
    tags = read_tags(photo(gps=gps, time="0000:00:00 00:00:00", exif={Base.FocalLengthIn35mmFilm: 0}))
    assert (tags.alt, tags.accuracy_m, tags.captured_at, tags.camera_source) == (None, None, None, "guess")
    assert tags.lon == pytest.approx(11.5)


@pytest.mark.parametrize("as_elements", [False, True])
@pytest.mark.parametrize("angles", [("+30.0", "-90.0", "+0.0"), ("-150", "-900/10", "180")])
def test_both_spellings_of_a_nadir_shot_look_down_with_the_top_at_azimuth_30(angles, as_elements):
    values = dict(zip(("GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"), angles, strict=True))
    tags = read_tags(photo((9, 48), xmp=packet(DJI, as_elements, FlightYawDegree=77, **values)))
    _, down, forward = Frame("EPSG:32632").rotations(9, 48, [tags.heading, tags.pitch, tags.roll])[0]
    assert forward == pytest.approx((0, 0, -1), abs=1e-6)
    assert -down == pytest.approx((0.5, math.sqrt(3) / 2, 0), abs=1e-6)


def test_dji_position_accuracy_and_calibration_of_a_resized_photo():
    values = {"GpsLongtitude": "+8.5", "GpsLatitude": "-3.25", "AbsoluteAltitude": "+120.5", "RtkFlag": 50}
    values |= {"RtkStdLon": 0.01, "RtkStdLat": 0.02, "CalibratedOpticalCenterX": 2000}
    values["DewarpData"] = "2020-01-01;3000,3010,10,-20,-0.2,0.1,0.001,0.002,-0.03"
    tags = read_tags(photo(None, xmp=packet(DJI, **values), size=(400, 300)))
    assert (tags.lon, tags.lat, tags.alt, tags.accuracy_m) == (8.5, -3.25, 120.5, 0.04)
    assert tags.camera_params == pytest.approx([300, 301, 201, 148, -0.2, 0.1, 0.001, 0.002, -0.03, 0, 0, 0])
    assert read_tags(photo(xmp=packet(DJI, DewarpFlag=1, **values))).camera_model == "SIMPLE_PINHOLE"


def test_pix4d_counts_pitch_from_straight_down():
    assert read_tags(photo(xmp=packet("http://pix4d.com/camera/1.0/", Pitch=38, Yaw=-10))).pitch == -52


def test_a_panorama_is_known_by_its_tags_and_rescaled_with_its_pixels():
    crop = {"FullPanoWidthPixels": 8000, "FullPanoHeightPixels": 4000, "CroppedAreaImageWidthPixels": 4000}
    crop |= {"CroppedAreaLeftPixels": 1000, "CroppedAreaTopPixels": 1500, "PoseHeadingDegrees": 90}
    tags = read_tags(photo(xmp=packet(GPANO, ProjectionType="equirectangular", **crop), size=(400, 100)))
    assert (tags.camera_model, tags.camera_params, tags.heading) == ("EQUIRECTANGULAR", [800, 400, 100, 150], 90)
    assert read_tags(photo(size=(120, 60))).camera_model == "SIMPLE_PINHOLE"


GPS_CLOCK = {GPS.GPSDateStamp: "2024:05:01", GPS.GPSTimeStamp: (10.0, 0.0, 2.0)}


@pytest.mark.parametrize(
    ("arguments", "second"),
    [
        ({"time": "2024:05:01 10:00:00"}, 0),
        ({"time": "2024:05:01 12:00:00", "exif": {Base.OffsetTimeOriginal: "+02:00"}}, 0),
        ({"time": "2024:05:01 15:30:00", "gps": GPS_CLOCK}, 0),
        ({"tags": {Base.DateTime: "2026:01:01 00:00:00"}, "gps": GPS_CLOCK}, 2),
    ],
)
def test_capture_time_is_in_utc(arguments, second):
    assert read_tags(photo(**arguments)).captured_at == datetime(2024, 5, 1, 10, 0, second, tzinfo=UTC)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_credit_keeps_its_accents(encoding):
    assert read_tags(photo(tags={Base.Copyright: "© Città".encode(encoding)})).licence == "© Città"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_photo_with_damaged_tags_is_read_or_refused_and_never_crashes():
    arguments = {"time": "2024:05:01 10:00:00", "gps": GPS_CLOCK, "tags": {Base.Orientation: 6, Base.XResolution: 72.0}}
    originals = [photo(kind=kind, size=(24, 16), **arguments) for kind in ("JPEG", "WEBP", "PNG")]
    chance, read = random.Random(0), 0
    for _ in range(1500):
        data = bytearray(chance.choice(originals))
        for _ in range(chance.randint(1, 5)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 2, 3, 4, 5, 7, 10, 255])
        try:
            tags = read_tags(bytes(data))
        except InputError:
            continue
        assert pixels.decode(bytes(data)).shape == (tags.height, tags.width, 3)
        read += 1
    assert read > 300


def test_too_many_pixels_are_refused_before_decoding():
    data = io.BytesIO()
    Image.new("L", (8, 8)).save(data, "JPEG")
    huge = data.getvalue().replace(b"\x08\x00\x08\x00\x08\x01", b"\x08\xf0\x00\xf0\x00\x01")
    with pytest.raises(InputError, match="250 megapixels"):
        read_tags(huge)


def test_a_magnetic_heading_is_turned_to_true_north_or_trusted_less():
    def heading(reference, at):
        compass = {GPS.GPSImgDirection: 350, GPS.GPSImgDirectionRef: reference}
        tags = read_tags(photo(at=at, time="2020:06:01 10:00:00", gps=compass))
        return tags.heading, tags.accuracy_deg

    wellington, sao_paulo = (174.78, -41.29), (-46.63, -23.55)
    assert heading("M", wellington) == (pytest.approx(12.7, abs=0.3), None)
    assert heading("M", sao_paulo) == (pytest.approx(328.5, abs=0.3), None)
    assert heading("T", wellington) == (350, None)
    assert heading("M", None) == (350, 30)
