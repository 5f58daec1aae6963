"""Frames of a video are photos of its source, each at its own time and place."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.ingest.photos import films
from tests.ingest.photos.films import RATE, film, gpx, metres_of, steady
from tests.ingest.photos.make import cameras, save
from urbanloc.errors import InputError
from urbanloc.ingest import pixels
from urbanloc.ingest.options import GeotagOptions
from urbanloc.ingest.tags import read_tags
from urbanloc.ingest.video import container
from urbanloc.jobs.localize.queries import list_photos, with_frames
from urbanloc.storage.work import attempt

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def drive(tmp_path):
    gpx(tmp_path / "card/drive.GPX")
    return film(tmp_path / "card/drive.mp4")


def frames(region):
    found = cameras(region)
    return found.assign(frame=[int(name[-10:-4]) for name in found.index], metres=metres_of(found.geometry.x))


def assert_follows(region, way=steady, later_s=0.0):
    found = frames(region)
    seconds = found.frame.to_numpy() / RATE + later_s
    assert len(found) >= 8 and found.metres.tolist() == pytest.approx([way(t) for t in seconds], abs=0.1)
    assert [time.timestamp() for time in found.captured_at] == pytest.approx(films.START + seconds, abs=1e-3)


def forbid_opening(monkeypatch):
    monkeypatch.setattr(container, "opened", lambda file: pytest.fail(f"{file} was opened"))


def test_frames_are_spaced_by_distance_and_the_sharpest_are_taken(region, tmp_path):
    sharp = {1, 9, 21, 30, 39}
    film(tmp_path / "drive.mov", blurred=set(range(40)) - sharp)
    report = region.ingest_photos(gpx(tmp_path / "drive.mov.gpx").parent, spacing=5)
    assert (report.problems, report.warnings) == ([], [])
    found = frames(region)
    assert set(found.frame) == sharp and found.metres.tolist() == pytest.approx(found.frame / 2, abs=0.05)


@pytest.mark.parametrize("noise_m", [0, 2])
def test_a_standing_car_adds_no_frames_even_if_its_fixes_wander(region, tmp_path, noise_m):
    def way(t):
        return 5 * (min(t, 3) + max(t - 13, 0))

    noise = np.random.default_rng(0).normal(0, noise_m, 17)
    film(tmp_path / "drive.mp4", way, 16)
    region.ingest_photos(gpx(tmp_path / "drive.gpx", lambda t: way(t) + noise[t], range(17)).parent)
    seconds = frames(region).frame / RATE
    assert (seconds < 3).sum() >= 5 and (seconds > 13).sum() >= 5 and seconds.between(3, 13).sum() <= 1


@pytest.mark.parametrize("kind", ["camm", "gpmf", "dashcam"])
def test_an_embedded_track_is_read(region, tmp_path, kind):
    packets = [getattr(films, kind)(t) for t in range(4)]
    region.ingest_photos(films.with_telemetry(tmp_path / "drive.mp4", kind, packets, created="2024-05-01T10:00:17Z"))
    assert_follows(region)


@pytest.mark.parametrize("created", ["2024-05-01T08:00:20Z", "2024-05-01T10:00:20Z"])
def test_a_video_finds_its_part_of_a_long_track_by_a_clock_in_utc_or_local_time(region, tmp_path, created):
    track = gpx(tmp_path / "logs/day.gpx", ticks=range(60))
    region.ingest_photos(film(tmp_path / "drive.mp4", created=created), track=track)
    assert_follows(region, later_s=20)


def test_a_video_that_cannot_be_placed_is_refused_with_the_cause(region, tmp_path):
    video = film(tmp_path / "card/drive.mp4", created="2024-05-01T10:03:20Z")
    with pytest.raises(InputError, match="it has no GPS track"):
        region.ingest_photos(video)
    gpx(tmp_path / "card/drive.gpx", ticks=range(60))
    with pytest.raises(InputError, match=r"clock reads 2024-05-01 10:03:20.*08:00:59 UTC.*--clock-offset"):
        region.ingest_photos(video)
    region.ingest_photos(video, clock_offset="+02:03")
    assert_follows(region, later_s=20)


def test_each_video_keeps_the_track_that_came_with_it(region, tmp_path):
    for seed, name in enumerate("ab"):
        track = gpx(tmp_path / f"logs/{name}.gpx", north=seed * 1e-3)
        region.ingest_photos(film(tmp_path / f"card/{name}.mp4", seed=seed), track=track)
    gpx(tmp_path / "logs/a.gpx", north=1e-5)
    assert region.refresh().counts["updated"] == sum(name.startswith("a") for name in cameras(region).index)
    found = cameras(region)
    assert {(name[0], round(lat, 6)) for name, lat in found.geometry.y.items()} == {("a", 48.10001), ("b", 48.101)}


def test_a_turned_video_is_stored_upright_with_its_row_of_cameras_csv(region, stores, tmp_path):
    film(tmp_path / "drive.mp4", rotation=-90)
    (tmp_path / "cameras.csv").write_text("name,camera_model,camera_params\ndrive.mp4,SIMPLE_PINHOLE,99 48 64\n")
    region.ingest_photos(gpx(tmp_path / "drive.gpx").parent)
    first = cameras(region).iloc[0]
    assert (first.width, first.height, first.camera_params) == (96, 128, "99 48 64")
    image = pixels.decode(stores.blobs.get(stores.db.row("images.by_id", image=int(first.id)).blob), gray=True)
    assert image[:, -6:].min() > 230  # The white band along the top of the stored picture is on the right.


def test_an_equirectangular_video_is_known_by_its_tag(region, drive):
    xml = (
        b'<rdf:SphericalVideo xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
        b'xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/"><GSpherical:Spherical>true</GSpherical:Spherical>'
        b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType></rdf:SphericalVideo>"
    )
    box = (24 + len(xml)).to_bytes(4) + b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml
    data = bytearray(drive.read_bytes())
    moov, trak = data.rindex(b"moov") - 4, data.rindex(b"trak") - 4
    end = trak + int.from_bytes(data[trak : trak + 4])
    data[end:end] = box
    for start in (moov, trak):
        data[start : start + 4] = (int.from_bytes(data[start : start + 4]) + len(box)).to_bytes(4)
    drive.write_bytes(data)
    region.ingest_photos(drive)
    assert set(cameras(region).camera_model) == {"EQUIRECTANGULAR"}


def test_a_refresh_opens_no_unchanged_video_and_is_rolled_back(region, drive, monkeypatch):
    count = region.ingest_photos(drive.parent).counts["added"]
    assert_follows(region)
    film(drive.with_name("next.mp4"), seed=1), gpx(drive.with_name("next.gpx"), north=1e-3)
    for _ in range(2):
        assert +region.refresh().counts == {"unchanged": count, "added": count}
        region.rollback()
        assert len(cameras(region)) == count
    drive.with_name("next.mp4").unlink()
    forbid_opening(monkeypatch)
    assert +region.refresh().counts == {"unchanged": count}


@pytest.mark.parametrize("movflags", ["", "faststart"])
def test_a_video_that_is_cut_short_or_being_written_is_no_change(region, drive, movflags):
    whole = film(drive, movflags=movflags).read_bytes() if movflags else drive.read_bytes()
    region.ingest_photos(drive.parent)
    before = cameras(region)
    drive.write_bytes(whole[: len(whole) // 2])
    assert "cut short" in region.refresh().problems[0]
    with drive.open("wb") as file:
        file.write(whole), file.flush()
        assert "still being written" in region.refresh().problems[0]
    assert +region.refresh().counts == {"unchanged": len(before)} and cameras(region).equals(before)


def test_another_track_moves_the_same_frames_and_a_far_one_is_held(region, drive):
    region.ingest_photos(drive.parent)
    before = cameras(region)
    gpx(drive.with_suffix(".GPX"), lambda t: 5.4 * t + 40)
    assert "displace" in region.refresh().held[0] and cameras(region).equals(before)
    region.refresh(accept=True)
    assert set(before.id) <= set(cameras(region).id) and len(cameras(region)) <= len(before) + 2
    assert_follows(region, lambda t: 5.4 * t + 40)


def test_a_video_may_be_moved_copied_recoded_or_overwritten(region, drive):
    region.ingest_photos(drive.parent)
    ids = set(cameras(region).id)
    shutil.copy(drive, drive.with_name("x.mp4")), gpx(drive.with_name("x.gpx"))
    assert region.refresh().counts["duplicate"] == 1
    drive.unlink()
    region.refresh()
    assert set(cameras(region).id) == ids and all(name.startswith("x.mp4/") for name in cameras(region).index)
    film(drive.with_name("x.mp4"), crf=24)
    assert +region.refresh().counts == {"updated": len(ids)} and set(cameras(region).id) == ids
    film(drive.with_name("x.mp4"), seed=1)
    assert +region.refresh().counts == {"added": len(ids)}
    assert ids < set(cameras(region).id) and cameras(region).sequence.nunique() == 2


def test_neither_a_deleted_frame_nor_its_neighbour_comes_back(region, drive):
    region.ingest_photos(drive.parent)
    region.delete_photo(cameras(region).index[5])
    left = list(cameras(region).index)
    for crf in (18, 24):
        film(drive, crf=crf)
        assert region.refresh().counts["deleted earlier"] == 1 and list(cameras(region).index) == left


def listed(path, ignore_gps=False, **options):
    workers = SimpleNamespace(map=lambda run, items, *_, **__: ((i, attempt(run, None, i)) for i in items))
    return list(with_frames(list_photos([path]), None, workers, ignore_gps, GeotagOptions(**options)))


def test_localize_takes_a_named_track_for_videos_and_for_photos(drive, tmp_path):
    track = gpx(tmp_path / "logs/day.gpx", ticks=range(60), north=1e-3)
    film(drive, created="2024-05-01T10:03:20Z")
    save(drive.with_name("still.jpg"), at=None, time="2024:05:01 10:03:10")
    still, *photos = listed(drive.parent, track=track, clock_offset="+02:03")
    found = [photo.frame.tags for photo in photos] + [
        still.tracks.geotagged("", read_tags(still.folder.read(still.key)))
    ]
    expected = [100 + photo.frame.number / 2 for photo in photos] + [50]
    assert metres_of([tags.lon for tags in found]) == pytest.approx(expected, abs=0.1)
    assert {tags.lat for tags in found} == {48.101} and found[-1].captured_at == films.stamp(10)
    with pytest.raises(InputError, match=r"night\.gpx: it cannot be read"):
        listed(drive, track=tmp_path / "night.gpx")


def test_localize_takes_frames_by_distance_or_else_by_time(drive):
    photos = listed(drive)
    assert [photo.name for photo in photos] == [f"drive.mp4/{photo.frame.number:06}.jpg" for photo in photos]
    found = metres_of([photo.frame.tags.lon for photo in photos])
    assert len(photos) >= 15 and found == pytest.approx([photo.frame.number / 2 for photo in photos], abs=0.1)
    assert pixels.decode(photos[3].frame.read()).shape == (96, 128, 3)
    assert len(listed(drive, ignore_gps=True)) == 5
    drive.with_suffix(".GPX").unlink()
    assert [photo.frame.tags.lon for photo in listed(drive.parent)] == [None] * 5
    drive.write_bytes(b"")
    assert "cut short" in str(listed(drive)[0].frame)
