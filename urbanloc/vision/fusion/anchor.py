"""Ties the corrected map to the earth, and says how well.

Shared objects only tell how drives differ, so the drives around a place are taken to be right on average. Averaging
nearby, and not over all that was loaded, is what makes neighbouring tiles agree.
"""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.model import MAX_RANGE_M

_NEARBY_M = 25.0
_STATED_WEIGHT = 10.0  # The stated accuracy counts as this many measurements of the drift.
_LEAST_SCALE = 0.15  # Drives that agree may still share an error.


def anchor(positions: Array, shifts: Array, views: Views, drives: Drives) -> tuple[Array, Array]:
    """For each position, the mean correction of the drives around it, and the horizontal sigma of that mean."""
    count, drive_count = len(positions), drives.count
    sampled = np.flatnonzero(drives.sampled)
    place, view = groups.within(positions[:, :2], drives.centers[sampled, :2], MAX_RANGE_M + 10)
    view = sampled[view]
    closeness = np.exp(-((positions[place, :2] - drives.centers[view, :2]) ** 2).sum(axis=1) / (2 * _NEARBY_M**2))

    # From here on, a row is one drive's passing of one place.
    keys, passing = np.unique(place * drive_count + drives.drive[view], return_inverse=True)
    place = keys // drive_count
    shift, drift, rigid, has_height = (
        groups.means(passing, values[view], closeness, len(keys))
        for values in (shifts, views.drift_m.clip(0.02), views.rigid, ~np.isnan(views.centers[:, 2]))
    )
    presence = np.tanh(groups.sums(passing, closeness, len(keys)) / 8)
    weights = presence / drift**2
    weights /= groups.sums(place, weights, count)[place]
    offset = groups.sums(place, shift * weights[:, None], count)
    offset[:, 2] = groups.means(place, shift[:, 2], presence * (1e3 * rigid + has_height + 1e-9), count)

    # Where drives meet, their disagreement measures the drift better than the stated accuracy does.
    loose = weights * (1 - rigid)
    scatter = (loose * ((shift - offset[place])[:, :2] ** 2).sum(axis=1) / (2 * drift**2)).sum()
    scale = max(_LEAST_SCALE, (scatter + _STATED_WEIGHT) / ((loose * (1 - weights)).sum() + _STATED_WEIGHT))
    independent = scale * groups.sums(place, (loose * drift) ** 2, count)
    return offset, np.sqrt(2 * (independent + groups.sums(place, weights * rigid * drift, count) ** 2))
