"""How well the poses are known, and what placed them.

The alignment's covariance covers the fixes, their biases and the landmarks, for rigid sub-models. Added to it is how
much a reconstruction bends, which grows with the distance from whatever holds it.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm.averaging import connected_components
from urbanloc.vision.sfm.blend import BlendedPoses, Submodels
from urbanloc.vision.sfm.landmarks import FOOTPRINTS, SURFACE_MODEL


class AccuracyOptions(NamedTuple):
    drift_m: float = 0.1  # Along each axis, of a sub-model that only GPS holds, once it lies perfectly on the map.
    drift_rate: float = 0.006  # In plan, over the distance from the nearest camera that is held. Heights drift half.
    max_drift_m: float = 1.0  # Further from control, the fixes hold the map as they would without it.
    held_m: float = 0.02  # Along each axis, of a camera that is held.


OPTIONS = AccuracyOptions()


class Accuracy(NamedTuple):
    """The arrays are in the order of the blended poses."""

    horizontal_m: Array  # The root of the trace of the covariance in plan.
    vertical_m: Array  # NaN where nothing gives a height.
    anchors: list[str]


def assess(copies: Submodels, blended: BlendedPoses) -> Accuracy:
    image = np.unique(copies.model.image_ids, return_inverse=True)[1] + copies.submodel.max() + 1
    joined = connected_components(image.max() + 1, copies.submodel, image)[image]
    origins, holders = blended.landmarks["point"], blended.landmarks["image"]
    held = {
        "exact fixes": np.flatnonzero(copies.priors.is_exact),
        "control": holders[origins >= 0],
        "buildings": holders[origins == FOOTPRINTS],
        "dsm": holders[origins == SURFACE_MODEL],
    }
    drifts, anchors, places = np.full((len(blended.best), 2), np.inf), set(), copies.model.centers[:, :2]
    for part in np.unique(joined[blended.best]):
        own = joined[blended.best] == part
        for kind, cameras in held.items():
            if len(near := cameras[joined[cameras] == part]):
                anchors.add(kind)
                bends = OPTIONS.drift_rate * KDTree(places[near]).query(places[blended.best[own]])[0]
                drift = np.hypot(OPTIONS.held_m, np.outer(bends.clip(max=OPTIONS.max_drift_m), (1, 0.5)))
                drift[:, 1] = drift[:, 1] if kind in ("exact fixes", "control") else np.inf
                drifts[own] = np.minimum(drifts[own], drift)
    drifts[np.isinf(drifts)] = OPTIONS.drift_m
    variances = blended.covariances[:, range(3), range(3)] + drifts[:, [0, 0, 1]] ** 2
    gives_height = copies.priors.position_weights[:, 2] > 0
    gives_height[holders[(origins >= 0) & np.isfinite(blended.landmarks["target"][:, 2])]] = True
    vertical = np.where(np.isin(joined[blended.best], joined[gives_height]), np.sqrt(variances[:, 2]), np.nan)
    return Accuracy(np.sqrt(variances[:, :2].sum(axis=1)), vertical, sorted(anchors))
