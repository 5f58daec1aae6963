import json
from dataclasses import replace
from datetime import timedelta

import laspy
import numpy as np
import pandas as pd
import pycolmap
import pytest
import rasterio
from PIL import Image

from tests.jobs.stages.sfm.surveys import posed, poses
from urbanloc.demo.drives import RIGS, straight_street, survey
from urbanloc.demo.files import write_survey
from urbanloc.demo.score import score_cameras
from urbanloc.demo.town import ORIGIN, Town

TOWN = Town(11, 1)


@pytest.fixture(scope="module")
def tiled(new_region, tmp_path_factory):
    """Two drives that cross, with a panoramic camera and one of unknown intrinsics, over four small tiles."""
    region, shots = new_region(), survey(TOWN, ["360", "unknown"], step_m=4)
    return region, shots, posed(region, tmp_path_factory.mktemp("tiled"), TOWN, shots, tile_m=32)


def test_mixed_cameras_over_several_tiles_make_one_seamless_map(workspace, tiled):
    region, shots, files = tiled
    score = score_cameras(region.layer("cameras"), files.true_cameras)
    assert score.posed == len(shots)
    assert score.fitted_rmse_m < 0.15
    assert score.tilt_deg < 0.5
    tiles = workspace.sql("select * from tiles where region = %s and stage = 'align'", [region.name])
    assert len(tiles) >= 3
    assert tiles.posed.sum() == tiles.images.sum() == len(shots)
    assert tiles.seam_m.max() < 0.15
    assert tiles.reprojection_px.between(0.05, 0.6).all()


def test_an_unknown_focal_length_is_found(tiled):
    cameras = tiled[0].layer("cameras").query("camera_model != 'EQUIRECTANGULAR'")
    focals = [float(params.split()[0]) for params in cameras.camera_params]
    assert np.median(focals) == pytest.approx(RIGS["unknown"].camera.focal, rel=0.02)


def test_sigma_covers_the_true_error(tiled):
    region, shots, _ = tiled
    truth = {shot.name: shot.center + ORIGIN for shot in shots}
    names, centers, _ = poses(region)
    sigmas = region.layer("cameras").set_index("name").sigma_m[names].to_numpy()
    ratios = np.linalg.norm(centers - [truth[name] for name in names], axis=1) / sigmas
    assert ratios.max() < 2
    assert np.median(ratios) > 0.2


def test_colmap_reads_the_exported_model(tiled, tmp_path):
    region = tiled[0]
    region.export("colmap", tmp_path / "model")
    model = pycolmap.Reconstruction(tmp_path / "model")
    origin = json.loads((tmp_path / "model/georeference.json").read_text())["origin"]
    names, centers, _ = poses(region)
    exported = [model.find_image_with_name(name).projection_center() + origin for name in names]
    assert np.abs(exported - centers).max() < 0.001
    model.update_point_3d_errors()
    assert np.median([point.error for point in model.points3D.values()]) < 0.7


def test_points_are_exported_where_they_stand(tiled, tmp_path):
    count = tiled[0].export("points", tmp_path / "points.laz")
    cloud = laspy.read(tmp_path / "points.laz")
    assert len(cloud) == count > 1000
    assert cloud.header.parse_crs().to_epsg() == 32632
    assert np.linalg.norm(np.median(cloud.xyz - ORIGIN, axis=0)[:2] - 32) < 20
    assert cloud.red.std() > 1000


def test_a_straight_street_is_posed_upright_past_a_long_stop(region, tmp_path):
    shots = straight_street(TOWN, frames=15, rig=replace(RIGS["dashcam"], gps_m=2.0))
    stop = shots[7]
    waiting = [
        replace(stop, name=f"{stop.sequence}/wait-{n}.jpg", time=stop.time + timedelta(milliseconds=10 * n))
        for n in range(1, 13)
    ]
    files = posed(region, tmp_path, TOWN, shots + waiting)
    score = score_cameras(region.layer("cameras"), files.true_cameras)
    assert score.posed == 27
    assert score.fitted_rmse_m < 0.05
    assert score.tilt_deg < 2


def test_a_camera_that_never_moves_fails_with_a_reason(region, tmp_path):
    (first,) = straight_street(TOWN, frames=1)
    shots = [replace(first, name=f"{n}.jpg", time=first.time + timedelta(seconds=n)) for n in range(5)]
    region.ingest_photos(write_survey(tmp_path, TOWN, shots).photos)
    report = region.build(only="poses")
    assert not report.complete
    assert "Posed 0 of 5" in report.findings[0].message
    assert region.layer("cameras").left_out.str.contains("did not move").all()


def test_every_connected_group_is_kept_and_the_rest_say_why(region, tmp_path):
    shots = straight_street(TOWN, frames=8, rig="fisheye")
    files = write_survey(tmp_path / "here", TOWN, shots)
    Image.new("RGB", (800, 600), "gray").save(files.photos / shots[-1].name)
    elsewhere = Town(12, 1)
    region.ingest_photos(
        files.photos, write_survey(tmp_path / "there", elsewhere, straight_street(elsewhere, 8)).photos
    )
    region.build(only="poses")
    cameras = region.layer("cameras").set_index("name")
    assert list(cameras.index[cameras.pose_source != "sfm"]) == [shots[-1].name]
    assert cameras.left_out[shots[-1].name] == "it has too few features"


def test_photos_stored_on_their_side_get_upright_poses_and_export_as_stored(region, tmp_path):
    files = write_survey(tmp_path, TOWN, straight_street(TOWN, frames=8))
    for path in sorted(files.photos.rglob("*.jpg"))[::2]:
        with Image.open(path) as image:
            exif = Image.Exif()
            exif[274] = 6
            image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)
    region.ingest_photos(files.photos)
    region.build(only="poses")
    score = score_cameras(region.layer("cameras"), files.true_cameras)
    assert (score.posed, score.tilt_deg < 2) == (8, True)
    region.export("colmap", tmp_path / "model")
    model = pycolmap.Reconstruction(tmp_path / "model")
    for image in model.images.values():
        with Image.open(files.photos / image.name) as stored:
            assert stored.size == (image.camera.width, image.camera.height)
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 0.7


def test_a_height_that_nothing_gives_stays_unknown(region, tmp_path, in_process):
    files = write_survey(tmp_path, TOWN, straight_street(TOWN, frames=6))
    table = pd.read_csv(files.photos / "cameras.csv")
    table.drop(columns="alt").to_csv(files.photos / "cameras.csv", index=False)
    region.ingest_photos(files.photos)
    assert "The altitude of 6 photos is unknown" in region.build(only="poses").findings[-1].message
    cameras = region.layer("cameras")
    assert (cameras.pose_source == "sfm").all() and cameras.alt.isna().all()


def test_a_ground_model_overrules_wrong_gps_heights(region, tmp_path):
    shots = [replace(shot, fix=shot.fix + np.array([0, 0, 47])) for shot in straight_street(TOWN, frames=12)]
    posed(region, tmp_path, TOWN, shots)
    true_heights = np.array([shot.position[2] for shot in shots])
    assert (poses(region)[1][:, 2] - true_heights).min() > 40

    east, north = np.meshgrid(np.arange(-63.5, 128), np.arange(127.5, -64, -1))
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(1, 0, ORIGIN[0] - 64, 0, -1, ORIGIN[1] + 128)}
    with rasterio.open(tmp_path / "ground.tif", "w", "GTiff", 192, 192, 1, dtype="float32", **place) as file:
        file.write(TOWN.ground(east, north) + ORIGIN[2], 1)
    region.ingest_dsm(tmp_path / "ground.tif", terrain=True)
    assert list(region.plan("poses").stages[2].stale) == ["ground changed"]
    region.build(only="poses")
    assert np.abs(poses(region)[1][:, 2] - true_heights).max() < 0.4


def test_aliked_features_pose_a_street(region, tmp_path, data):
    settings = {"features": "aliked", "aliked_weights": str(data / "weights/aliked-n16rot.pth"), "max_image_px": 480}
    files = posed(region, tmp_path, TOWN, straight_street(TOWN, frames=6), **settings)
    score = score_cameras(region.layer("cameras"), files.true_cameras)
    assert score.posed == 6
    assert score.fitted_rmse_m < 0.1
