import json
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio

from urbanloc.demo.caster import GROUND, render
from urbanloc.demo.detector import Detector
from urbanloc.demo.drives import RIGS, straight_street, survey
from urbanloc.demo.files import write_survey
from urbanloc.demo.geodata import write_geodata
from urbanloc.demo.town import BUILDING, ORIGIN, Town
from urbanloc.errors import InputError

PERFECT = Detector(missed=0, false=0, mislabelled=0, repeated=0, jitter_px=0)


@pytest.fixture(scope="module")
def town():
    return Town(seed=3)


def view_of(town, shot):
    return render(town, shot.rig.camera, shot.rotation, shot.center)


def test_a_larger_town_has_as_many_photos_in_each_tile():
    small, large = survey(Town(1, 2)), survey(Town(1, 6))
    assert len({tuple(shot.center[:2] // 64) for shot in large}) == 36
    assert len(large) > 2000
    assert len(large) / 36 == pytest.approx(len(small) / 4, rel=0.1)
    assert len({shot.name for shot in large}) == len(large)


@pytest.mark.parametrize(("seed", "size"), [(-1, 1), (0, 0), (0, (1, 1000))])
def test_an_impossible_town_is_refused(seed, size):
    with pytest.raises(InputError):
        Town(seed, size)


@pytest.mark.parametrize("rig", RIGS)
def test_every_pixel_shows_the_surface_that_its_ray_meets(town, rig):
    shot = survey(town, [rig])[12]
    view, camera = view_of(town, shot), shot.rig.camera
    rows, columns = np.argwhere(view.boxes >= GROUND)[::37].T
    rays = camera.rays(np.column_stack([columns, rows]) + 0.5) @ shot.rotation
    points, hits = shot.center + rays * view.distance[rows, columns, None], view.boxes[rows, columns]
    x, y, z = points[hits == GROUND].T
    assert z == pytest.approx(town.ground(x, y), abs=1e-3)

    def outside(points, boxes):
        flat = (points - boxes[..., :3]) @ [1, 1j, 0] / (boxes[..., 6] + 1j * boxes[..., 7])
        local = np.stack([flat.real, flat.imag, points[..., 2] - boxes[..., 2]], axis=-1)
        return (abs(local) - boxes[..., 3:6]).max(axis=-1)

    assert abs(outside(points[hits >= 0], town.boxes[hits[hits >= 0]])).max() < 1e-3
    buildings = town.boxes[town.boxes[:, 8] == BUILDING]
    for share in (0.5, 0.9, 0.99):
        assert outside((shot.center + share * (points - shot.center))[:, None], buildings).min() > -1e-3


def test_sift_matches_follow_the_true_geometry(town):
    first, _, second = straight_street(town, 3)
    camera, views = first.rig.camera, [view_of(town, shot) for shot in (first, second)]
    (points, a), (others, b) = (cv2.SIFT_create(1000).detectAndCompute(view.rgb, None) for view in views)
    matches = [best for best, rival in cv2.BFMatcher().knnMatch(a, b, 2) if best.distance < 0.8 * rival.distance]
    here = np.array([points[match.queryIdx].pt for match in matches]) + 0.5
    there = np.array([others[match.trainIdx].pt for match in matches]) + 0.5
    distances = views[0].distance[tuple(here.astype(int).T[::-1])].clip(max=1e4)
    world = first.center + camera.rays(here) @ first.rotation * distances[:, None]
    errors = np.linalg.norm(camera.pixels((world - second.center) @ second.rotation.T) - there, axis=1)
    assert (errors < 1.5).sum() > max(150, 0.7 * len(matches))


def test_detections_lie_on_their_objects_and_not_on_what_hides_them(town):
    count = 0
    for shot in survey(town, ["fisheye"])[::8]:
        view = view_of(town, shot)
        for detection in PERFECT.detect(town, view, np.random.default_rng(0)):
            shown = np.argwhere((view.boxes >= 0) & (town.owners[view.boxes] == detection.shows) & (view.distance < 40))
            corners = np.vstack(detection.outlines)[:, ::-1]
            assert [*corners.min(axis=0), *corners.max(axis=0)] == pytest.approx([*shown.min(0), *shown.max(0) + 1])
            assert detection.class_name == town.objects[detection.shows].class_name
            count += 1
    assert count > 20


def test_a_detector_has_the_faults_asked_of_it(town):
    view, random = view_of(town, survey(town)[8]), np.random.default_rng(0)
    visible = len(PERFECT.detect(town, view, random))
    shown = [each.shows for _ in range(200) for each in Detector(0.25, 1, repeated=0).detect(town, view, random)]
    assert shown.count(-1) == pytest.approx(200, rel=0.2)
    assert len(shown) - shown.count(-1) == pytest.approx(150 * visible, rel=0.1)


def test_a_detector_repeats_its_mistakes(town):
    view, detector = view_of(town, survey(town)[8]), replace(PERFECT, repeated=1)
    first, second = (
        [(each.class_name, each.outlines[0].tolist()) for each in found if each.shows < 0]
        for found in (detector.detect(town, view, np.random.default_rng(seed)) for seed in (0, 1))
    )
    assert first == second and {"advertisement", "street_light"} <= {name for name, _ in first}


def test_every_rigs_files_are_read_as_they_were_meant(town, region, tmp_path):
    shots = [shot for rig in RIGS for shot in straight_street(town, 2, replace(RIGS[rig], gps_m=0.5))]
    files = write_survey(tmp_path, town, shots)
    reports = region.ingest_photos(files.photos), region.ingest_detections(files.detections)
    assert [(report.problems, report.warnings) for report in reports] == [([], [])] * 2
    assert reports[1].counts["added"] == len(pd.read_csv(files.true_sightings)) > 10
    found = region.layer("cameras").set_index("name")
    for shot in shots:
        row = found.loc[shot.name]
        assert (row.geom.x, row.geom.y) == pytest.approx(tuple(shot.fix[:2]), abs=1e-8)
        assert (row.alt, row.captured_at) == (pytest.approx(shot.fix[2], abs=0.01), shot.time)
        if shot.rig.tells != "nothing":
            assert float(row.camera_params.split()[0]) == pytest.approx(shot.rig.camera.to_colmap()[1][0], rel=0.03)


def test_a_shot_gives_the_same_file_whichever_others_are_written(tmp_path):
    def last_photo(folder, seed, start):
        town = Town(seed)
        shots = straight_street(town, 3)[start:]
        return (write_survey(tmp_path / folder, town, shots).photos / shots[-1].name).read_bytes()

    assert last_photo("a", 5, 0) == last_photo("b", 5, 2) != last_photo("c", 6, 2)


def test_the_surface_model_and_the_city_model_agree(town, tmp_path):
    files = write_survey(tmp_path, town, straight_street(town, 1))
    write_geodata(files, town)
    corners = np.reshape(json.loads(files.buildings.read_text())["vertices"], (-1, 8, 3)) / 1000 + ORIGIN
    roofs = corners[:, 4:].mean(axis=1)
    with rasterio.open(files.dsm) as dsm, rasterio.open(files.ground) as ground:
        assert np.ravel(list(dsm.sample(roofs[:, :2]))) == pytest.approx(roofs[:, 2], abs=0.002)
        lowest = np.reshape(list(ground.sample(corners[:, :4, :2].reshape(-1, 2))), (-1, 4)).min(axis=1)
        assert lowest == pytest.approx(corners[:, 0, 2], abs=0.005)
