"""Tracks in each format, and the positions that photos take from them."""

import numpy as np
import pyproj
import pytest
from PIL.ExifTags import Base

from tests.ingest.photos import films
from tests.ingest.photos.films import LAT, START, gpx, lon_at, metres_of, nmea, sentence, steady
from tests.ingest.photos.make import cameras, save
from urbanloc.errors import InputError
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tracks.formats import read_track

TO_UTM = pyproj.Transformer.from_crs(4326, 25832, always_xy=True)


def read(tmp_path, content, name="track.txt"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_track(Stored.at(tmp_path / name))


def shoot(folder, clock="10:00", **tags):
    """Photos without GPS, 10 s, 20 s and 30 s into the drive."""
    for second in (10, 20, 30):
        save(folder / f"{second}.jpg", at=None, time=f"2024:05:01 {clock}:{second}", **tags)
    return folder


def assert_on_the_drive(region):
    found = cameras(region)
    assert metres_of(found.geometry.x).tolist() == pytest.approx([50, 100, 150], abs=0.02)
    assert [time.timestamp() - START for time in found.captured_at] == [10, 20, 30]


def test_nmea_is_read_through_noise_a_void_fix_and_midnight(tmp_path):
    ticks = range(16 * 3600 - 2, 16 * 3600 + 3)
    lines = nmea(lambda t: 5 * (t - ticks[0]), ticks, quality=4).splitlines(True)
    lines[4] = lines[4].replace(",N,011", ",N,012")  # Its checksum is now wrong, so RMC stands in.
    del lines[7]
    void = sentence("GNRMC,235950.00,V,,,,,,,060180,,,N")
    track = read(tmp_path, void.encode() + b"\xb5b\x01\x81\x00".join(map(str.encode, lines)) + b"$GNGGA,000003.00,48")
    assert (track.fixes["seconds"] - START).tolist() == list(ticks)
    assert metres_of(track.fixes["lon"]) == pytest.approx([0, 5, 10, 15, 20], abs=0.01)
    assert (track.fixes["alt"][0], track.fixes["accuracy_m"][0]) == (520, 0.05)


@pytest.mark.parametrize(
    ("line", "more"),
    [
        (
            "[latitude: {lat}] [longitude: {lon}] [rel_alt: 80.0 abs_alt: 600.5] [gb_yaw: 9 gb_pitch: -90 gb_roll: 0]",
            600.5,
        ),
        ("HOME(11.4,48.0) 2017.8.5 14:11:51\nGPS({lon},{lat},16) BAROMETER:80.0\nISO:100", None),
        ("GPS({lat},{lon},0.0M) BAROMETER:80.0M", None),
        ("F/5.6, GPS ({lon}, {lat}, 15), HOME (11.4, 48.0, -57.98m), D 6.7m, H 80.00m, H.S 0.00m/s", None),
    ],
)
def test_the_dialects_of_dji_subtitles(tmp_path, line, more):
    cues = (
        f"{t + 1}\n00:00:0{t},500 --> 00:00:0{t + 1},500\n{line.format(lat=LAT, lon=lon_at(5 * t))}\n\n"
        for t in range(3)
    )
    track = read(tmp_path, "".join(cues).replace("\n", "\r\n").encode("utf-16"))
    (fix,) = track.at(np.array([2.0]), 0)
    assert (metres_of(fix["lon"]), fix["lat"], fix.get("alt")) == (pytest.approx(7.5, abs=0.01), LAT, more)
    assert not track.is_dated and track.fixes["height"].tolist() == [80] * 3


def test_every_public_log_is_read_or_refused_with_its_cause(data):
    causes = {"hero7.raw": "cut out of its video", "hero11.raw": "cut out of its video", "mavic_air.SRT": "no GPS"}
    places = {"air2s": (2.234, 41.425), "mavic_air2": (2.162, 41.421), "p4_rtk": (-58.852, -34.238)}
    places |= {"p4p_sample": (8.209, 47.469), "mix_p4rtk_mavic2pro": (-59.409, -34.650)}
    for path in (data / "formats/telemetry").iterdir():
        if path.name in causes:
            with pytest.raises(InputError, match=causes[path.name]):
                read_track(Stored.at(path))
        else:
            first = read_track(Stored.at(path)).fixes[0]
            assert (first["lon"], first["lat"]) == pytest.approx(places.get(path.stem, (149.025, -20.253)), abs=2e-3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<gpx><trk><trkseg><trkpt lat="48" lon="11"/></trkseg></trk></gpx>', "no track points with a time"),
        ('<gpx><trk><trkseg><trkpt lat="48" lon=', "not whole"),
        (nmea().replace("RMC", "GLL"), "no date"),
        ("lon,lat\n11,48\n", "needs the columns time"),
        ("time,lon,lat\n45433.33333,11,48\n45433.33334,11,48.0001\n", "a spreadsheet's days"),
        ("time,x,y\n0,686000,5330000\n", "need a CRS"),
    ],
)
def test_a_track_that_cannot_be_used_says_why(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"track\.txt: .*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "row", ["21/05/2024;08:00:0{t}", "5/21/2024;8:00:0{t} AM", "2024-05-21;2024-05-21 08:00:0{t}", ";1.71627840{t}e+09"]
)
def test_a_trajectory_has_its_date_in_any_order_and_column(tmp_path, row):
    track = read(tmp_path, "Date;Time;lon;lat\n" + "".join(f"{row.format(t=t)};11.5;48.1000{t}\n" for t in range(3)))
    assert (track.fixes["seconds"] - START - 20 * 86_400).tolist() == [0, 1, 2]


def test_a_burst_of_wild_fixes_is_dropped_and_a_cut_between_two_clips_is_not_bridged(tmp_path):
    def way(t):
        return 5 * t + 9000 * (t < 5) + 2000 * (t > 30)

    track = read_track(Stored.at(gpx(tmp_path / "a.gpx", way, range(50))))
    found = [fix and metres_of(fix["lon"]) for fix in track.at(START + np.array([2, 4.5, 29.5, 30.5, 40]), 0)]
    assert found == [{}, pytest.approx(22.5, abs=0.1), pytest.approx(147.5, abs=1), {}, pytest.approx(2200, abs=0.1)]


def test_no_position_is_made_up_in_a_tunnel(tmp_path):
    track = read_track(Stored.at(gpx(tmp_path / "a.gpx", ticks=[0, 1, 2, 40, 41])))
    assert track.covers(START + np.array([-5, 1.5, 20, 41.5, 50])).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("clock", "zone"), [("10:00", {}), ("08:00", {}), ("03:00", {Base.OffsetTimeOriginal: "-05:00"})]
)
def test_photos_take_their_positions_from_a_track_in_their_folder(region, tmp_path, clock, zone):
    gpx(shoot(tmp_path, clock, exif=zone) / "walk.gpx", ticks=range(60))
    assert +region.ingest_photos(tmp_path).counts == {"added": 3}
    assert_on_the_drive(region)
    assert cameras(region).alt.tolist() == [520] * 3
    save(tmp_path / "own.jpg", at=(11.501, 48.1001), time="2024:05:01 10:00:15")
    assert +region.refresh().counts == {"unchanged": 3, "added": 1}
    gpx(tmp_path / "walk.gpx", ticks=range(60), north=1e-5)
    assert +region.refresh().counts == {"unchanged": 1, "updated": 3}
    assert cameras(region).geometry.y.tolist() == pytest.approx([48.10001] * 3 + [48.1001], abs=1e-7)


def test_local_time_counts_where_a_long_track_fits_several_zones(region, tmp_path):
    track = gpx(tmp_path / "day.gpx", ticks=range(-3 * 3600, 3 * 3600, 10))
    assert "taken to be at +02:00" in region.ingest_photos(shoot(tmp_path / "photos"), track=track).warnings[0]
    assert_on_the_drive(region)


def test_a_clock_of_another_zone_is_not_guessed(region, tmp_path):
    photos, track = shoot(tmp_path / "photos", "03:00"), gpx(tmp_path / "day.gpx", ticks=range(60))
    assert "set to -05:00" in region.ingest_photos(photos, track=track).problems[0]
    assert cameras(region).geometry.isna().all()
    assert region.ingest_photos(photos, track=track, clock_offset="-05:00").complete
    assert_on_the_drive(region)


def test_a_trajectory_in_a_projected_crs(region, tmp_path):
    rows = [(films.stamp(t).isoformat(), *TO_UTM.transform(lon_at(steady(t)), LAT), 520, 0.02, 90) for t in range(40)]
    lines = "".join(";".join(map(str, row)).replace(".", ",") + "\n" for row in rows)
    (tmp_path / "rtk.csv").write_text(f"Timestamp;Easting;Northing;Z;accuracy_m;Heading\n{lines}")
    region.ingest_photos(shoot(tmp_path / "photos"), track=tmp_path / "rtk.csv", crs="EPSG:25832+7837")
    assert_on_the_drive(region)
    found = cameras(region)
    assert (found.alt.tolist(), found.heading.tolist()) == ([520] * 3, [90] * 3)
    assert (found.sigma_m > 1).all()  # A time in whole seconds cannot place a moving camera to centimetres.


def test_cameras_csv_in_feet(region, tmp_path):
    x, y = pyproj.Transformer.from_crs(4326, 2263, always_xy=True).transform(-73.98, 40.75)
    save(tmp_path / "a.jpg", at=None)
    (tmp_path / "cameras.csv").write_text(f"name,x,y,z\na.jpg,{x},{y},100\n")
    assert "Name it with --crs" in region.ingest_photos(tmp_path).warnings[0]
    region.ingest_photos(tmp_path, crs="EPSG:2263")
    (point,) = cameras(region).geometry
    assert (point.x, point.y) == pytest.approx((-73.98, 40.75), abs=2e-7) and point.z == pytest.approx(30.48, abs=1e-3)
