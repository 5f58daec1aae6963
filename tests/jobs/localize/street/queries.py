"""Photos from the pavement of the town's southern street, and the errors of poses."""

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from urbanloc.demo.drives import RIGS
from urbanloc.demo.town import CRS, ORIGIN, PLAIN, Box
from urbanloc.demo.walks import Snapshot, write_walk


def snapshot(town, rig="phone", east=8.0, night=False):
    center = np.array([east, 25.0, town.ground(east, 25.0) + 1.6])
    lon, lat, _ = town.geographic(center).T
    attitude = [72.0, 6.0, 2.0]
    rotation = town.frame.rotations(lon, lat, np.array([attitude]))[0]
    person = Box(east + 4, 26.5, 0.8, 0.2, 0.3, 0.9, 1, 0, PLAIN, 200, 40, 40)
    return Snapshot(f"{rig}-{east:.0f}.jpg", RIGS[rig], center, rotation, attitude, night, np.array([person]))


def written(folder, town, *shots):
    write_walk(folder / "queries", folder / "truth.csv", town, shots)
    return folder / "queries"


def centers(table, town):
    return table.to_crs(CRS).get_coordinates(include_z=True).to_numpy() - ORIGIN


def errors(region, town, survey, row, query):
    """Metres and degrees, once the pose is moved as its nearest reference must move to be true."""
    cameras = region.layer("cameras").set_index("name").loc[[shot.name for shot in survey]]
    mapped, (found,) = centers(cameras, town), centers(row, town)
    nearest = np.linalg.norm(mapped - found, axis=1).argmin()
    turn = Rotation.from_matrix(survey[nearest].rotation).inv() * _rotations(cameras, town)[nearest]
    center = turn.apply(found - mapped[nearest]) + survey[nearest].center
    twist = _rotations(row, town)[0] * turn.inv() * Rotation.from_matrix(query.rotation).inv()
    return np.linalg.norm(center - query.center), np.degrees(twist.magnitude())


def errors_on_a_drive(region, folder):
    """Localizes a data set's queries, and returns their `errors` in metres and degrees."""
    frame, found = region._record.frame, region.localize(folder / "queries", method="street")
    mapped = region.layer("cameras").assign(lon=lambda rows: rows.geometry.x, lat=lambda rows: rows.geometry.y)

    def poses(table):
        lon, lat = table[["lon", "lat"]].to_numpy().T
        rotations = Rotation.from_matrix(frame.rotations(lon, lat, table[["heading", "pitch", "roll"]].to_numpy()))
        return np.column_stack([*frame.from_lonlat(lon, lat), table.alt]), rotations

    assert set(found.status) == {"localized"}, found.reason.dropna()
    true_cameras, true_queries = (
        poses(pd.read_csv(folder / f"truth_{kind}.csv").set_index("name").loc[table.name])
        for kind, table in (("cameras", mapped), ("queries", found))
    )
    (centers, rotations), (places, turns) = poses(mapped), poses(found)
    nearest = np.linalg.norm(places[:, None] - centers, axis=2).argmin(axis=1)
    correction = true_cameras[1][nearest].inv() * rotations[nearest]
    offsets = correction.apply(places - centers[nearest]) + true_cameras[0][nearest] - true_queries[0]
    return np.linalg.norm(offsets, axis=1), np.degrees((turns * correction.inv() * true_queries[1].inv()).magnitude())


def _rotations(table, town):
    lon, lat = table.get_coordinates().to_numpy().T
    return Rotation.from_matrix(town.frame.rotations(lon, lat, table[["heading", "pitch", "roll"]].to_numpy()))
