"""Rigs, from the folder to the published poses."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.ingest.photos.make import street
from tests.jobs.stages.sfm.surveys import poses
from urbanloc.demo.drives import drive
from urbanloc.demo.files import write_survey
from urbanloc.demo.town import ORIGIN, Town
from urbanloc.errors import InputError

TOWN = Town(11, 1)


def mounted(shots, folder, yaw_deg, center):
    """The photos of a second camera, which is turned to the right and lies at `center` in the first one's axes."""
    turn = Rotation.from_euler("y", -yaw_deg, degrees=True).as_matrix()
    moved = (replace(s, center=s.center + center @ s.rotation, rotation=turn @ s.rotation) for s in shots)
    return [replace(shot, name=f"{folder}/{shot.name[-8:]}") for shot in moved]


def findings(region):
    return " ".join(finding.message for finding in region.build(only="poses").findings)


def mounts(region, first, second):
    """The distance in metres and the angle in degrees between two cameras, in each frame."""
    names, centers, attitudes = poses(region)
    a, b = ([i for i, name in enumerate(names) if name.startswith(folder)] for folder in (first, second))
    return np.linalg.norm(centers[a] - centers[b], axis=1), np.degrees((attitudes[a].inv() * attitudes[b]).magnitude())


def test_cameras_that_share_their_times_but_no_view_keep_one_mount_across_tiles(region, tmp_path, in_process):
    shots = drive(TOWN, [14 + 32j, 32 + 32j, 32 + 50j], "dashcam", step_m=3.5)
    antenna = np.array([0, -0.5, -1.0])
    shots = [replace(s, fix=TOWN.geographic(s.center[None] + antenna @ s.rotation)[0]) for s in shots]
    shots = [replace(shot, rig=replace(shot.rig, gps_m=0.03)) for shot in shots]
    shots = mounted(shots, "front", 0, np.zeros(3)) + mounted(shots, "rear", 180, np.array([0.3, 0, -2]))
    files = write_survey(tmp_path, TOWN, shots)
    Image.new("RGB", (640, 480), "gray").save(files.photos / shots[-4].name)
    region.ingest_photos(files.photos, lever_arm=(-1, 0, 0.5))
    region.configure(tile_m=32)
    assert (
        f"{len(shots)} photos were posed in rigs: 0 with a given mount, {len(shots)} with an estimated one."
        in findings(region)
    )
    metres, degrees = mounts(region, "front", "rear")
    assert np.ptp(metres) < 0.01 and np.ptp(degrees) < 0.05
    errors = poses(region)[1] - ORIGIN - [shot.center for shot in shots]
    assert np.linalg.norm(errors[:, :2], axis=1).max() < 0.1


def test_the_given_baseline_of_a_stereo_pair_gives_a_short_drive_its_scale(region, tmp_path, in_process):
    shots = drive(TOWN, [10 + 32j, 20 + 32j], "dashcam", step_m=1.5)
    fixes = TOWN.geographic(np.array([shots[0].center + 1.2 * (shot.center - shots[0].center) for shot in shots]))
    shots = [replace(shot, fix=fix) for shot, fix in zip(shots, fixes, strict=True)]
    files = write_survey(
        tmp_path, TOWN, mounted(shots, "b", 0, np.zeros(3)) + mounted(shots, "a", 20, np.array([0.6, 0, 0]))
    )
    table = pd.read_csv(files.photos / "cameras.csv")
    table.drop(columns=["captured_at", "camera_model", "camera_params"]).to_csv(
        files.photos / "cameras.csv", index=False
    )
    turn, lens = Rotation.from_euler("y", -20, degrees=True), shots[0].rig.camera.to_colmap()
    right = {
        "image_prefix": "a/",
        "cam_from_rig_rotation": turn.as_quat(scalar_first=True).tolist(),
        "cam_from_rig_translation": turn.apply([-0.6, 0, 0]).tolist(),
    }
    lens = dict(zip(("camera_model_name", "camera_params"), lens, strict=True))
    cameras = [{"image_prefix": "b/", "ref_sensor": True} | lens, right | lens]
    (files.photos / "rig_config.json").write_text(json.dumps([{"cameras": cameras}]))
    region.ingest_photos(files.photos)
    assert f"{2 * len(shots)} with a given mount" in findings(region)
    assert mounts(region, "a", "b")[0] == pytest.approx(0.6, rel=0.01)
    centers = poses(region)[1]
    assert np.linalg.norm(centers[-1] - centers[len(shots)]) == pytest.approx(
        np.linalg.norm(shots[-1].center - shots[0].center), rel=0.01
    )

    right["cam_from_rig_rotation"] = turn.inv().as_quat(scalar_first=True).tolist()
    (files.photos / "rig_config.json").write_text(json.dumps([{"cameras": [cameras[0], right | lens]}]))
    region.ingest_photos(files.photos)
    assert f"{2 * len(shots)} with an estimated one" in findings(region)
    assert mounts(region, "a", "b")[1] == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ({}, "exactly one camera must have ref_sensor"),
        ({"ref_sensor": True, "rotation": [1, 0, 0, 0]}, r"cameras\[0\]\.rotation: Extra inputs"),
        ({"cam_from_rig_rotation": [0, 90, 0, 0], "cam_from_rig_translation": [0, 0, 0]}, "a unit quaternion"),
        ({"cam_from_rig_rotation": [1, 0, 0, 0], "cam_from_rig_translation": [540, 0, 0]}, "in metres"),
    ],
)
def test_a_wrong_rig_file_is_refused_with_its_cause(region, tmp_path, camera, message):
    street(tmp_path, 1)
    (tmp_path / "rig_config.json").write_text(json.dumps([{"cameras": [{"image_prefix": "a/"} | camera]}]))
    with pytest.raises(InputError, match=message):
        region.ingest_photos(tmp_path)
