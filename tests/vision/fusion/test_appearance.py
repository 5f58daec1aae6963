"""A real detector's mistakes, which repeat in every view."""

from dataclasses import replace

import numpy as np
import pytest

from tests.vision.fusion.street import MOUNT_M, Drive, StreetObject, furniture, located, observe
from urbanloc.vision.fusion import Points, SecondLooks, choose_second_looks, fuse_detections

LAMP = StreetObject(40, 4, 5.8, "street_light", "street_light", width=0.7, height=0.4)
WITH_POST = replace(LAMP, z=3, height=6)


def road():
    """SfM points on the road, all seen at a corner of the first photo."""
    x, y = (grid.ravel() for grid in np.mgrid[0:70:1.0, -2:3:1.0])
    return Points(np.zeros(len(x), int), np.zeros((len(x), 2)), np.column_stack([x, y, 0 * x]))


def fused(placed, score, look=None, drives=1):
    """The classes and objects, if each box has this score and each second look gives these log odds by class."""
    views, detections, _ = observe(placed, [Drive(rigid=True)] * drives)
    detections, looks = replace(detections, scores=np.full(len(detections.view), score)), SecondLooks()
    if look:
        everything = np.ones(len(detections.view), bool)
        chosen = choose_second_looks(views, detections, road(), looks, everything, lambda at: np.ones(len(at), bool))
        looks = SecondLooks(chosen, np.array(list(look)), np.tile(list(look.values()), (len(chosen), 1)))
    objects = fuse_detections(views, detections, road(), looks).objects
    return detections.classes[objects["example"]].tolist(), objects


def test_the_second_look_decides_an_unsure_object_however_many_drives_saw_it():
    sign, drives = [StreetObject(40, 4)], 4
    confidences = [fused(sign, 0.08, {"traffic_sign": odds}, drives)[1]["confidence"] for odds in (-7.0, -1.0, 4.0)]
    assert not len(confidences[0]) and 0.5 < confidences[1][0] < 0.9 < confidences[2][0]


def test_without_a_second_look_confidence_follows_the_scores():
    weak, fair, sure = (fused([StreetObject(40, 4)], score)[1]["confidence"] for score in (0.05, 0.2, 0.9))
    assert not len(weak) and fair[0] < 0.9 < sure[0]


def test_only_the_nearest_views_of_an_unsure_object_get_a_second_look():
    views, detections, _ = observe([StreetObject(40, 4, name="traffic_light")], [Drive(rigid=True)])

    def chosen(score):
        scored, able = replace(detections, scores=np.full(len(detections.view), score)), detections.view >= 0
        return choose_second_looks(views, scored, Points(), SecondLooks(), able, lambda at: at[:, 0] > 0).tolist()

    assert chosen(0.15) == [len(detections.view) - 2, len(detections.view) - 1] and not chosen(0.8)


@pytest.mark.parametrize(
    "mistake",
    [
        StreetObject(40, 3, 0.8, "traffic_light", "traffic_light", width=0.2, height=0.35),
        StreetObject(40, 3, 0.9, "manhole", "manhole", height=0.2),
        StreetObject(40, 4, 0.5, "trash_can", "trash_can", width=4, height=1),
    ],
    ids=["a tail light", "a cover in the air", "a car as a bin"],
)
def test_size_and_height_refute_what_every_drive_saw(mistake):
    assert fused([mistake], 0.35, drives=3)[0] == []


def test_what_is_not_seen_from_nearby_is_doubted():
    far_only = StreetObject(50, 4, when=lambda _, frame: frame < 9)
    assert [len(fused([sign], 0.2)[0]) for sign in (far_only, StreetObject(50, 4))] == [0, 1]


@pytest.mark.parametrize(
    "boxes",
    [
        [WITH_POST],
        [LAMP, WITH_POST],
        [replace(LAMP, when=lambda _, frame: frame % 2), replace(WITH_POST, when=lambda _, frame: not frame % 2)],
    ],
    ids=["with its post", "both ways at once", "either way"],
)
def test_a_lamp_is_one_object_at_its_head(boxes):
    (lamp,) = located(boxes, [Drive()])
    assert lamp["position"] == pytest.approx([40, 4, 5.8], abs=0.35) and lamp["width_m"] < 1


def test_one_thing_under_two_classes_in_every_view_is_one_object():
    sign = StreetObject(33, 4)
    assert len(located([*furniture(), sign, replace(sign, name="advertisement", label="poster")], [Drive()] * 2)) == 6


def test_a_sign_on_a_pole_and_its_plate_are_three_objects():
    pole = StreetObject(40, 4, 2, "pole", "pole", width=0.15, height=4)
    placed = [pole, StreetObject(40, 4, 2.5), StreetObject(40, 4, 2.0, height=0.3)]
    assert sorted(fused(placed, 0.4)[0]) == ["pole", "traffic_sign", "traffic_sign"]


def test_the_second_look_chooses_between_the_names_that_a_detector_gave():
    cover = StreetObject(40, 1, 0, "manhole", "manhole", height=0.1, when=lambda _, frame: frame % 3)
    drain = replace(cover, name="catch_basin", label="drain", when=lambda _, frame: not frame % 3)
    assert fused([cover, drain], 0.15, {"manhole": -2.0, "catch_basin": 3.0})[0] == ["catch_basin"]


def test_the_road_places_a_confirmed_cover_that_one_photo_shows():
    cover = StreetObject(37, 1, 0, "manhole", "manhole", height=0.12, when=lambda _, frame: frame == 10)
    (found,) = fused([cover], 0.2, {"manhole": 4.0})[1]
    assert found["position"] == pytest.approx([37, 1, 0], abs=0.1 * MOUNT_M)
    assert fused([cover], 0.2, {"manhole": -5.0})[0] == fused([cover], 0.9)[0] == []


def test_a_width_agrees_with_boxes_that_widen_by_chance():
    views, detections, _ = observe([StreetObject(50, 3, 2, "pole", "pole", width=0.2, height=4)], [Drive()])
    middles, growth = detections.boxes[:, [0, 2]].mean(axis=1), np.geomspace(0.5, 2, len(detections.view))
    for edge in (0, 2):
        detections.boxes[:, edge] = middles + growth * (detections.boxes[:, edge] - middles)
    assert 0.1 < fuse_detections(views, detections).objects["width_m"][0] < 0.6
