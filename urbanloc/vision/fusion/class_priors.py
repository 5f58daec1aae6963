"""What is known of each class beforehand. The ranges are wide: they only tell the absurd from the rest."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array


class _Prior(NamedTuple):
    size_m: tuple[float, float] = (0.05, 20.0)
    above_ground_m: tuple[float, float] = (0.0, 20.0)
    size_sigma: float = 0.25  # How much its apparent size varies, as a fraction, with the side that is seen.
    max_width_m: float = 20.0
    # The log odds added to a second look are low for what is rare, and for lamps, which detectors see in any tree.
    # They are high for covers, since little else of their size lies on the road.
    base_odds: float = 0.0
    flat: bool = False  # It lies on the ground, so its size is its width. Any other's is its height.
    standing: bool = False  # It reaches down to the ground.
    faced: bool = False  # It has a front, and may go undetected from behind.
    headed: bool = False  # It is boxed with or without its post, so it is located by its head.


CLASS_PRIOR = np.dtype(
    [
        (name, np.asarray(value).dtype, np.array(value).shape)
        for name, value in zip(_Prior._fields, _Prior(), strict=True)
    ]
)

_PRIORS = {
    "traffic_sign": _Prior((0.15, 1.6), (1.0, 7.0), 0.12, 4.0, faced=True),
    "traffic_light": _Prior((0.3, 1.8), (2.0, 7.5), 0.15, 1.5, -2.0, faced=True),
    "advertisement": _Prior((0.4, 6.0), (0.5, 15.0), 0.15, 20.0, -2.0, faced=True),
    "street_light": _Prior((0.1, 14.0), (3.3, 14.0), 0.25, 3.0, -2.0, headed=True),
    "pole": _Prior((0.7, 15.0), (0.3, 8.0), 0.2, 2.5, standing=True),
    "bench": _Prior((0.35, 1.5), (0.2, 0.7), 0.25, 4.0, -2.0, standing=True),
    "trash_can": _Prior((0.4, 1.6), (0.2, 1.3), 0.18, 1.5, -2.0, standing=True),
    "manhole": _Prior((0.3, 1.4), (0.0, 0.0), 0.2, base_odds=1.0, flat=True),
    "catch_basin": _Prior((0.25, 1.0), (0.0, 0.0), 0.25, base_odds=1.0, flat=True),
    "fire_hydrant": _Prior((0.4, 1.3), (0.2, 0.7), 0.15, 0.7, -2.0, standing=True),
    "bollard": _Prior((0.4, 1.4), (0.2, 0.7), 0.15, 0.5, -2.0, standing=True),
}

LOOK_ALIKES = {"catch_basin": "manhole", "traffic_light": "traffic_sign", "advertisement": "traffic_sign"}
"""A detector that is unsure calls one object by either name, so its boxes are tracked under the second."""


def get_class_priors(classes: Array) -> Array:
    """Return the `CLASS_PRIOR` of each class name, with a very wide one for an unknown class."""
    return np.array([tuple(_PRIORS.get(name, _Prior())) for name in classes], CLASS_PRIOR)
