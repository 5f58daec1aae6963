"""Tags as devices and tools really write them."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, Base

from tests.ingest.photos.make import DJI, GPANO, cameras, packet, photo, save
from urbanloc.geo.attitude import to_rotations
from urbanloc.ingest.tags import read_tags

EXIF, PIX4D = "http://ns.adobe.com/exif/1.0/", "http://pix4d.com/camera/1.0/"
AUTEL, PARROT = "http://www.autelrobotics.com/drone/1.0", "http://www.parrot.com/drone-parrot/1.0/"
GIMBAL = {"GimbalYawDegree": 40, "GimbalPitchDegree": -60, "GimbalRollDegree": 0}
TILTED = {"heading": 40, "pitch": -60, "roll": 0}
MAPILLARY = {"MAPLatitude": -48.137, "MAPLongitude": 11.575, "MAPCompassHeading": {"TrueHeading": 40}}
SKYDIO = (
    b'<rdf:Description xmlns:s="https://www.skydio.com/drone-skydio/1.0/"><s:CameraOrientationNED rdf:parseType='
    b'"Resource"><s:Yaw>40</s:Yaw><s:Pitch>-60</s:Pitch><s:Roll>0</s:Roll></s:CameraOrientationNED></rdf:Description>'
)
EOS = {Base.FocalLength: 24.0, Base.FocalPlaneXResolution: 6834.0, Base.FocalPlaneResolutionUnit: 2}
ZOOMED = {Base.FocalLengthIn35mmFilm: 48, Base.DigitalZoomRatio: 2.0}

CASES = {
    "gimbal of zeros": (
        {"xmp": packet(DJI, **dict.fromkeys(GIMBAL, "+0.00"), FlightYawDegree=-95)},
        {"heading": 265, "pitch": None, "roll": None},
    ),
    "barometer": ({"xmp": packet(DJI, RelativeAltitude="+119.70")}, {"barometer_m": 119.7}),
    "16:9 from a 4:3 sensor": (
        {"size": (160, 90), "tags": {Base.Make: "DJI"}, "exif": {Base.FocalLengthIn35mmFilm: 24}},
        {"camera_params": [24 / 43.266615306 * 200, 80, 45]},
    ),
    "new namespace": ({"xmp": packet("http://www.uav.com/drone-dji/1.0/", **GIMBAL)}, TILTED),
    "unknown namespace": ({"xmp": packet("urn:new", **GIMBAL).replace(b"v:", b"drone-dji:")}, TILTED),
    "repeated attribute": ({"xmp": packet(DJI, **GIMBAL).replace(b" v:Gim", b' v:A="1" v:Gim')}, TILTED),
    "autel": ({"xmp": packet(AUTEL, **GIMBAL)}, TILTED),
    "parrot": ({"xmp": packet(PARROT, CameraYawDegree=40, CameraPitchDegree=-60, CameraRollDegree=0)}, TILTED),
    "skydio": ({"xmp": SKYDIO}, TILTED),
    "impossible pitch": ({"xmp": packet(DJI, **GIMBAL | {"GimbalPitchDegree": 655})}, {"heading": 40, "pitch": None}),
    "no hemisphere": (
        {"at": (115.5, 8.25), "gps": {GPS.GPSLatitudeRef: ""}, "xmp": packet(DJI, GpsLatitude=-8.25, Longitude=115.5)},
        {"lat": -8.25},
    ),
    "whole seconds": (
        {"at": (11.575, 48 + 493 / 3600), "xmp": packet(DJI, GpsLatitude=48.1370512, GpsLongitude=11.5751034)},
        {"lon": 11.5751034, "lat": 48.1370512},
    ),
    "corrected by a tool": ({"xmp": packet(DJI, GpsLatitude=48.2370512, GpsLongitude=11.5751034)}, {"lat": 48.1}),
    "xmp alone": (
        {"at": None, "xmp": packet(EXIF, GPSLatitude="33,52.2S", GPSLongitude="151,12.6E", GPSAltitude="250/10")},
        {"lon": 151.21, "lat": -33.87, "alt": 25},
    ),
    "description": (
        {"at": (0, 0), "tags": {Base.ImageDescription: json.dumps(MAPILLARY)}},
        {"lon": 11.575, "lat": -48.137, "heading": 40},
    ),
    "track and depth": (
        {"gps": {GPS.GPSTrack: 137.0, GPS.GPSAltitude: 12.0, GPS.GPSAltitudeRef: b"\x03"}},
        {"heading": 137, "accuracy_deg": 45, "alt": -12},
    ),
    "track at rest": ({"gps": {GPS.GPSTrack: 137.0, GPS.GPSSpeed: 0.0}}, {"heading": None}),
    "altitude of 0": ({"gps": {GPS.GPSAltitude: 0.0}, "xmp": packet(DJI, AbsoluteAltitude=52)}, {"alt": 52}),
    "heading of 0": (
        {"gps": {GPS.GPSImgDirection: 137.0}, "xmp": packet(GPANO, PoseHeadingDegrees=0)},
        {"heading": 137},
    ),
    "strip": (
        {"size": (400, 100), "xmp": packet(GPANO, ProjectionType="equirectangular")},
        {"camera_params": [400, 200, 0, 50]},
    ),
    "360 camera": (
        {"size": (400, 200), "tags": {Base.Make: "RICOH", Base.Model: "RICOH THETA Z1"}},
        {"camera_model": "EQUIRECTANGULAR"},
    ),
    "2:1 phone": ({"size": (400, 200), "tags": {Base.Make: "samsung"}}, {"camera_model": "SIMPLE_PINHOLE"}),
    "resized, tags kept": (
        {"size": (150, 100), "exif": EOS | {Base.ExifImageWidth: 6000, Base.ExifImageHeight: 4000}},
        {"camera_params": [24 * 6834 / 25.4 / 40, 75, 50], "camera_source": "exif"},
    ),
    "resized, size rewritten": (
        {"size": (1500, 1000), "exif": EOS | {Base.ExifImageWidth: 1500, Base.ExifImageHeight: 1000}},
        {"camera_params": [0.7 * np.hypot(1500, 1000), 750, 500], "camera_source": "guess"},
    ),
    "zoom omitted": (
        {"size": (72, 48), "tags": {Base.Make: "Google"}, "exif": ZOOMED | {Base.FocalLengthIn35mmFilm: 24}},
        {"camera_params": [96, 36, 24]},
    ),
    "zoom included": (
        {"size": (72, 48), "tags": {Base.Make: "Apple"}, "exif": ZOOMED},
        {"camera_params": [96, 36, 24]},
    ),
}


@pytest.mark.parametrize(("arguments", "expected"), CASES.values(), ids=CASES)
def test_tags_give_the_right_values(arguments, expected):
    tags = read_tags(photo(**arguments))
    for name, value in expected.items():
        assert getattr(tags, name) == pytest.approx(value, abs=1e-7), name


def test_pix4d_rolls_about_the_direction_of_flight():
    tags = read_tags(photo(xmp=packet(PIX4D, Yaw=0, Pitch=0, Roll=15)))
    _, down, forward = to_rotations(np.array([[tags.heading, tags.pitch, tags.roll]]))[0]
    assert forward == pytest.approx((-np.sin(np.radians(15)), 0, -np.cos(np.radians(15))), abs=1e-6)
    assert down == pytest.approx((0, -1, 0), abs=1e-6)


@pytest.mark.parametrize(("turns", "model"), [(1, "EQUIRECTANGULAR"), (0.7, "SIMPLE_PINHOLE")])
def test_an_untagged_panorama_is_known_by_its_seam(turns, model):
    y, x = np.mgrid[:200, :400]
    pixels = (128 + 100 * np.sin(2 * np.pi * turns * x / 400 + y / 20)).astype(np.uint8)
    assert read_tags(photo(image=Image.fromarray(pixels))).camera_model == model


def test_a_frozen_gps_clock_does_not_move_times_in_any_zone(region, tmp_path):
    fix, minutes = datetime(2024, 5, 6, 23, 50, tzinfo=UTC), (0, 10, 14, 16, 20, 30, 75)
    zones, clock = (-11, -9.5, -3.5, 0, 2, 5.5, 5.75, 12.75, 14), {GPS.GPSTimeStamp: (23.0, 50.0, 0.0)}
    for zone in zones:
        for minute in minutes:
            time = f"{fix + timedelta(hours=zone, minutes=minute):%Y:%m:%d %H:%M:%S}"
            save(tmp_path / f"{zone}/{minute:02}.jpg", time=time, gps=clock | {GPS.GPSDateStamp: "2024:05:06"})
    region.ingest_photos(tmp_path)
    assert cameras(region).captured_at.tolist() == [fix + timedelta(minutes=minute) for minute in minutes] * len(zones)


def test_a_camera_that_always_faces_north_has_no_compass(region, tmp_path):
    for index in range(6):
        save(tmp_path / f"none/{index}.jpg", gps={GPS.GPSImgDirection: 0.0})
        save(tmp_path / f"true/{index}.jpg", gps={GPS.GPSImgDirection: float(index)})
    region.ingest_photos(tmp_path)
    assert cameras(region).heading.fillna(-1).tolist() == [-1] * 6 + [*range(6)]


def test_an_altitude_of_zero_counts_only_by_the_sea(region, tmp_path):
    for folder, other in {"inland": 520.0, "none": 0.0, "shore": 1.0}.items():
        for index, alt in enumerate((0.0, other)):
            save(tmp_path / f"{folder}/{index}.jpg", gps={GPS.GPSAltitude: alt})
    region.ingest_photos(tmp_path)
    assert cameras(region).alt.fillna(-1).tolist() == [-1, 520, -1, -1, 0, 1]
