"""How well the poses are known, and what placed them.

The variance in plan comes with the blend. That of a height is the alignment's, for rigid sub-models, plus how much a
reconstruction bends, which grows with the distance from whatever holds it.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm import collocation
from urbanloc.vision.sfm.blend import DRIFT_M, BlendedPoses, Submodels
from urbanloc.vision.sfm.landmarks import FOOTPRINTS, ORTHOPHOTO, SURFACE_MODEL


class AccuracyOptions(NamedTuple):
    drift_rate: float = 0.003  # Of a height, over the distance from the nearest camera that is held.
    max_drift_m: float = 0.5  # Further from control, the fixes hold the map as they would without it.


OPTIONS = AccuracyOptions()


class Accuracy(NamedTuple):
    """The arrays are in the order of the blended poses."""

    horizontal_m: Array  # The root of the trace of the covariance in plan.
    vertical_m: Array  # NaN where nothing gives a height.
    anchors: list[str]


def assess(copies: Submodels, blended: BlendedPoses) -> Accuracy:
    parts = copies.connected_parts(np.arange(len(copies.submodel)))
    origins, holders = blended.landmarks["point"], blended.landmarks["image"]
    held = {
        "exact fixes": np.flatnonzero(copies.priors.is_exact),
        "control": holders[origins >= 0],
        "buildings": holders[origins == FOOTPRINTS],
        "dsm": holders[origins == SURFACE_MODEL],
        "ortho": holders[origins == ORTHOPHOTO],
    }
    anchors = sorted(kind for kind, cameras in held.items() if np.isin(parts[cameras], parts[blended.best]).any())
    drifts, places = np.full(len(blended.best), DRIFT_M), copies.model.centers[:, :2]
    surveyed = np.append(held["exact fixes"], held["control"])
    for part in np.intersect1d(parts[blended.best], parts[surveyed]):
        own = parts[blended.best] == part
        distances = KDTree(places[surveyed[parts[surveyed] == part]]).query(places[blended.best[own]])[0]
        bends = np.minimum(OPTIONS.drift_rate * distances, OPTIONS.max_drift_m)
        drifts[own] = np.hypot(collocation.OPTIONS.held_m, bends)
    gives_height = copies.priors.position_weights[:, 2] > 0
    gives_height[holders[(origins >= 0) & np.isfinite(blended.landmarks["target"][:, 2])]] = True
    vertical = np.sqrt(blended.covariances[:, 2, 2] + drifts**2)
    has_height = np.isin(parts[blended.best], parts[gives_height])
    return Accuracy(np.sqrt(blended.horizontal_variances), np.where(has_height, vertical, np.nan), anchors)
