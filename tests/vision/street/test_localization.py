from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from urbanloc.vision.locating import Refusal
from urbanloc.vision.pose import PoseEstimate
from urbanloc.vision.street.localization import Hypothesis, accept
from urbanloc.vision.street.refinement import Registration


def rivals(apart_m, map_sigma_m):
    """Two poses, of which neither explains the other's inliers."""
    tile = SimpleNamespace(landmarks=SimpleNamespace(sigmas=np.array([map_sigma_m])))
    for east, turn_deg in ((0, 0), (apart_m, 10)):
        estimate = PoseEstimate(None, Rotation.from_euler("z", turn_deg, True).as_matrix(), np.array([east, 0.0, 0.0]))
        yield Hypothesis(Registration(None, estimate, 1e-4 * np.eye(6), *[None] * 6, tile, [0]), 0.99, 0.99)


def test_rival_poses_are_merged_only_where_the_map_is_as_uncertain(monkeypatch):
    monkeypatch.setattr(Registration, "unexplained_by", lambda *_: 100)
    merged = accept([*rivals(8, map_sigma_m=3)])
    assert merged.estimate.center == pytest.approx([4, 0, 0])
    assert Rotation.from_matrix(merged.estimate.rotation).as_rotvec(True) == pytest.approx([0, 0, 5])
    assert merged.sigma_m == pytest.approx(4, abs=0.01)
    for apart_m, map_sigma_m in ((8, 0.1), (30, 3)):
        with pytest.raises(Refusal, match=f"two places that are {apart_m} m apart"):
            accept([*rivals(apart_m, map_sigma_m)])
