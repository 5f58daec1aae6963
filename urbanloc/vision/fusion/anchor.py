"""Fixes the datum. Shared objects only show how drives differ, so those around a place are right on average."""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.model import MAX_RANGE_M
from urbanloc.vision.fusion.options import ANCHOR


def estimate_datum_shift(positions: Array, shifts: Array, views: Views, drives: Drives) -> tuple[Array, Array]:
    """Return the nearby drives' inverse-variance mean correction (N, 3) at each position, and its horizontal sigma."""
    count, drive_count = len(positions), drives.count
    sampled = np.flatnonzero(drives.is_sampled)
    place, view = groups.radius_pairs(positions[:, :2], drives.centers[sampled, :2], MAX_RANGE_M + 10)
    view = sampled[view]
    squared = ((positions[place, :2] - drives.centers[view, :2]) ** 2).sum(axis=1)
    kernel = np.exp(-squared / (2 * ANCHOR.kernel_sigma_m**2))

    # From here on, a row is one drive's pass by one place.
    keys, row = np.unique(place * drive_count + drives.drive[view], return_inverse=True)
    place = keys // drive_count
    shift, drift, rigid, has_height = (
        groups.means(row, values[view], kernel, len(keys))
        for values in (shifts, views.drift_m.clip(0.02), views.rigid, ~np.isnan(views.centers[:, 2]))
    )
    presence = np.tanh(groups.sums(row, kernel, len(keys)) / 8)
    weights = presence / drift**2
    weights /= groups.sums(place, weights, count)[place]
    offset = groups.sums(place, shift * weights[:, None], count)
    offset[:, 2] = groups.means(place, shift[:, 2], presence * (1e3 * rigid + has_height + 1e-9), count)

    # Where drives meet, their disagreement measures the drift better than the stated accuracy does.
    free = weights * (1 - rigid)
    scatter = (free * ((shift - offset[place])[:, :2] ** 2).sum(axis=1) / (2 * drift**2)).sum()
    redundancy = (free * (1 - weights)).sum()
    scale = max(ANCHOR.min_variance_factor, (scatter + ANCHOR.prior_weight) / (redundancy + ANCHOR.prior_weight))
    independent = scale * groups.sums(place, (free * drift) ** 2, count)
    return offset, np.sqrt(2 * (independent + groups.sums(place, weights * rigid * drift, count) ** 2))
