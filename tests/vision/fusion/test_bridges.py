import numpy as np
import pytest

from tests.vision.fusion.street import Drive, StreetObject, observe
from urbanloc.vision.fusion.bridges import find_deck_heights


def profile(*corners):
    return lambda x, _: np.interp(x, *np.transpose(corners))


LEVEL = profile((0, 0))
RIVER = profile((60, 0), (70, -8), (130, -8), (140, 0))
CASES = {
    "a river, with no surface model": (RIVER, None, 0),
    "a river": (RIVER, LEVEL, 0),
    "a river, with a car on the bridge": (RIVER, profile((79, 0), (80, 1.5), (84, 1.5), (85, 0)), 0),
    "water that LiDAR did not measure": (lambda x, _: np.where(abs(x - 100) < 30, np.nan, 0), LEVEL, 0),
    "a flyover on piers": (LEVEL, profile((10, 0), (90, 6), (110, 6), (190, 0)), 6),
    "a viaduct whose ends are out of sight": (profile((0, -20)), LEVEL, 0),
    "a road under a viaduct": (LEVEL, profile((0, 9)), np.nan),
    "a road under a bridge": (LEVEL, profile((89, 0), (90, 6), (115, 6), (116, 0)), np.nan),
    "trees": (LEVEL, profile((70, 0), (74, 7), (100, 12), (126, 7), (130, 0)), np.nan),
    "a steep valley": (profile((0, 0), (100, -18), (200, 0)), None, np.nan),
    "a track that strays onto two banks": (
        profile((40, 0), (46, 4), (52, 0), (150, 0), (156, 4), (162, 0)),
        None,
        np.nan,
    ),
    "a gap in the ground model": (lambda x, _: np.where(abs(x - 100) < 30, np.nan, 0), None, np.nan),
}


@pytest.mark.parametrize(("ground", "surface", "deck"), CASES.values(), ids=CASES)
def test_only_an_object_on_a_bridge_gets_its_deck(ground, surface, deck):
    views, detections, _ = observe([StreetObject(100, 4)], [Drive(xs=np.arange(0.0, 200, 5))])
    obj, view = np.repeat([0, 1], len(detections.view)), np.tile(detections.view, 2)
    found = find_deck_heights(np.array([[100.0, 4], [100, 30]]), obj, view, views, ground, surface)
    assert found == pytest.approx([deck, np.nan], abs=0.3, nan_ok=True)
