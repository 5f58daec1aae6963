"""The pose from a mask, on arrays: a generated city whose real buildings stand a little apart from its model's."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR, Prior, Refusal
from urbanloc.vision.lod.locate import estimate_pose
from urbanloc.vision.lod.model import CityModel
from urbanloc.vision.render import Mesh, Renderer

CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [560, 320, 240], 640, 480)
ORIGIN = np.array([680_000.0, 5_334_000.0, 500.0])
CUBE = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (0, 1)])
SIDES = ConvexHull(CUBE).simplices


def houses(seed, error_m=0.0, alike=False, reach=500):
    random, errors = np.random.default_rng(seed), np.random.default_rng(99)
    places = np.mgrid[-reach:reach:36, -reach:reach:36].reshape(2, -1).T
    boxes = []
    for x, y in places:
        random = np.random.default_rng(seed) if alike else random
        turn = Rotation.from_rotvec([0, 0, random.uniform(0, 3)])
        size = random.uniform([8, 8, 5], [26, 18, 25]) + np.array([0, 0, errors.normal(0, error_m)])
        place = np.append(random.uniform(-8, 8, 2) + errors.normal(0, error_m, 2) + (x, y), 0)
        boxes.append((turn.apply(CUBE * size) + place + ORIGIN)[SIDES])
    return np.array(boxes)


def city(*parts):
    boxes = np.concatenate(parts)
    mesh = Mesh(np.concatenate(boxes), np.repeat(np.arange(len(boxes)) + 1, len(SIDES)))
    return CityModel(Renderer(mesh=mesh, device="cpu"), mesh.triangles)


@pytest.fixture(scope="module")
def model():
    return city(houses(0))


@pytest.fixture(scope="module")
def real():
    return city(houses(0, error_m=0.3))


def attitude(heading, tilt):
    return NADIR @ Rotation.from_euler("ZX", [heading, tilt], degrees=True).as_matrix().T


def photograph(city, rotation, center, camera=CAMERA):
    """A mask with rounded corners and ragged edges."""
    inside = city.renderer.render(camera, rotation, center, ["silhouette"]).silhouette[0].astype(np.float32)
    ragged = cv2.resize(np.random.default_rng(0).normal(0, 0.1, (48, 64)), inside.shape[::-1])
    return cv2.GaussianBlur(inside, (0, 0), 2) + ragged > 0.5


def prior_at(center, rotation, accuracy_m=10, accuracy_deg=3):
    return Prior(tuple(center[:2]), center[2], rotation, accuracy_m, accuracy_deg)


def errors(pose, rotation, center):
    turn = Rotation.from_matrix(pose.rotation.T @ rotation).magnitude()
    return np.linalg.norm(pose.center - center), np.degrees(turn)


ROTATION, CENTER = attitude(40, 25), ORIGIN + np.array([20, -30, 130])


def test_a_near_prior_gives_a_pose_with_a_calibrated_sigma(model, real):
    random, found = np.random.default_rng(1), []
    for _ in range(20):
        heading, tilt = random.uniform(0, 360), random.uniform(0, 50)
        rotation, center = attitude(heading, tilt), ORIGIN + random.uniform([-150, -150, 90], [150, 150, 180])
        sensed = attitude(heading + random.normal(0, 3), tilt + random.normal(0, 0.5))
        prior = prior_at(center + random.normal(0, 7, 3), sensed)
        pose = estimate_pose(model, photograph(real, rotation, center), CAMERA, prior)
        found.append([*errors(pose, rotation, center), np.sqrt(np.trace(pose.covariance[3:, 3:]))])
    metres, degrees, sigmas = np.transpose(found)
    assert metres.max() < 2
    assert degrees.max() < 1
    assert np.mean(metres < 2 * sigmas) >= 0.9
    assert 0.5 < np.median(metres / sigmas) < 1.1


@pytest.mark.parametrize(
    "prior",
    [
        pytest.param(prior_at(CENTER + np.array([150, -130, 20]), attitude(100, 25), 100, 30), id="200 m, 60 degrees"),
        pytest.param(prior_at(CENTER, attitude(200, 25), accuracy_deg=180), id="no heading"),
        pytest.param(replace(prior_at(CENTER, ROTATION), z=None), id="no height"),
        pytest.param(prior_at(CENTER + np.array([0, 0, 70]), ROTATION), id="another height reference"),
        pytest.param(prior_at(CENTER + np.array([60, 0, 0]), ROTATION, 1), id="overconfident"),
        pytest.param(prior_at(CENTER, attitude(40, 28)), id="a gimbal that is off"),
    ],
)
def test_a_poor_prior_does_not_spoil_the_pose(model, real, prior):
    pose = estimate_pose(model, photograph(real, ROTATION, CENTER), CAMERA, prior)
    assert max(errors(pose, ROTATION, CENTER)) < 1.5


def test_a_lens_may_distort_and_its_focal_length_be_off(model, real):
    true, stated = (Camera.from_colmap("SIMPLE_RADIAL", [f, 320, 240, -0.1], 640, 480) for f in (560, 572))
    pose = estimate_pose(model, photograph(real, ROTATION, CENTER, true), stated, prior_at(CENTER, ROTATION), 0.015)
    metres, _ = errors(pose, ROTATION, CENTER)
    assert metres < 2 * np.sqrt(np.trace(pose.covariance[3:, 3:]))
    assert abs(pose.camera.focal - 560) < 10


def test_what_cannot_be_told_is_refused(model, real):
    mask, prior = photograph(real, ROTATION, CENTER), prior_at(CENTER, ROTATION)
    elsewhere = prior_at(CENTER + np.array([300, 0, 0]), ROTATION)
    for reason, given, claimed in [
        ("no buildings", np.zeros_like(mask), prior),
        ("nothing but buildings", np.ones_like(mask), prior),
        ("fit the model nowhere", mask, elsewhere),
        ("fit the model nowhere", ~mask, prior),
        ("no position", mask, Prior()),
        ("known to 500 m", mask, replace(prior, accuracy_m=500)),
        ("no buildings near", mask, prior_at(CENTER + np.array([5000, 0, 0]), ROTATION)),
        ("horizon", mask, replace(prior, rotation=attitude(40, 100))),
    ]:
        with pytest.raises(Refusal, match=reason):
            estimate_pose(model, given, CAMERA, claimed)
    with pytest.raises(Refusal, match="no buildings near"):
        estimate_pose(CityModel(Renderer(device="cpu"), np.zeros((0, 3, 3))), mask, CAMERA, prior)


@pytest.mark.parametrize(("false_m", "accuracy_m"), [(0, 20), (36, 1), (288, 1)])
def test_rows_of_the_same_house_are_refused_whatever_the_prior_claims(false_m, accuracy_m):
    estate, prior = city(houses(3, alike=True)), prior_at(CENTER + np.array([false_m, 0, 0]), ROTATION, accuracy_m)
    with pytest.raises(Refusal, match="equally well"):
        estimate_pose(estate, photograph(estate, ROTATION, CENTER), CAMERA, prior)


@pytest.mark.parametrize(
    ("degrees", "shift"),
    [(0, (600, 0, 0)), (143, (-900, 1500, 35)), (-90, (60_000, 45_000, -200))],
    ids=["next door", "turned and uphill", "in another town"],
)
def test_a_spoofed_prior_does_not_choose_among_estates_built_to_one_plan(degrees, shift):
    turn, estate = Rotation.from_euler("z", degrees, degrees=True).as_matrix(), houses(4, reach=180)

    def moved(points):
        return (points - ORIGIN) @ turn.T + ORIGIN + shift

    mask = photograph(city(houses(4, error_m=0.3, reach=180)), ROTATION, CENTER)
    spoofed = prior_at(moved(CENTER), ROTATION @ turn.T, accuracy_m=1, accuracy_deg=1)
    with pytest.raises(Refusal, match="equally well"):
        estimate_pose(city(estate, moved(estate)), mask, CAMERA, spoofed)

    # With one house in four not built there, the copy alone would still pass. The image tells the two apart.
    unfinished = moved(estate[np.arange(len(estate)) % 4 > 0])
    assert errors(estimate_pose(city(unfinished), mask, CAMERA, spoofed), ROTATION, moved(CENTER))[0] < 3
    assert max(errors(estimate_pose(city(estate, unfinished), mask, CAMERA, spoofed), ROTATION, CENTER)) < 1.5
