from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from urbanloc.vision.camera import Camera
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.bundle import SharedIntrinsics, adjust_principal_points
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.view_graph import View


@pytest.mark.parametrize(("calibration", "expected"), [("guess", [308, 245]), ("exif", [320, 240])])
def test_only_a_guessed_principal_point_follows_the_photos(calibration, expected):
    rng, count = np.random.default_rng(0), 24
    points, centers = rng.uniform(-4, 4, (150, 3)), rng.uniform(-2, 2, (count, 3)) - (0, 0, 12)
    rotations = Rotation.from_rotvec(rng.normal(0, 0.15, (count, 3))).as_matrix()
    seen_point, seen_in = np.divmod(np.arange(len(points) * count), count)
    rays = np.einsum("nij,nj->ni", rotations[seen_in], points[seen_point] - centers[seen_in])
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [500, 320, 240], 640, 480)
    views = [View(i, camera, calibration, "", "drive", center, 5.0) for i, center in enumerate(centers)]
    model = Reconstruction.without_points(np.arange(count), rotations, centers, [camera] * count)
    pixels = 500 * rays[:, :2] / rays[:, 2:] + (308, 245)
    model = replace(model, points=points, seen_point=seen_point, seen_in=seen_in, pixels=pixels)
    priors, is_guess = Priors.of(views, np.zeros((count, 3, 3))), np.full(count, calibration == "guess")
    model, shifts = adjust_principal_points(model, priors, SharedIntrinsics.of(views), is_guess, np.ones(count), 1.0)
    assert model.lenses[0, 2:4] == pytest.approx(expected, abs=1)
    assert 500 * shifts[0] + (320, 240) == pytest.approx(expected, abs=1)
