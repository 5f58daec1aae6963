"""Generated surveys, posed through the public API."""

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.demo.files import write_survey


def posed(region, folder, town, shots, **settings):
    files = write_survey(folder, town, shots)
    region.ingest_photos(files.photos)
    region.configure(**settings)
    report = region.build(only="poses")
    assert report.failures == []
    return files


def poses(region):
    """Each photo's centre in the region's CRS and its attitude, in the order of their names."""
    cameras = region.layer("cameras").query("pose_source == 'sfm'").sort_values("name")
    centers = cameras.to_crs(region.describe()["crs"]).get_coordinates(include_z=True).to_numpy()
    return list(cameras.name), centers, Rotation.from_euler("ZYX", cameras[["heading", "pitch", "roll"]], degrees=True)


def assert_same_poses(first, second):
    (names, centers, attitudes), (other_names, other_centers, other_attitudes) = poses(first), poses(second)
    assert names == other_names != []
    assert np.linalg.norm(centers - other_centers, axis=1).max() < 0.02
    assert np.degrees((attitudes * other_attitudes.inv()).magnitude()).max() < 0.03
