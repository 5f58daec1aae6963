import cv2
import numpy as np
import pytest

from urbanloc.vision.street.outline import Edges, outline_strength


def texture(seed):
    noise = np.random.default_rng(seed).integers(0, 200, (360, 640, 3), np.uint8)
    return cv2.GaussianBlur(noise, (0, 0), 2) + 15 * seed


def strength(center, size, tilt_deg, low=(0.4, 0.4), high=(0.6, 0.6)):
    mask = cv2.fillPoly(np.zeros((360, 640, 1), np.uint8), [np.int32(cv2.boxPoints((center, size, tilt_deg)))], 1)
    inliers = np.random.default_rng(0).uniform(low, high, (100, 2))
    return outline_strength(Edges.of(np.where(mask, texture(1), texture(2))), inliers)


@pytest.mark.parametrize("tilt_deg", [0, -3, 6])
def test_a_poster_around_the_inliers_is_found_at_any_small_tilt(tilt_deg):
    assert strength((320, 180), (360, 220), tilt_deg) > 0.3


def test_a_poster_in_a_corner_is_found_by_its_two_sides():
    assert strength((200, 100), (440, 280), 0) > 0.15


def test_an_outline_counts_only_if_it_encloses_the_inliers_in_half_the_frame():
    assert strength((320, 180), (0, 0), 0) < 0.05
    assert strength((320, 180), (200, 120), 0, (0.2, 0.2), (0.8, 0.8)) < 0.05
    assert strength((320, 180), (600, 330), 0, (0, 0), (1, 1)) == 0
