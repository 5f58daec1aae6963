import numpy as np
import pytest

from urbanloc.geo.attitude import to_rotations
from urbanloc.vision.camera import Camera
from urbanloc.vision.sfm import mapper
from urbanloc.vision.sfm.two_view import verify_matches
from urbanloc.vision.sfm.view_graph import Keypoints, Pair, View, ViewGraph

CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [707, 602, 183], 1226, 370)


def creeping_turn(seed, count=45):
    """A car pulls out of a side street toward a facade, 0.25 m a frame, turns left and speeds up."""
    random, steps = np.random.default_rng(seed), np.r_[np.full(15, 0.25), np.linspace(0.3, 1.6, count - 15)]
    headings = -np.clip(np.cumsum(steps) / 8, 0, np.pi / 2)
    centers = np.cumsum(steps[:, None] * np.column_stack([np.sin(headings), np.cos(headings), 0 * steps]), axis=0)
    rotations = to_rotations(np.column_stack([np.degrees(headings), random.normal(0, 0.2, (count, 2))]))
    facades = [((-110, 20, -1.6), (30, 22, 7), (9000, 3)), ((-110, -4, -1.6), (-14, -2, 7), (1500, 3))]
    points = np.vstack([random.uniform(*facade) for facade in facades])
    middles, lives = random.integers(-8, count, len(points)), random.exponential(9, len(points))
    fixes = centers + np.cumsum(random.normal(0, 0.3, centers.shape), axis=0) + random.normal(0, 0.8, centers.shape)
    views, keypoints, seen = [View(i, CAMERA, "given", "", "", fixes[i], 2.0) for i in range(count)], [], []
    for i in range(count):
        pixels = CAMERA.pixels((points - centers[i]) @ rotations[i].T) + 0.3 * random.standard_t(4, (len(points), 2))
        chance = np.where(np.linalg.norm(points - centers[i], axis=1) < 45, 0.8, 0.25) * (abs(i - middles) < lives)
        seen.append(np.flatnonzero(CAMERA.sees(pixels) & (random.random(len(points)) < chance)))
        keypoints.append(
            Keypoints(CAMERA, pixels[seen[i]], 1.0, np.zeros((len(seen[i]), 3), "u1"), np.zeros((0, 2, 2)))
        )
    pairs = []
    for i, j in [(i, i + step) for step in (1, 2, 3, 5) for i in range(count - step)]:
        matches = np.column_stack(np.intersect1d(seen[i], seen[j], return_indices=True)[1:])
        matches = matches[random.random(len(matches)) < 0.8 ** (j - i)]
        if found := verify_matches(keypoints[i], keypoints[j], matches, 2):
            pairs.append(Pair(i, j, *found))
    return ViewGraph(views, keypoints, pairs), steps[1:]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_car_that_creeps_into_a_turn_before_a_facade_keeps_its_scale(seed):
    graph, true_steps = creeping_turn(seed)
    (found,), _ = mapper.reconstruct(graph)
    ratios = np.linalg.norm(np.diff(found.model.centers, axis=0), axis=1) / true_steps
    assert np.median(ratios[:14]) == pytest.approx(np.median(ratios[14:]), rel=0.03)


@pytest.mark.parametrize("turn_deg", [0, 10, 25])
def test_a_step_along_a_flat_wall_is_found_whether_or_not_the_camera_turns_to_follow_it(turn_deg):
    random, step = np.random.default_rng(0), np.array([max(2, 15 * np.tan(np.radians(turn_deg))), 0, 0])
    points, turn = random.uniform((-6, 14.8, -3), (6, 15.2, 3), (200, 3)), np.array([[0, 0, 0], [-turn_deg, 0, 0]])
    rotations, extras = to_rotations(turn), (np.zeros((200, 3), "u1"), np.zeros((0, 2, 2)))
    pixels = [CAMERA.pixels((points - at) @ to.T) for at, to in zip((0, step), rotations, strict=True)]
    first, second = (Keypoints(CAMERA, each + random.normal(0, 0.4, each.shape), 1.0, *extras) for each in pixels)
    direction = verify_matches(first, second, np.arange(200)[:, None].repeat(2, axis=1), 3)[1]
    assert direction @ rotations[1][:, 0] > np.cos(np.radians(5))
