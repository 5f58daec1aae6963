from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from tests.vision.cameras import CAMERAS, visible_points
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.geometry import reprojection_residuals, rotate_cameras
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import bundle
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.view_graph import View

IMAGES, POINTS = 5, 40
NOISE_PX = np.full(IMAGES, 2.0)


def problem(camera, calibration="exif"):
    """Cameras that all see every point, with exact observations and priors."""
    random = np.random.default_rng(0)
    upright = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
    rotations, centers = (
        rotate_cameras(upright, random.normal(0, 0.05, (IMAGES, 3))),
        random.normal(0, 0.6, (IMAGES, 3)),
    )
    points = visible_points(camera, POINTS, random)[1] @ upright
    seen_point, seen_in = np.indices((POINTS, IMAGES), np.int32).reshape(2, -1)
    pixels = camera.pixels(np.einsum("nij,nj->ni", rotations[seen_in], points[seen_point] - centers[seen_in]))
    model = Reconstruction.without_points(np.arange(IMAGES), rotations, centers, [camera] * IMAGES)
    model = replace(model, points=points, seen_in=seen_in, seen_point=seen_point, pixels=pixels.astype(np.float32))
    views = [View(i, camera, calibration, "", "", centers[i], 0.05, rotations[i], 2.0) for i in range(IMAGES)]
    ups = rotations[:, :, 2]
    tilt_forms = (np.eye(3) - ups[:, :, None] * ups[:, None]) / np.radians(1) ** 2
    return model, Priors.of(views, tilt_forms), bundle.SharedIntrinsics.of(views)


def moved(model, steps):
    """By one step of nine unknowns for all cameras, or by one for each."""
    lenses = model.lenses.copy()
    lenses[:, :2] *= np.exp(steps[..., 6:7])
    lenses[:, 4:6] += steps[..., 7:]
    rotations = rotate_cameras(model.rotations, steps[..., 3:6])
    return replace(model, centers=model.centers + steps[..., :3], rotations=rotations, lenses=lenses)


def perturbed(model):
    random = np.random.default_rng(1)
    model = moved(model, random.normal(0, [0.03] * 3 + [0.005] * 3 + [0] * 3, (IMAGES, 9)))
    return replace(model, points=model.points + random.normal(0, 0.05, model.points.shape))


def linearize(model):
    cameras = model.rotations, model.centers, model.projections, model.lenses, NOISE_PX
    return reprojection_residuals(cameras, model.points, (model.seen_in, model.seen_point, model.pixels), True)


def central_differences(function, count):
    return np.stack([(function(step) - function(-step)) / 2e-6 for step in 1e-6 * np.eye(count)], axis=-1)


@pytest.mark.parametrize("name", CAMERAS)
def test_the_jacobians_match_finite_differences(name):
    model = perturbed(problem(CAMERAS[name])[0])
    jacobians = linearize(model)[1]
    by_camera = central_differences(lambda step: linearize(moved(model, step))[0], 9)
    by_point = central_differences(lambda step: linearize(replace(model, points=model.points + step))[0], 3)
    assert jacobians == pytest.approx(by_camera, rel=1e-4, abs=1e-3)
    assert -jacobians[..., :3] == pytest.approx(by_point, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("term", ["position_weights", "north_weights", "tilt_forms"])
def test_each_prior_has_the_gradient_and_hessian_of_its_cost(term):
    model, priors, _ = problem(CAMERAS["PINHOLE"])
    others = {"position_weights", "north_weights", "tilt_forms"} - {term}
    priors = replace(priors, **{name: 0 * getattr(priors, name) for name in others})

    def at(start, step):
        return priors.linearize(rotate_cameras(start.rotations, step[3:]), start.centers + step[:3])

    far = moved(model, np.array([0.2, -0.1, 0.3, 0.03, -0.04, 0.1, 0, 0, 0]))
    gradient = at(far, np.zeros(6))[1].sum(axis=0)
    assert np.abs(gradient).max() > 1
    # The heading's Jacobian is that of a level camera, so it leaves out a term in the tilt.
    tolerance = 0.03 if term == "north_weights" else 1e-6
    numeric = central_differences(lambda step: at(far, step)[0], 6)
    assert gradient == pytest.approx(numeric, abs=tolerance * np.abs(gradient).max())
    hessian = central_differences(lambda step: at(model, step)[1], 6)
    assert at(model, np.zeros(6))[2] == pytest.approx(hessian, rel=1e-5, abs=1e-3)


def test_the_schur_complement_gives_the_step_of_the_full_normal_equations():
    true, priors, lenses = problem(CAMERAS["RADIAL"])
    model = moved(perturbed(true), np.array([0, 0, 0, 0, 0, 0, 0.01, 0.005, 0]))
    residuals, jacobians = linearize(model)
    poses, shared = 6 * IMAGES, 6 * IMAGES + 3
    full = np.zeros((len(residuals), 2, shared + 3 * POINTS))
    for row, jacobian, image, point in zip(full, jacobians, model.seen_in, model.seen_point, strict=True):
        row[:, 6 * image : 6 * image + 6], row[:, poses:shared] = jacobian[:, :6], jacobian[:, 6:]
        row[:, shared + 3 * point : shared + 3 * point + 3] = -jacobian[:, :3]
    weights = 1 / (1 + (residuals**2).sum(axis=1) / 4.0**2)
    normal, gradient = (
        np.einsum("n,nia,nib->ab", weights, full, full),
        np.einsum("n,nia,ni->a", weights, full, residuals),
    )
    _, prior_gradient, prior_hessian = priors.linearize(model.rotations, model.centers)
    normal[:shared, :shared] += block_diag(*prior_hessian, np.diag(lenses.weights[0]))
    gradient[:shared] += np.r_[prior_gradient.ravel(), lenses.weights[0] * [0.01, 0.005, 0]]
    step = -np.linalg.solve(normal, gradient)
    expected = moved(model, np.hstack([step[:poses].reshape(-1, 6), np.tile(step[poses:shared], (IMAGES, 1))]))

    found = bundle._step(model, priors, bundle._Layout(model, priors, lenses), NOISE_PX, 4.0, damping=0.0)
    for name in ("rotations", "centers", "lenses"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=1e-4)
    assert found.points == pytest.approx(model.points + step[shared:].reshape(-1, 3), abs=1e-4)


@pytest.mark.parametrize("name", CAMERAS)
def test_adjustment_recovers_the_poses_despite_outliers(name):
    true, priors, lenses = problem(CAMERAS[name], "given")
    start = perturbed(true)
    start.pixels = start.pixels + np.float32(80) * (np.arange(len(start.pixels)) % 41 == 0)[:, None]
    found = bundle.bundle_adjust(start, priors, lenses, NOISE_PX, 1.0)
    assert np.abs(found.centers - true.centers).max() < 0.005
    assert Rotation.from_matrix(found.rotations @ true.rotations.transpose(0, 2, 1)).magnitude().max() < 1e-3
    assert np.median(bundle.reprojection_errors(found, NOISE_PX)) < 0.02
    assert name != PANORAMA or (found.lenses == true.lenses).all()


def test_a_residual_wraps_around_a_panorama():
    model = problem(CAMERAS[PANORAMA])[0]
    model.pixels[:, 0] += CAMERAS[PANORAMA].width
    assert bundle.reprojection_errors(model, NOISE_PX).max() < 1e-3
