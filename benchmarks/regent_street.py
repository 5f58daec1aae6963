"""Fusion on the detector outputs of Krylov, Kenny and Dahyot: a camera position, a bearing and a rough depth each."""

from pathlib import Path

import numpy as np
import pandas as pd

from urbanloc.geo.frame import frame_of, utm_crs
from urbanloc.vision.camera import PANORAMA, Camera
from urbanloc.vision.fusion import Points, SecondLooks, Views
from urbanloc.vision.fusion.model import UNKNOWN
from urbanloc.vision.fusion.pipeline import fuse_rays
from urbanloc.vision.fusion.rays import make_rays

POSITION_M, BEARING_DEG, DEPTH_ERROR = 1.0, 3.0, 0.3
"""Guesses: the set states no accuracy."""
MERCATOR_M_PER_DEPTH = 640 / 256
"""The unit of depth in their program."""


def locate(path: Path) -> pd.DataFrame:
    found = pd.read_csv(path)
    places, view = np.unique(found[["lon", "lat"]], axis=0, return_inverse=True)
    frame, ones = frame_of(utm_crs(*places[0])), np.ones(len(places))
    views = Views(
        cameras=[Camera.from_colmap(PANORAMA, [], 2048, 1024)],
        camera=np.zeros(len(places), int),
        rotations=frame.rotations(*places.T, np.zeros((len(places), 3))),
        centers=np.column_stack([*frame.from_lonlat(*places.T), 0 * ones]),
        sequence=np.arange(len(places)),
        seconds=np.nan * ones,
        jitter_m=POSITION_M * ones,
        drift_m=0.5 * ones,
        heading_rad=np.radians(BEARING_DEG) * ones,
        tilt_rad=UNKNOWN * ones,
        rigid=ones > 0,
        searched_for=[["traffic_light"]] * len(places),
    )
    azimuth = np.radians(found.bearing + frame.north(found.lon, found.lat))
    rays = make_rays(views, view, np.column_stack([np.sin(azimuth), np.cos(azimuth), 0 * azimuth]))
    rays["log_range"] = np.log(found.depth * MERCATOR_M_PER_DEPTH * np.cos(np.radians(found.lat)))
    rays["range_sigma"] = DEPTH_ERROR
    searched, usable = np.ones((len(places), 1), bool), np.ones(len(rays), bool)
    objects = fuse_rays(views, rays, np.array(["traffic_light"]), searched, usable, Points(), SecondLooks()).objects
    lon, lat = frame.to_lonlat(*objects["position"][:, :2].T)
    return pd.DataFrame({"class": "traffic_light", "lon": lon, "lat": lat, "sigma_m": objects["sigma_m"]})
