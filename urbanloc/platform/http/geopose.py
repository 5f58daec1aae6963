"""A pose in OGC GeoPose 1.0's two basic forms. The inner frame has x along the view, y to the left and z up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyproj
from scipy.spatial.transform import Rotation

from urbanloc.errors import InputError
from urbanloc.geo import heights
from urbanloc.geo.attitude import join_side_tilt
from urbanloc.storage.regions import RegionRecord


def geopose(row: Mapping[str, Any], height_offset: float, as_angles: bool) -> dict[str, dict[str, float]]:
    position = {"lat": row["lat"], "lon": row["lon"], "h": round(row["alt"] + height_offset, 4)}
    reported = [row["heading"], row["pitch"], row["roll"], row.get("side_tilt", 0)]
    heading, pitch, roll = join_side_tilt(np.array([reported], float))[0].tolist()
    # Turns of east-north-up about its own z, y and x: yaw runs from east to north, and pitch downward.
    angles = {"yaw": (270 - heading) % 360 - 180, "pitch": -pitch, "roll": roll}
    if as_angles:
        return {"position": position, "angles": {name: round(angle, 4) for name, angle in angles.items()}}
    quaternion = Rotation.from_euler("ZYX", list(angles.values()), degrees=True).as_quat(canonical=True)
    return {"position": position, "quaternion": dict(zip("xyzw", quaternion.tolist(), strict=True))}


def offset_to_ellipsoid(region: RegionRecord, lon: float, lat: float) -> float:
    """The metres to add to the region's heights at this place."""
    if (reference := region.height_reference) == heights.ELLIPSOID:
        return 0.0
    problem = f"GeoPose needs ellipsoidal heights. Those of the region {region.name} are "
    advice = "Give height_offset, the metres to add to them, or ask for format=json."
    if reference is None:
        raise InputError(f"{problem}of no stated kind. {advice}")
    try:
        pipeline = heights.conversion(reference, heights.ELLIPSOID, pyproj.CRS(4326), lon, lat)
    except heights.NoConversion as error:
        raise InputError(f"{problem}{heights.describe(reference)}, and {error.cause} {advice}") from None
    return float(pyproj.Transformer.from_pipeline(pipeline).transform(lon, lat, 0)[2])
