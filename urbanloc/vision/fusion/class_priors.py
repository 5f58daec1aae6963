"""What is known of each class beforehand. The ranges are wide: they only tell the absurd from the rest."""

import numpy as np

from urbanloc.vision.arrays import Array

CLASS_PRIOR = np.dtype(
    [
        ("flat", "?"),  # Lies on the ground, so its size is its width. Any other's is its height.
        ("standing", "?"),  # Reaches down to the ground.
        ("faced", "?"),  # Has a front, and may go undetected from behind.
        ("size_m", "f8", 2),
        ("above_ground_m", "f8", 2),
        ("size_sigma", "f8"),  # How much its apparent size varies, as a fraction, with the side that is seen.
    ]
)

_PRIORS = {
    "traffic_sign": (False, False, True, (0.15, 1.6), (0.5, 7.0), 0.12),
    "traffic_light": (False, False, True, (0.3, 1.8), (1.5, 7.5), 0.15),
    "advertisement": (False, False, True, (0.4, 6.0), (0.5, 15.0), 0.15),
    "street_light": (False, False, False, (0.15, 14.0), (1.5, 14.0), 0.25),  # The lamp alone, or with its post.
    "pole": (False, True, False, (0.7, 15.0), (0.3, 8.0), 0.2),
    "bench": (False, True, False, (0.35, 1.5), (0.2, 0.7), 0.25),
    "trash_can": (False, True, False, (0.4, 1.6), (0.2, 1.3), 0.18),
    "manhole": (True, False, False, (0.3, 1.4), (0.0, 0.0), 0.2),
    "catch_basin": (True, False, False, (0.25, 1.4), (0.0, 0.0), 0.25),
}
_UNKNOWN = (False, False, False, (0.05, 20.0), (0.0, 20.0), 0.25)


def get_class_priors(classes: Array) -> Array:
    """Return the `CLASS_PRIOR` of each class name, with a very wide one for an unknown class."""
    return np.array([_PRIORS.get(name, _UNKNOWN) for name in classes], CLASS_PRIOR)
