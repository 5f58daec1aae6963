"""Where a tile's final poses put the control and check points that are marked in its photos."""

from dataclasses import replace
from typing import Any

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm import control
from urbanloc.vision.sfm.accuracy import assess
from urbanloc.vision.sfm.blend import BlendedPoses, Submodels

BLUNDER_RATIO = 8.0
"""A check point is taken for mistyped only if it is off by so many sigmas of the map and its marks together, and by as
many times the median of the other check points. A map that is simply bad must show in the RMSE."""
MIN_BLUNDER_M = 1.0


def residual_rows(copies: Submodels, blended: BlendedPoses, marks: Array, is_check: Array) -> list[dict[str, Any]]:
    """Returns the rows of `control_residual`. The blend must include the marked images."""
    cameras = {key: getattr(copies.model, key)[blended.best] for key in ("image_ids", "projections", "sizes", "lenses")}
    landmarks, accuracy = control.as_landmarks(replace(copies.model, **cameras), marks), assess(copies, blended)
    sigmas = np.hypot(accuracy.horizontal_m, np.nan_to_num(accuracy.vertical_m))
    rows, errors = {}, {}
    for point in np.unique(marks["point"]).tolist():
        own = landmarks[landmarks["point"] == point]
        row = rows[point] = {"point_id": point, "status": "not_located", "marks": 0}
        row |= dict.fromkeys(("east_m", "north_m", "up_m"))
        if not (met := control.intersect(own, blended.rotations, blended.centers)):
            continue
        position, covariance, inliers = met
        offset = position - own["target"][0]
        if np.isnan(accuracy.vertical_m[own["image"][0]]):
            offset[2] = np.nan
        row["marks"] = int(inliers.sum())
        for name, value in zip(("east_m", "north_m", "up_m"), offset.round(3).tolist(), strict=True):
            row[name] = None if np.isnan(value) else value
        if is_check[marks["point"] == point][0]:
            row["status"] = "checked"
            errors[point] = np.nansum(offset**2) ** 0.5, (sigmas[own["image"]].max() ** 2 + covariance.trace()) ** 0.5
        elif point in blended.rejected:
            row["status"] = "rejected"
        elif point in blended.landmarks["point"]:
            row["status"] = "used"
    for point, (error, sigma) in errors.items():
        others = [errors[other][0] for other in errors if other != point] or [np.inf]
        if error > max(BLUNDER_RATIO * max(sigma, np.median(others)), MIN_BLUNDER_M):
            rows[point]["status"] = "rejected"
    return list(rows.values())
