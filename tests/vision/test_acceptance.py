import numpy as np
import pytest

from urbanloc.vision.acceptance import Acceptance


def test_a_fit_recovers_the_probabilities_and_gives_no_weight_the_wrong_sign():
    random = np.random.default_rng(0)
    true = Acceptance(-6.0, {"inliers": 2.0, "noise": -0.3})
    samples = [{"inliers": inliers, "noise": noise} for inliers, noise in random.normal((3, 0), 1, (3000, 2))]
    fitted = Acceptance.fit(samples, [random.random() < true.probability(each) for each in samples])
    assert fitted.weights == {"inliers": pytest.approx(2, abs=0.2), "noise": 0}
    assert fitted.probability({"inliers": 3, "noise": 0}) == pytest.approx(0.5, abs=0.04)
