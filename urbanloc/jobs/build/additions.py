"""Keeps the objects that people added in step with the map that is being published."""

import math

import numpy as np

from urbanloc.storage.database import Database, point
from urbanloc.storage.regions import RegionRecord

TOLERANCE_M = 0.02  # As for the objects that the map finds.
SAME_PLACE_M = 1.0  # Both positions come from the same poses, so they agree far better than their sigmas say.


def follow_poses(db: Database, region: RegionRecord) -> None:
    """Move each added object with its photo, since new photos or control points can shift a street by metres."""
    for row in db.rows("examples.anchored", region=region.id):
        x, y, z = (row.center + row.in_camera @ np.reshape(row.rotation, (3, 3))).tolist()
        sigma_m = round(math.hypot(row.own_sigma_m, row.pose_sigma_m), 3)
        if math.dist((x, y, z, sigma_m), (row.x, row.y, row.z, row.sigma_m)) > TOLERANCE_M:
            lon, lat = map(float, region.frame.to_lonlat(x, y))
            db.execute("examples.place", object=row.id, x=x, y=y, geom=point(lon, lat, z), sigma_m=sigma_m)


def inherit_added_ids(db: Database, region: RegionRecord, farthest_m: float) -> None:
    while db.execute("examples.inherit", region=region.id, near=SAME_PLACE_M, farthest=farthest_m).rowcount:
        pass
