from dataclasses import replace

import numpy as np
import pytest

from benchmarks.city import City
from benchmarks.objects import matching_map, table_of
from tests.vision.fusion.street import CAMERAS, Drive, StreetObject, furniture, located, observe
from urbanloc.demo.score import score_objects
from urbanloc.vision.fusion import Points, fuse_detections
from urbanloc.vision.fusion.drives import split_drives
from urbanloc.vision.fusion.rays import find_points_inside


def places(placed):
    return np.array([(item.x, item.y, item.z) for item in placed])


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_sign_gets_its_place_size_height_and_facing(camera):
    pole = StreetObject(30, -6, 2, "pole", "pole", width=0.15, height=4)
    placed = [pole, StreetObject(40, 4, 2.8, width=0.9, facing=240, when=lambda _, frame: frame < 13)]
    found = located(placed, [Drive(camera=camera)])
    assert found["position"] == pytest.approx(places(placed), abs=0.2)
    assert found["height_m"] == pytest.approx([4, 0.6], rel=0.12)
    assert found["above_ground_m"] == pytest.approx([2, 2.8], abs=0.15)
    assert np.isnan(found["facing"][0])
    assert (found["facing"][1], found["width_m"][1]) == (pytest.approx(240, abs=20), pytest.approx(0.9, abs=0.15))


def test_a_box_across_a_panoramas_seam_counts():
    gantry = StreetObject(-5, 0, 5, width=1.5)
    views, detections, _ = observe([gantry], [Drive(camera="panorama")])
    assert (detections.boxes[:, 2] > 1).all()
    assert fuse_detections(views, detections).objects["position"] == pytest.approx(places([gantry]), abs=0.3)


def test_signs_on_one_pole_stay_apart_across_drives_with_wrong_heights():
    signs = [StreetObject(40, 4, z) for z in (2.0, 2.7, 3.4)]
    drives = [Drive((0.9, -0.6, 7)), Drive((-1.2, 1.0, -4.3), "fisheye"), Drive((0.3, -0.4, np.nan), "panorama")]
    found = located(signs, drives)
    assert found["position"] - (0, 0, (7 - 4.3) / 2) == pytest.approx(places(signs), abs=0.25)


def test_drift_is_averaged_out_and_sigma_shrinks():
    placed, errors = furniture(), [(2.5, 1, 0), (-2, 1.5, 0), (0.5, -2.5, 0), (-1, 0, 0)]
    one, four = (located(placed, [Drive(error) for error in errors[:count]]) for count in (1, 4))
    assert four["position"] == pytest.approx(places(placed), abs=0.2)
    assert (four["sigma_m"] < 0.6 * one["sigma_m"]).all()


def test_drives_that_sfm_joined_share_their_error():
    one, three = (located(furniture(), [Drive(rigid=True)] * count) for count in (1, 3))
    assert three["sigma_m"] == pytest.approx(one["sigma_m"], rel=0.1)


def test_a_one_off_detection_is_no_object():
    assert len(located([*furniture(), StreetObject(33, 3, when=lambda _, frame: frame == 6)], [Drive()])) == 5


def test_rays_that_meet_by_chance_are_refuted_by_the_views_that_saw_nothing():
    ghost = StreetObject(43, -7, when=lambda drive, frame: drive == 0 and frame in (4, 6))
    assert len(located([*furniture(), ghost], [Drive(), Drive((1, 0, 0))])) == 5


@pytest.mark.parametrize(("speed", "y", "drives"), [(1.0, 0.5, 1), (0.5, 0.3, 2), (-1.0, 3.6, 3)])
def test_a_sign_on_a_moving_lorry_is_no_object(speed, y, drives):
    lorry = StreetObject(20 if speed > 0 else 70, y, 2.0, speed=speed, when=lambda drive, _: drive == 0)
    found = located([*furniture(), lorry], [Drive()] * drives)
    assert found["position"] == pytest.approx(places(furniture()), abs=0.3)


@pytest.mark.parametrize(
    ("others", "count"),
    [([Drive()] * 3, 5), ([Drive()], 6), ([Drive(searched=False)] * 3, 6)],
    ids=["three missed it", "one missed it", "none looked"],
)
def test_only_drives_that_looked_count_against_an_object(others, count):
    assert (
        len(located([*furniture(), StreetObject(43, 5, when=lambda drive, _: drive == 0)], [Drive(), *others])) == count
    )


def test_a_new_sign_is_believed_despite_any_number_of_older_drives():
    new = StreetObject(43, 5, when=lambda drive, _: drive >= 8)
    assert len(located([*furniture(), new], [Drive(day=30 * number) for number in range(10)])) == 6


def test_points_place_what_has_no_parallax():
    ahead, drive = StreetObject(30, 0.3, 5), Drive(xs=np.arange(0.0, 4, 1.2), rigid=True)
    with_points, without = located([ahead], [drive], point_on=[ahead]), located([ahead], [drive])
    assert with_points["position"] == pytest.approx(places([ahead]), abs=0.3)
    assert not len(without) or without["sigma_m"] > 1.5 * with_points["sigma_m"]


def test_points_on_the_wall_behind_do_not_move_a_sign():
    sign = StreetObject(40, 4)
    views, detections, points = observe([sign], [Drive(rigid=True)], point_on=[sign])
    behind = replace(points, positions=2 * points.positions - views.centers[points.view])
    assert fuse_detections(views, detections, behind).objects["position"] == pytest.approx(places([sign]), abs=0.1)


def test_only_points_inside_the_outline_belong_to_a_detection():
    views, detections, _ = observe([StreetObject(30, 4, when=lambda _, frame: frame == 0)], [Drive()])
    triangle = replace(detections, boxes=np.array([[0.1, 0.1, 0.5, 0.5]]), outlines=[[0.1, 0.1, 0.5, 0.1, 0.1, 0.5]])
    pixels = np.array([(0.2, 0.2), (0.45, 0.45), (0.7, 0.2), (0.2, 0.2)]) * (1600, 1200)
    assert find_points_inside(views, triangle, Points(np.array([0, 0, 0, 1]), pixels, np.zeros((4, 3))))[
        1
    ].tolist() == [0]


def test_a_sign_boxed_twice_or_given_another_class_is_one_object():
    sign = StreetObject(40, 4, when=lambda _, frame: frame % 3 > 0)
    twin, confused = (
        replace(sign, label="object--traffic-sign--front"),
        StreetObject(40, 4, name="advertisement", when=lambda _, frame: frame % 3 == 0),
    )
    views, detections, _ = observe([sign, twin, confused], [Drive()])
    assert detections.labels[fuse_detections(views, detections).objects["example"]].tolist() == ["stop"]


@pytest.mark.parametrize(("reverse", "facings"), [("object--traffic-sign--back", [270]), ("yield", [90, 270])])
def test_a_signs_back_is_the_same_sign_but_another_face_is_not(reverse, facings):
    front = StreetObject(30, 4, when=lambda drive, frame: drive == 0 and frame < 9)
    back = StreetObject(30, 4, label=reverse, when=lambda drive, frame: drive == 1 and frame > 11)
    found = located([front, back], [Drive(), Drive(camera="panorama")])
    assert np.sort(found["facing"]) == pytest.approx(facings, abs=20)


def test_two_signs_of_one_type_back_to_back_are_two():
    front = StreetObject(30, 4, when=lambda drive, frame: drive == 0 and frame < 9)
    back = StreetObject(30, 4, when=lambda drive, frame: drive == 1 and frame > 11)
    assert len(located([*furniture(), front, back], [Drive(), Drive(camera="panorama")])) == 7


def test_waiting_at_a_red_light_is_no_evidence():
    assert not len(located([StreetObject(20, 4)], [Drive(xs=np.zeros(50))]))


def test_a_sequence_is_cut_where_it_pauses_and_a_wild_pose_is_set_aside():
    views = observe(furniture(), [Drive(), Drive(day=1)])[0]
    views.centers[7] += (3, 20, 0)
    drives = split_drives(
        replace(views, sequence=0 * views.sequence, centers=views.centers + np.outer(views.sequence, (60, 0, 0)))
    )
    assert drives.drive.tolist() == views.sequence.tolist()
    assert np.flatnonzero(~drives.is_keyframe).tolist() == [7]


@pytest.mark.parametrize(
    "city",
    [City(21), City(22, step_m=8), City(23, blocks=1, passes=6, missed=0.4, false=1.0, jitter_deg=0.8)],
    ids=["usual", "sparse", "noisy"],
)
def test_a_simulated_city(city):
    views, detections, shows = city.survey()
    fused = fuse_detections(views, detections)
    score = score_objects(table_of(fused, detections), city.truth(shows))
    assert min(score.precision, score.recall) >= 0.95
    assert matching_map(fused.assignment, shows, detections.classes) > 0.8


@pytest.mark.parametrize(("drift_m", "within_m", "least"), [(0.5, 2, 0.9), (1.2, 4, 0.93)])
def test_lone_panoramas_are_fused_by_how_well_their_poses_really_agree(drift_m, within_m, least):
    city = City(25, passes=1, step_m=10, drift_m=drift_m, lone_panoramas=True)
    views, detections, shows = city.survey()
    score = score_objects(table_of(fuse_detections(views, detections), detections), city.truth(shows), within_m)
    assert min(score.precision, score.recall) >= least
    assert score.within_2_sigma >= 0.9


def test_the_usual_size_of_a_class_places_what_has_little_parallax():
    ahead = StreetObject(66, 0.2, 1.8, when=lambda _, frame: frame in (18, 19))
    alone, among_others = (located([*others, ahead], [Drive()]) for others in ([], furniture()))
    assert not len(alone)
    assert among_others["position"][-1] == pytest.approx(places([ahead])[0], abs=0.5)


def test_any_few_detections_give_a_result():
    views, detections, _ = City(24, blocks=1, passes=2).survey()
    random = np.random.default_rng(0)
    for count in (0, 1, 2, 3, 10, 50, 200):
        kept = np.sort(random.choice(len(detections.view), count, replace=False))
        few = replace(
            detections,
            **{name: getattr(detections, name)[kept] for name in vars(detections) if name != "outlines"},
        )
        fused = fuse_detections(views, few)
        assert len(fused.assignment) == count
        assert np.isfinite(fused.objects["position"]).all()
        assert (fused.objects["sigma_m"] > 0).all()
