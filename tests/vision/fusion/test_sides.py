from dataclasses import replace

import numpy as np
import pytest

from tests.vision.fusion.street import Drive, StreetObject, observe
from urbanloc.vision.detection.vocabulary import SIGN_BACK
from urbanloc.vision.fusion import Points, SecondLooks, choose_second_looks, fuse_detections

FRONT, BACK, UNSURE = -2.0, 1.0, 0.1
DRIVES = [Drive(camera="panorama", xs=np.arange(0.0, 120, 3))]


def sign(x, sides="we", facing=270):
    """It has no type. It is boxed from the west, from the east, or both."""
    return StreetObject(
        x, 4, label="traffic_sign", facing=facing, when=lambda _, n: abs(3 * n - x) > 4 and "we"[3 * n > x] in sides
    )


def facings(placed, west=None, east=None):
    """Of what is found at the first one's place, after second looks that score as given from each side of it."""
    views, detections, _ = observe(placed, DRIVES)
    looks = SecondLooks()
    if west is not None:
        detections = replace(detections, scores=np.full(len(detections.view), 0.9))
        able = np.ones(len(detections.view), bool)
        chosen = choose_second_looks(views, detections, Points(), looks, able, lambda at: at[:, 0] > 0)
        odds = np.where(views.centers[detections.view[chosen], 0] < placed[0].x, west, east)
        looks = SecondLooks(chosen, np.array([SIGN_BACK]), odds[:, None])
    found = fuse_detections(views, detections, None, looks).objects
    return np.sort(found["facing"][np.abs(found["position"][:, 0] - placed[0].x) < 1])


@pytest.mark.parametrize(
    ("sides", "west", "east", "expected"),
    [
        ("w", FRONT, FRONT, [270]),
        ("w", BACK, BACK, [90]),
        ("w", UNSURE, UNSURE, [np.nan]),
        ("we", UNSURE, FRONT, [90]),
        ("we", FRONT, BACK, [270]),
        ("we", BACK, FRONT, [90]),
        ("we", FRONT, FRONT, [90, 270]),
    ],
)
def test_second_looks_tell_fronts_from_backs(sides, west, east, expected):
    assert facings([sign(60, sides)], west, east) == pytest.approx(expected, abs=20, nan_ok=True)


def test_a_plate_along_the_street_is_one_sign_though_its_front_is_seen_from_both_directions():
    assert facings([sign(60, facing=180)], FRONT, FRONT) == pytest.approx([180], abs=20)


@pytest.mark.parametrize(("others", "count"), [("w", 2), ("we", 1)], ids=["fronts only", "backs too"])
def test_with_no_second_look_the_other_signs_show_whether_backs_get_boxes(others, count):
    assert len(facings([sign(60), *(sign(x, others) for x in (30, 38, 47, 72, 80, 89))])) == count
