import numpy as np
import pytest

from urbanloc.geo.attitude import join_side_tilt, split_side_tilt, to_rotations


def test_a_nadir_photo_is_headed_along_its_top_edge():
    (heading, pitch, roll, side_tilt), level = split_side_tilt(np.array([[202, -89.6, 130], [202, -60, 5]]))
    assert (heading, pitch, roll, side_tilt) == pytest.approx((332, -90.26, 0, -0.31), abs=0.01)
    assert level.tolist() == [202, -60, 5, 0]


def test_the_side_tilt_loses_nothing():
    angles = np.random.default_rng(0).uniform((0, -90, -180), (360, -70, 180), (200, 3))
    assert to_rotations(join_side_tilt(split_side_tilt(angles))) == pytest.approx(to_rotations(angles))
