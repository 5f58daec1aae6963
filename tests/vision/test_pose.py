from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.vision.cameras import CAMERAS, visible_points
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.pose import Lens, PoseEstimate, RefinementOptions, estimate_absolute_pose, refine_absolute_pose

ROTATION = Rotation.from_rotvec([1.2, -0.4, 0.7]).as_matrix()
CENTER = np.array([691_000.0, 5_334_000, 520])
SCALES = (30.0, 10.0, 5.0, 3.0, 2.0, 2.0, 2.0, 2.0)


def correspondences(camera, count=300, noise_px=0.5, outliers=0, seed=0):
    random = np.random.default_rng(seed)
    pixels, points = visible_points(camera, count, random)
    pixels += random.normal(0, noise_px, pixels.shape)
    pixels[:outliers] = visible_points(camera, outliers, random)[0]
    return pixels, CENTER + points @ ROTATION


def moved(pose, step):
    corrections = tuple(pose.corrections + step[6:])
    return PoseEstimate(pose.lens, rotate_cameras(pose.rotation, step[:3]), pose.center + step[3:6], corrections)


def refine(lens, pixels, points, options=None, **more):
    start = moved(PoseEstimate(lens, ROTATION, CENTER), np.array([0.01, -0.01, 0.01, 0.2, -0.1, 0.1, 0, 0, 0, 0, 0]))
    return refine_absolute_pose(start, pixels, points, np.eye(2), SCALES, options or RefinementOptions(), **more)


@pytest.mark.parametrize("model", CAMERAS)
def test_the_jacobian_matches_finite_differences(model):
    pixels, points = correspondences(CAMERAS[model], 40)
    pose, points = PoseEstimate(Lens(CAMERAS[model]), ROTATION, np.zeros(3)), points - CENTER

    def project(step):
        at = moved(pose, step)
        return at.camera.pixels((points - at.center) @ at.rotation.T)

    residuals, jacobian = pose.linearize(pixels, points)
    numeric = np.dstack([(project(step) - project(-step)) / 2e-6 for step in 1e-6 * np.eye(11)])
    assert residuals == pytest.approx(project(np.zeros(11)) - pixels, abs=1e-9)
    assert jacobian == pytest.approx(numeric, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("model", CAMERAS)
def test_a_pose_is_found_at_map_coordinates_among_outliers(model):
    pixels, points = correspondences(CAMERAS[model], outliers=120)
    pose, inlier_mask = estimate_absolute_pose(Lens(CAMERAS[model]), pixels, points, 4.0, 1000)
    assert inlier_mask[120:].mean() > 0.95 and inlier_mask[:120].sum() < 3
    pose, _ = refine_absolute_pose(pose, pixels, points, np.eye(2), SCALES, RefinementOptions(loss_exponent=2))
    assert np.linalg.norm(pose.center - CENTER) < 0.02
    assert np.degrees(Rotation.from_matrix(pose.rotation @ ROTATION.T).magnitude()) < 0.1


def test_too_few_correspondences_give_no_pose():
    assert estimate_absolute_pose(Lens(CAMERAS["PINHOLE"]), *correspondences(CAMERAS["PINHOLE"], 4), 4.0, 100) is None


@pytest.mark.parametrize(("source", "zoom"), [("exif", 1.03), ("exif", 1.3), ("guess", 1.8)])
def test_the_focal_length_is_estimated_even_if_a_crop_belies_exif(source, zoom):
    true = CAMERAS["SIMPLE_RADIAL"]
    stated = replace(true, lens=(true.focal / zoom, true.focal / zoom, *true.lens[2:4], *[0.0] * 8))
    pixels, points = correspondences(true, 100)
    pose, _ = estimate_absolute_pose(Lens.of(stated, source, 2), pixels, points, 6.0, 3000)
    pose, _ = refine_absolute_pose(pose, pixels, points, np.eye(2), SCALES, RefinementOptions())
    assert pose.camera.focal == pytest.approx(true.focal, rel=0.005)
    assert pose.camera.lens[4] == pytest.approx(true.lens[4], abs=0.01)


def test_a_given_lens_and_a_panorama_stay_as_stated():
    for model, source in (("OPENCV", "given"), ("EQUIRECTANGULAR", "guess")):
        assert refine(Lens.of(CAMERAS[model], source), *correspondences(CAMERAS[model]))[0].camera == CAMERAS[model]


def test_the_covariance_predicts_the_errors():
    squares = []
    for seed in range(60):
        pose, covariance = refine(Lens(CAMERAS["PINHOLE"]), *correspondences(CAMERAS["PINHOLE"], seed=seed))
        error = np.r_[Rotation.from_matrix(pose.rotation.T @ ROTATION).as_rotvec(), pose.center - CENTER]
        squares.append(error @ np.linalg.solve(covariance, error))
    assert 0.6 < np.mean(squares) / 6 < 1.3


def test_a_bias_that_matches_share_is_estimated_and_widens_the_covariance():
    lens, (pixels, points) = Lens(CAMERAS["PINHOLE"]), correspondences(CAMERAS["PINHOLE"], noise_px=0.2)
    basis = (pixels[:, :1, None] < 300) * np.eye(2)
    pixels += basis @ [2.0, -1.0]
    plain, with_bias = refine(lens, pixels, points), refine(lens, pixels, points, bias_basis=basis)
    assert np.linalg.norm(with_bias[0].center - CENTER) < np.linalg.norm(plain[0].center - CENTER) / 3
    unbiased = refine(lens, pixels - basis @ [2.0, -1.0], points)
    assert np.trace(with_bias[1]) > np.trace(unbiased[1])


def test_points_behind_the_camera_are_ignored():
    pixels, points = correspondences(CAMERAS["PINHOLE"])
    points[:30] = 2 * CENTER - points[:30]
    assert np.linalg.norm(refine(Lens(CAMERAS["PINHOLE"]), pixels, points)[0].center - CENTER) < 0.01
