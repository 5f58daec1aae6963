from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from urbanloc.geo.attitude import to_rotations
from urbanloc.vision.camera import Camera
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.sfm import mapper
from urbanloc.vision.sfm.rig_mapper import hold_rigs
from urbanloc.vision.sfm.rigs import RIG_SLOT, RigTerms
from urbanloc.vision.sfm.view_graph import Keypoints, Pair, View, ViewGraph

CAMERA, FRAMES = Camera.from_colmap("SIMPLE_PINHOLE", [500, 320, 240], 640, 480), 12


def side_by_side(turns_deg, lags_m):
    """Two cameras a metre apart. In each frame, the second is turned and lags by so much."""
    random = np.random.default_rng(0)
    points = random.uniform((-12, 8, -2), (12, 45, 6), (700, 3))
    path = np.outer(np.arange(FRAMES), [0, 1.5, 0])
    centers = np.vstack([path, path + np.column_stack([np.ones(FRAMES), -lags_m, np.zeros(FRAMES)])])
    rotations = to_rotations(np.outer(np.r_[np.zeros(FRAMES), turns_deg], [1, 0, 0]))
    pixels = [CAMERA.pixels((points - center) @ turn.T) for center, turn in zip(centers, rotations, strict=True)]
    extras = np.zeros((len(points), 3), np.uint8), np.zeros((0, 2, 2))
    keypoints = [
        Keypoints(CAMERA, np.nan_to_num(each) + random.normal(0, 0.3, each.shape), 1.0, *extras) for each in pixels
    ]
    views = [View(i, CAMERA, "given", "", "ab"[i // FRAMES], center, 1.0) for i, center in enumerate(centers)]
    views = [replace(view, rig_camera=view.sequence, rig_frame=str(view.image_id % FRAMES)) for view in views]
    pairs = []
    for i, j in np.transpose(np.triu_indices(len(views), 1)).tolist():
        if np.linalg.norm(baseline := centers[j] - centers[i]) < 3.2:
            matches = np.flatnonzero(CAMERA.sees(pixels[i]) & CAMERA.sees(pixels[j]))[:, None].repeat(2, axis=1)
            direction = rotations[j] @ baseline / np.linalg.norm(baseline)
            pairs.append(Pair(i, j, rotations[j] @ rotations[i].T, direction, matches))
    return ViewGraph(views, keypoints, pairs), centers


@pytest.mark.parametrize(
    ("turns_deg", "lags_m", "least", "most"),
    [
        (np.full(FRAMES, 5), np.zeros(FRAMES), 24, 24),
        (np.full(FRAMES, 5), 0.5 * (np.arange(FRAMES) == 6), 16, 22),
        (2 * np.sin(np.arange(FRAMES)), np.zeros(FRAMES), 0, 0),
        (np.zeros(FRAMES), np.linspace(0, 0.8, FRAMES), 0, 8),
    ],
    ids=["rigid", "one late photo", "held in hand", "drifting apart"],
)
def test_only_the_frames_that_keep_to_a_mount_are_held_to_it(turns_deg, lags_m, least, most):
    graph, centers = side_by_side(turns_deg, lags_m)
    (found,), left_out = hold_rigs(graph, *mapper.reconstruct(graph))
    assert left_out == {}
    assert least <= np.count_nonzero(found.priors.rig_slots["frame"]) <= most
    true, posed = (np.linalg.norm(each - each[0], axis=1) for each in (centers, found.model.centers))
    assert posed == pytest.approx(true, abs=0.05)


def test_a_given_baseline_that_the_fixes_contradict_does_not_scale_the_map():
    graph, centers = side_by_side(np.zeros(FRAMES), np.zeros(FRAMES))
    views = [
        replace(view, cam_from_rig=(np.eye(3), np.array([3.0 * (view.sequence == "b"), 0, 0]))) for view in graph.views
    ]
    (found,), _ = hold_rigs(graph := replace(graph, views=views), *mapper.reconstruct(graph))
    assert found.priors.rig_slots["frame"].all() and not found.priors.rig_slots["rotation"].any()
    assert np.ptp(found.model.centers[:, 1]) == pytest.approx(np.ptp(centers[:, 1]), rel=0.01)


def test_the_gradient_of_a_rigs_terms_matches_finite_differences():
    random, slots = np.random.default_rng(0), np.zeros(8, RIG_SLOT)
    slots["frame"], slots["camera"] = np.tile([1, 2, 3, 4], 2), np.repeat([0, 1], 4)
    frames, mount = Rotation.random(4, random).as_matrix(), Rotation.random(1, random).as_matrix()
    rotations = rotate_cameras(np.vstack([frames, mount @ frames]), random.normal(0, 1e-4, (8, 3)))
    centers = np.vstack([np.zeros((4, 3)), (0.01, 0.02, 0.03) @ frames]) + random.normal(0, 1e-3, (8, 3))
    terms = RigTerms(slots)

    def cost(steps):
        return terms.cost(rotate_cameras(rotations, steps[:, 3:]), centers + steps[:, :3])

    expected = [(cost(step) - cost(-step)) / 2e-7 for step in 1e-7 * np.eye(48).reshape(-1, 8, 6)]
    assert terms.linearize(rotations, centers, 54)[0][:48] == pytest.approx(expected, rel=0.01, abs=20)
