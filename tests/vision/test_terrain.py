import numpy as np
import pytest

from urbanloc.vision.terrain import find_ground, inpaint

Y, X = np.mgrid[:500, :500].astype(np.float32)
SLOPE = 100 + 0.02 * X


@pytest.mark.parametrize("turn_deg", [0, 30])
def test_the_roof_of_a_wide_hall_is_not_ground(turn_deg):
    place = (X - 250 + 1j * (Y - 250)) * np.exp(1j * np.radians(turn_deg))
    lowest = np.where((abs(place.real) < 150) & (abs(place.imag) < 100), 118, SLOPE).astype(np.float32)
    lowest[240:250, 240:250] += 4  # A plant room.
    assert np.abs(inpaint(find_ground(lowest, 1)) - SLOPE).max() < 1


@pytest.mark.parametrize(
    "relief", [6.0 * (X > 200), -8.0 * (np.hypot(X - 250, Y - 250) < 180), 2.0 * (np.hypot(X - 250, Y - 250) < 180)]
)
def test_a_terrace_a_quarry_and_a_low_quay_stay_ground(relief):
    lowest = (SLOPE + relief).astype(np.float32)
    assert np.mean(np.abs(inpaint(find_ground(lowest, 1)) - lowest) < 0.5) > 0.85
