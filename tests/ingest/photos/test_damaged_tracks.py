"""A damaged track gives usable fixes or a clear error, and one that is cut short gives no fix that it never had."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ingest.photos import films
from tests.ingest.photos.films import LAT, lon_at
from tests.ingest.sources.garbling import MUTATIONS, mutated
from urbanloc.errors import InputError
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tracks.formats import read_track
from urbanloc.ingest.tracks.zones import find_zone
from urbanloc.ingest.video.clip import Clip
from urbanloc.ingest.video.probe import probe
from urbanloc.ingest.video.selection import measure_progress, select_windows
from urbanloc.storage.database import as_recordset

CUES = {
    "new": "2024-05-01 10:00:0{t}.000\n[gb_yaw: 9 gb_pitch: -90] [abs_alt: 600.5] [latitude: {lat}] [longitude: {lon}]",
    "old": "HOME(11.4,48.0) 2017.8.5 14:11:5{t}\nBAROMETER:80.0 GPS({lon},{lat},16)",
}
FORMATS = "gpx", "nmea", "plain.nmea", "new.srt", "old.srt", "csv"


def write(folder, name):
    path, places = folder / f"track.{name}", [{"t": t, "lat": LAT, "lon": round(lon_at(5 * t), 7)} for t in range(5)]
    if name == "gpx":
        return films.gpx(path)
    if name == "csv":
        text = "time,alt,lat,lon\n" + "".join("2024-05-01 08:00:0{t},520,{lat},{lon}\n".format(**at) for at in places)
    elif name.endswith("srt"):
        cue = "{t}\n00:00:0{t},000 --> 00:00:0{t},999\n" + CUES[name[:3]] + "\n\n"
        text = "".join(cue.format(**at) for at in places)
    else:
        text = films.nmea() if name == "nmea" else "".join(f"{line[:-3]}\n" for line in films.nmea().splitlines())
    path.write_text(text)
    return path


def use(track, seconds):
    """As a video or photos would."""
    select_windows(measure_progress(seconds, track, None), track.covers(seconds))
    fixes = [fix for fix in track.at(seconds, 0.01) if fix]
    assert all(abs(fix["lon"]) <= 180 and abs(fix["lat"]) <= 90 and fix["accuracy_m"] < 1e7 for fix in fixes)
    assert track.period and "null" not in as_recordset({**fix, "alt_reference": ""} for fix in fixes)
    if track.is_dated:
        find_zone(seconds, track, may_be_utc=True)


@settings(max_examples=5 * MUTATIONS, deadline=None, derandomize=True)
@given(st.sampled_from(FORMATS), st.randoms(use_true_random=True))
def test_a_damaged_track_is_usable_or_refused(tmp_path_factory, name, random):
    path = write(tmp_path_factory.getbasetemp(), name)
    path.write_bytes(mutated(path.read_bytes(), random))
    with suppress(InputError):
        track = read_track(Stored.at(path))
        use(track, track.start + np.arange(40) / 10)


@settings(max_examples=3 * MUTATIONS, deadline=None, derandomize=True)
@given(st.sampled_from(FORMATS[:-1]), st.integers(1, 200))
def test_a_log_that_breaks_off_keeps_only_whole_fixes(tmp_path_factory, name, lost):
    path = write(tmp_path_factory.getbasetemp(), name)
    whole = read_track(Stored.at(path)).fixes[["seconds", "lon", "lat"]].tolist()
    path.write_bytes(path.read_bytes()[:-lost])
    with suppress(InputError):
        assert set(read_track(Stored.at(path)).fixes[["seconds", "lon", "lat"]].tolist()) <= set(whole)


@pytest.mark.parametrize("kind", ["gpmf", "camm", "dashcam"])
@settings(max_examples=MUTATIONS // 10, deadline=None, derandomize=True)
@given(random=st.randoms(use_true_random=True))
def test_damaged_telemetry_is_usable_or_refused(tmp_path_factory, kind, random):
    packets = [mutated(getattr(films, kind)(t), random) or b"\0" for t in range(4)]
    video = films.with_telemetry(tmp_path_factory.getbasetemp() / "damaged.mp4", kind, packets)
    with suppress(InputError):
        found = probe(None, Stored.at(video))
        if track := found.telemetry.track:
            clip = Clip(found, {}, found.telemetry.utc_start or track.start * track.is_dated, track)
            clip.describe([0, 39])
            use(track, clip.track_seconds)
