"""Public data sets, with the default settings."""

import shutil

import pandas as pd
import pytest

from tests.jobs.localize.street.queries import errors_on_a_drive
from urbanloc.demo.score import score_cameras, score_objects


@pytest.mark.parametrize(("name", "count"), [("lund", 29), ("panoramas", 5), ("mapillary-fisheye", 12)])
def test_every_photo_is_posed(region, data, name, count):
    region.ingest_photos(data / "street" / name)
    region.build(only="poses")
    cameras = region.layer("cameras")
    assert list(cameras.pose_source) == ["sfm"] * count
    assert cameras.roll.abs().median() < 8


@pytest.mark.parametrize(("name", "count", "tile_m"), [("kitti-00", 93, 32), ("kitti-06", 26, 256)])
def test_a_drive_is_posed_upright_with_its_signs_and_localizes_every_query(region, data, name, count, tile_m):
    folder = data / "street" / name
    region.ingest_photos(folder / "photos")
    region.ingest_detections(folder / "detections.json")
    region.configure(tile_m=tile_m, detect_classes="traffic_sign")
    assert region.build().complete
    score = score_cameras(region.layer("cameras"), folder / "truth_cameras.csv")
    assert score.posed == count
    assert score.fitted_rmse_m < 0.2
    assert score.median_m < 2.5
    assert score.tilt_deg < 3
    cameras = region.layer("cameras"), folder / "truth_cameras.csv"
    signs = score_objects(region.layer("objects"), folder / "truth_objects.csv", 1.2, cameras)
    assert (signs.missed, signs.false) == (0, 0)
    metres, degrees = errors_on_a_drive(region, folder)
    assert metres.max() < 0.25 and degrees.max() < 2


def test_photos_twelve_metres_apart_keep_their_scale_round_a_sharp_turn(region, data):
    folder = data / "street/kitti-00"
    region.ingest_photos(*sorted((folder / "photos").glob("*.jpg"))[::6])
    region.build(only="poses")
    score = score_cameras(region.layer("cameras"), folder / "truth_cameras.csv")
    assert score.posed == 16
    assert score.fitted_rmse_m < 0.8


def test_a_flight_whose_gimbal_angles_are_placeholders_looks_down(region, data, in_process):
    region.ingest_photos(data / "aerial/fengyuan/queries")
    region.build(only="poses")
    posed = region.layer("cameras").query("pose_source == 'sfm'")
    assert len(posed) >= 25
    assert posed.pitch.max() < -75


def test_the_photos_overrule_a_wrong_focal_length(region, data, tmp_path, in_process):
    folder = shutil.copytree(data / "street/kitti-06", tmp_path / "kitti", copy_function=shutil.copyfile)
    table = pd.read_csv(folder / "photos/cameras.csv")
    table.assign(camera_params="2828 602 184").to_csv(folder / "photos/cameras.csv", index=False)
    region.ingest_photos(folder / "photos")
    region.ingest_detections(folder / "detections.json")
    region.configure(detector="none")
    assert any("overruled the stated focal length of 26" in finding.message for finding in region.build().findings)
    cameras = region.layer("cameras"), folder / "truth_cameras.csv"
    signs = score_objects(region.layer("objects"), folder / "truth_objects.csv", 0.4, cameras)
    assert (signs.missed, signs.false) == (0, 0)
