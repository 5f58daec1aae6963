import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from urbanloc.demo.drives import survey
from urbanloc.demo.score import score_cameras, score_objects, score_poses
from urbanloc.demo.town import Town

TOWN = Town(slope=(0, 0))
SHOTS = survey(TOWN)


def table(points, **columns):
    return pd.DataFrame(TOWN.geographic(np.array(points, float)), columns=["lon", "lat", "alt"]).assign(**columns)


def cameras(degrees=(0, 0, 0), scale=1.0, shift=(0, 0, 0)):
    turn = Rotation.from_rotvec(degrees, degrees=True)
    found = table(scale * turn.apply([shot.center for shot in SHOTS]) + shift, pose_source="sfm")
    rotations = np.array([shot.rotation for shot in SHOTS]) @ turn.as_matrix().T
    found[["heading", "pitch", "roll"]] = TOWN.frame.attitudes(found.lon, found.lat, rotations)
    return found.assign(name=[shot.name for shot in SHOTS])


def things(points, **columns):
    return table(points, **({"class": "bench", "sigma_m": 0.5} | columns))


def test_a_similarity_costs_nothing_after_the_fit_but_shows_as_tilt_and_scale():
    score = score_cameras(cameras((4, 0, 0), scale=1.25)[::-1], cameras())
    assert (score.fitted_rmse_m, score.tilt_deg, score.scale) == pytest.approx((0, 4, 0.8), abs=0.01)
    assert score_cameras(cameras(shift=(3, 0, 4)), cameras()).median_m == pytest.approx(5, abs=0.01)


def test_noise_stays_after_the_fit_and_gps_poses_do_not_count():
    found = cameras(shift=np.random.default_rng(0).normal(0, 0.1, (len(SHOTS), 3)))
    found.loc[:3, "pose_source"] = "gps"
    score = score_cameras(found, cameras())
    assert (score.total, score.posed) == (len(SHOTS), len(SHOTS) - 4)
    assert score.fitted_rmse_m == pytest.approx(0.17, abs=0.02)


def test_a_pose_is_right_only_within_both_limits_and_a_refusal_is_not_wrong():
    found = cameras(shift=(1, 0, 0))[:5].assign(status=["localized"] * 4 + ["refused"])
    found.loc[0, "alt"] += 3
    found.loc[1, "heading"] += 3
    score = score_poses(found, cameras()[:6])
    assert (score.total, score.localized, score.right) == (6, 4, 2)
    assert score.median_m == pytest.approx(1, abs=0.01)


def test_objects_pair_one_to_one_within_their_class():
    truth = things(
        [(0, 0, 0), (2.5, 0, 0), (20, 0, 0), (40, 0, 0), (60, 0, 0), (80, 0, 0)], optional=[0, 0, 0, 0, 1, 1]
    )
    # The first is nearest to the second's only partner. Then come a double, another class and an optional one.
    found = things([(1, 0, 0), (-1.5, 0, 0), (20, 0.5, 0), (20, 1, 0), (40, 0, 0), (60, 0, 0)])
    found.loc[4, "class"] = "pole"
    score = score_objects(found, truth)
    assert (score.hits, score.false, score.missed) == (3, 2, 1)
    assert (score.precision, score.recall, score.f1) == pytest.approx((0.6, 0.75, 2 / 3))
    assert score_objects(found[:0], truth).missed == 4
    assert score_objects(things([(500, 0, 0)]), truth).false == 1


def test_heights_count_only_where_the_truth_has_them():
    found, truth = things([(0, 0, 5)]), things([(0, 0, 0)])
    assert [score_objects(found, each).hits for each in (truth, truth.drop(columns="alt"))] == [0, 1]


def test_an_error_shared_with_the_cameras_is_taken_out():
    points = np.array([(20, 38, 2), (38, 50, 3)])
    found = things(Rotation.from_rotvec((1, 2, 5), degrees=True).apply(points) + 6)
    score = score_objects(found, things(points), relative_to=(cameras((1, 2, 5), shift=6), cameras()))
    assert (score_objects(found, things(points)).hits, score.hits) == (0, 2)
    assert score.median_m < 0.005


@pytest.mark.parametrize(("stated", "calibrated"), [(0.1, False), (0.2 * 2**0.5, True), (1.0, False)])
def test_sigma_is_calibrated_only_when_it_is_right(stated, calibrated):
    points = np.arange(300)[:, None] * [10, 0, 0]
    found = things(points + np.random.default_rng(0).normal(0, 0.2, points.shape), sigma_m=stated)
    assert score_objects(found, things(points)).calibrated is calibrated
