"""Flights as blocks, over the generated town's orthophoto alone."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base

from tests.ingest.photos.make import DJI, packet, save
from urbanloc.demo.caster import render
from urbanloc.demo.files import TownFiles
from urbanloc.demo.geodata import write_geodata
from urbanloc.demo.town import Town
from urbanloc.ingest.tags import read_tags
from urbanloc.jobs.localize import flights
from urbanloc.jobs.localize.options import LocalizeOptions
from urbanloc.jobs.localize.queries import Photo, QueryReader, list_photos
from urbanloc.jobs.localize.worker import Outcome
from urbanloc.vision.aerial.rectification import attitude
from urbanloc.vision.block.partitioning import cut_into_blocks
from urbanloc.vision.block.solver import Member, solve_block
from urbanloc.vision.camera import Camera
from urbanloc.vision.features import extract, sift
from urbanloc.vision.locating import NADIR, Pose

TOWN = Town(0, 2)
CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [28 / 43.2666 * 800, 320, 240], 640, 480)
CENTERS = np.array([(45, 45, 100), (65, 44, 102), (85, 46, 101), (84, 70, 99), (64, 72, 100), (44, 71, 103)], float)
HEADINGS = 90, 90, 90, 270, 270, 270
ROTATIONS = [attitude(heading, -85) for heading in HEADINGS]
FLOODED = 4
PRECISE = np.diag([np.radians(0.1) ** 2] * 3 + [0.1**2] * 3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_geodata(files := TownFiles(tmp_path_factory.mktemp("town")), TOWN)
    return files


@pytest.fixture(scope="module")
def images():
    return [render(TOWN, CAMERA, *pose).rgb for pose in zip(ROTATIONS, CENTERS, strict=True)]


def test_a_photo_that_is_half_water_is_placed_by_its_neighbours(region, files, images, workspace, tmp_path, in_process):
    region.ingest_ortho(files.ortho)
    region.build("ortho")
    places = TOWN.geographic(CENTERS)
    for index, image in enumerate(map(np.copy, images)):
        if index == FLOODED:
            image[:, :330] = 40, 70, 90
        save(
            tmp_path / f"flight/{index}.jpg",
            at=tuple(places[index, :2]),
            time=f"2024:05:01 10:00:{5 * index:02}",
            exif={Base.FocalLengthIn35mmFilm: 28},
            xmp=packet(DJI, FlightYawDegree=HEADINGS[index], RelativeAltitude=CENTERS[index, 2] - 30),
            image=Image.fromarray(image),
        )
    rows = region.localize(tmp_path / "flight", ignore_gps=True, overlays=tmp_path / "seen")
    assert list(rows.method) == ["neighbours" if index == FLOODED else "ortho" for index in range(6)]
    assert rows.gps_error_m.max() < 5
    assert rows.sigma_m.idxmax() == FLOODED
    assert np.ptp(rows.alt - CENTERS[:, 2]) < 1.5
    assert rows.alt.mean() == pytest.approx(CENTERS[:, 2].mean() - TOWN.ground(64, 58), abs=2 * rows.sigma_z_m.min())
    assert len(list((tmp_path / "seen").iterdir())) == 6
    stored = workspace.sql("select method from localizations where region = %s order by name", [region.name])
    assert list(stored.method) == list(rows.method)


def test_the_block_overrules_one_false_pose_but_not_half_of_them(images):
    features = [extract(image, sift, 1500) for image in images]
    covariance = np.diag([np.radians(1) ** 2] * 3 + [1.0] * 3)

    def solved(errors):
        poses = (
            Pose(rotation, center, covariance) for rotation, center in zip(ROTATIONS, CENTERS + errors, strict=True)
        )
        return solve_block([Member(CAMERA, "given", pose, pose.center[:2], np.nan) for pose in poses], features, None)

    errors = np.zeros((6, 3))
    errors[1] = 0, 64, 0
    placements = solved(errors)
    assert [placement.is_tied for _, placement in sorted(placements.items())] == [index != 1 for index in range(6)]
    assert placements[1].pose.center == pytest.approx(CENTERS[1], abs=1)
    errors[[3, 5]] = (64, 0, 0), (-64, 64, 0)
    assert not solved(errors)


def test_only_blocks_that_gain_are_solved_on_ray(region, files, images, workspace, tmp_path, monkeypatch):
    region.ingest_dsm(files.dsm)
    record, session, places = region._record, workspace._session, TOWN.geographic(CENTERS)
    centers = np.column_stack([*record.frame.from_lonlat(*places.T[:2]), places[:, 2]])
    # The same six views are flown again 1 km away, where all are localized precisely.
    poses = [
        None if index == 1 else Pose(ROTATIONS[index % 6], centers[index % 6] + (1000 * (index // 6), 0, 0), PRECISE)
        for index in range(12)
    ]
    for index in range(12):
        time, image = f"2024:05:01 10:00:{index:02}", Image.fromarray(images[index % 6])
        save(tmp_path / f"flight/{index:02}.jpg", time=time, exif={Base.FocalLengthIn35mmFilm: 28}, image=image)
    reader = QueryReader(session.stores.db, record, LocalizeOptions())
    photos = sorted(list_photos([tmp_path / "flight"]), key=lambda photo: photo.name)
    shots = [flights.Shot(p, reader.read(p)[1], Outcome("ortho", pose)) for p, pose in zip(photos, poses, strict=True)]
    monkeypatch.setattr(flights, "OPTIONS", flights.OPTIONS._replace(block_photos=5))
    totals = {}
    with session.workers() as workers:
        changed = flights.solve_flight(workers, record, reader, shots, False, lambda *a: totals.update({a[0]: a[2]}))
        outcomes = {shot.photo.name: shot.outcome for shot in changed}
    assert totals == {"flight": 6, "blocks": 2}
    assert outcomes["01.jpg"].method == "neighbours"
    assert outcomes["01.jpg"].pose.center == pytest.approx(centers[1], abs=1)


@pytest.mark.parametrize(("strips", "spacing_m"), [(1, 20.0), (50, 20.0), (1, 0.0)])
def test_blocks_are_bounded_and_overlap_little(strips, spacing_m):
    positions = np.column_stack(np.divmod(np.arange(5000), strips)) * spacing_m
    blocks = list(cut_into_blocks(positions, 100))
    assert sorted(np.concatenate([indices[is_core] for indices, is_core in blocks])) == list(range(5000))
    assert all(is_core.sum() < len(indices) <= 100 for indices, is_core in blocks)
    assert len(blocks) < 1.6 * 50


def test_a_pause_or_another_camera_starts_another_flight(tmp_path):
    vague = Outcome("ortho", Pose(NADIR, np.zeros(3), np.eye(6)))

    def shots(minutes, model="a", outcome=vague):
        for minute in minutes:
            path = save(tmp_path / "a.jpg", time=f"2024:05:01 10:{minute:02}:00", tags={Base.Model: model})
            yield flights.Shot(Photo(f"{model}{minute}", None, ""), read_tags(path.read_bytes()), outcome)

    precise = replace(vague, pose=replace(vague.pose, covariance=0.01 * np.eye(6)))
    found = flights.find_flights(
        [*shots([12, 11, 10, 2, 1, 0, 30]), *shots([1, 2], "b"), *shots([0, 1, 2], "c", precise)]
    )
    assert [[shot.photo.name for shot in flight] for flight in found] == [["a0", "a1", "a2"], ["a10", "a11", "a12"]]
