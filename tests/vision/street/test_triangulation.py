from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.camera import Camera
from urbanloc.vision.features import quantized
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.street.triangulation import triangulate
from urbanloc.vision.street.vectors import unit

CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [1000, 640, 480], 1280, 960)


def test_repeated_descriptors_are_told_apart_by_the_poses_and_a_blank_photo_does_no_harm():
    random, count = np.random.default_rng(0), 200
    points, centers = random.uniform((-4, -4, 12), (6, 4, 20), (count, 3)), np.outer(np.arange(4), (1.0, 0, 0))
    descriptors = np.tile(quantized(unit(random.normal(size=(count // 2, 64)))), (2, 1))
    features = [Keypoints(CAMERA.pixels(points - center) / 2, descriptors, np.array([640, 480])) for center in centers]
    features[3] = features[3][:0]
    model = Reconstruction.without_points(np.arange(4), np.tile(np.eye(3), (4, 1, 1)), centers, [CAMERA] * 4)
    model = replace(model, points=points[:1], seen_in=np.arange(4), seen_point=np.zeros(4, int))
    found = triangulate(model, features)
    assert (KDTree(found.points).query(points)[0] < 1e-3).mean() > 0.95
    assert not len(triangulate(model, [each[:0] for each in features]).points)
