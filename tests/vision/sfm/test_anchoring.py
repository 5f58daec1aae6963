"""Anchoring and its sigmas, on made-up streets of points."""

from dataclasses import replace

import numpy as np
import pytest

from urbanloc.vision.camera import Camera
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import anchoring
from urbanloc.vision.sfm.accuracy import assess
from urbanloc.vision.sfm.blend import Submodels, blend
from urbanloc.vision.sfm.fixes import allow_for_drift, loosen_biases
from urbanloc.vision.sfm.georeference import fit_to_priors
from urbanloc.vision.sfm.landmarks import FOOTPRINTS
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.walls import WALL, find_walls, in_plan

STRAIGHT = np.arange(-70, 70, 2) + 0j
TURN = np.where(STRAIGHT.real < 0, STRAIGHT, STRAIGHT * 1j)
WEST_FRONTS = [(-60 + 7j, -48 + 7j), (-22 + 9j, -10 + 9j), (-28 - 8j, -42 - 8j)]
NORTH_FRONTS = [(8 + 26j, 8 + 14j), (-7 + 35j, -7 + 49j), (10 + 66j, 10 + 54j)]


def drive(path):
    """Level cameras along the path, whose fixes are exactly on it but are said to be metres off."""
    count, camera = len(path), Camera.from_colmap("SIMPLE_PINHOLE", [500, 320, 240], 640, 480)
    centers = np.column_stack([path.real, path.imag, np.zeros(count)])
    model = Reconstruction.without_points(
        np.arange(count), np.tile(np.eye(3), (count, 1, 1)), centers, [camera] * count
    )
    level = np.tile(np.diag([1e4, 1e4, 0]), (count, 1, 1))
    priors = Priors(centers.copy(), np.full((count, 3), 0.4), np.tile([0, 1.0, 0], (count, 1)), np.zeros(count), level)
    priors.receivers["bias_m"] = 1.5
    return model, priors


def footprints(fronts, random):
    return anchoring.MappedWalls(
        np.array(fronts) + random.normal(0, 0.15, (len(fronts), 2)) @ [[1], [1j]], 0.25, FOOTPRINTS
    )


def seen_walls(path, fronts, random):
    """The fronts in pieces, among four times as many pieces of trees."""
    trees = np.zeros(8 * len(fronts), WALL)
    trees["center"] = random.choice(path, len(trees)) + random.normal(0, 5, (len(trees), 2)) @ [1, 1j]
    trees["normal"], trees["half_length"] = np.exp(2j * np.pi * random.random(len(trees))), 2
    walls = np.concatenate([anchoring.MappedWalls(np.array(fronts), 0, 0).as_walls(8), trees])
    walls["image"] = abs(walls["center"][:, None] - path).argmin(axis=1)
    return walls


def placed(model, priors):
    count = len(model.centers)
    copies = Submodels(model, priors, np.zeros(count, int), np.ones(count), np.zeros(count))
    blended = blend(copies, np.zeros((count, 2)), (-128, -128, 128, 128), np.ones(count, bool))
    return in_plan(blended.centers), assess(copies, blended)


def anchored(path, fronts, mapped_fronts, shift, seed):
    """Returns the errors and the accuracy of a drive that GPS has shifted, and turned by a degree."""
    random, turn = np.random.default_rng(seed), np.exp(1j * np.radians(1))
    model, priors = drive(path * turn + shift)
    walls, mapped = (
        seen_walls(path * turn + shift, np.array(fronts) * turn + shift, random),
        footprints(mapped_fronts, random),
    )
    covariances = fit_to_priors(model, loosen_biases(allow_for_drift(priors))).covariances
    matches = anchoring.search_matches(model, covariances, walls, mapped)[0]
    centers, accuracy = placed(
        model, replace(priors, landmarks=anchoring.wall_landmarks(model, walls, mapped, matches))
    )
    return centers - path, accuracy


@pytest.mark.parametrize("direction", range(8))
def test_six_houses_among_trees_anchor_a_drive_whichever_way_it_is_shifted(direction):
    fronts = WEST_FRONTS + NORTH_FRONTS
    errors, accuracy = anchored(TURN, fronts, fronts, 3.6 * 1j ** (direction / 2), direction)
    assert accuracy.anchors == ["buildings"]
    assert np.median(abs(errors)) < 0.6 and np.median(accuracy.horizontal_m) < 0.7
    assert (abs(errors) < 2 * accuracy.horizontal_m).all()


def test_a_straight_street_is_corrected_only_across_and_keeps_its_sigma_along():
    fronts = [*WEST_FRONTS, (5 + 6j, 30 + 6j), (60 - 9j, 35 - 9j)]
    errors, accuracy = anchored(STRAIGHT, fronts, fronts, 2 + 3j, 0)
    assert abs(errors.imag).max() < 0.4
    assert np.median(errors.real) == pytest.approx(2, abs=0.2)
    assert accuracy.horizontal_m.min() > 1.5


@pytest.mark.parametrize("seed", range(4))
def test_the_houses_of_another_street_leave_the_drive_as_it_was(seed):
    fronts = np.array(WEST_FRONTS + NORTH_FRONTS)
    others = fronts + np.random.default_rng(seed).normal(0, 6, (len(fronts), 2)) @ [[1], [1j]]
    assert anchored(TURN, fronts, others, 0, seed)[1].anchors == []


def test_footprints_that_fit_loosely_get_a_larger_sigma():
    fronts = np.array([(x + 7j, x + 8 + 7j) for x in range(0, 400, 10)])
    walls, random = anchoring.MappedWalls(fronts, 0, 0).as_walls(), np.random.default_rng(0)
    for true_m in (0.12, 0.7):
        mapped = anchoring.MappedWalls(fronts + 1j * random.normal(0, true_m, (len(fronts), 1)), 0.25, FOOTPRINTS)
        assert anchoring.estimate_sigma(walls, mapped) == pytest.approx(true_m, rel=0.35)


def test_three_exact_fixes_bring_the_sigma_down_to_decimetres():
    model, priors = drive(TURN)
    exact = [5, 35, 65]
    priors.position_weights[exact], priors.receivers[exact] = 0.02**-2, (1, 0.016, 0)
    sigmas = placed(model, priors)[1].horizontal_m
    assert sigmas[exact].max() < 0.06 < sigmas[20] < sigmas.max() + 1e-9 < 0.3


def test_a_line_through_two_trees_is_no_wall():
    random = np.random.default_rng(0)
    wall = random.uniform((-4, 9.95, 1), (4, 10.05, 5), (150, 3))
    trees = [random.uniform((x, -8.15, 1), (x + 1, -7.85, 5), (80, 3)) for x in (-2, 2)]
    points = np.concatenate([wall, *trees])
    seen = {"seen_in": np.tile([0, 1], len(points)), "seen_point": np.arange(len(points)).repeat(2)}
    (found,) = find_walls(replace(drive(np.array([-3, 3 + 0j]))[0], points=points, **seen))
    assert found["center"] == pytest.approx(10j, abs=0.3) and found["normal"] == pytest.approx(-1j, abs=0.02)
