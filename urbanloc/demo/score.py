"""Scores a map against its truth.

A table is a CSV file, or a frame with `lon, lat, alt` or a geometry, such as `Region.layer` returns.
"""

import math
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyproj
import shapely
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array

Table: TypeAlias = Path | pd.DataFrame


@dataclass(frozen=True)
class CameraScore:
    total: int
    posed: int
    """By SfM. The figures below are of these alone."""
    fitted_rmse_m: float = math.nan
    """After the similarity that fits best."""
    median_m: float = math.nan
    """As georeferenced."""
    scale: float = math.nan
    tilt_deg: float = math.nan


@dataclass(frozen=True)
class ObjectScore:
    hits: int
    false: int
    missed: int
    median_m: float = math.nan
    within_2_sigma: float = math.nan
    """Of horizontal errors, which is what an object's `sigma_m` describes."""
    error_over_sigma: float = math.nan

    @property
    def precision(self) -> float:
        return self.hits / max(1, self.hits + self.false)

    @property
    def recall(self) -> float:
        return self.hits / max(1, self.hits + self.missed)

    @property
    def f1(self) -> float:
        return 2 * self.hits / max(1, 2 * self.hits + self.false + self.missed)

    @property
    def calibrated(self) -> bool:
        return self.within_2_sigma >= 0.9 and 0.5 <= self.error_over_sigma <= 1.1


@dataclass(frozen=True)
class RegisterScore:
    planted: int
    found: int
    other: int
    """Disagreements with entries that were right."""


@dataclass(frozen=True)
class PoseScore:
    total: int
    localized: int
    right: int
    median_m: float = math.nan
    median_deg: float = math.nan


def score_cameras(found: Table, truth: Table) -> CameraScore:
    total = len(read_table(truth))
    ours, theirs = _same_photos(found, truth)
    if len(ours) < 3:
        return CameraScore(total, len(ours))
    mapped, true = _earth_centred(ours), _earth_centred(theirs)
    spread, true_spread = mapped - mapped.mean(axis=0), true - true.mean(axis=0)
    turned = Rotation.align_vectors(true_spread, spread)[0].apply(spread)
    scale = np.vdot(turned, true_spread) / np.vdot(turned, turned)
    down, true_down = (_attitudes(table).apply([0, 0, 1], inverse=True) for table in (ours, theirs))
    return CameraScore(
        total=total,
        posed=len(ours),
        fitted_rmse_m=float(np.linalg.norm(scale * turned - true_spread) / math.sqrt(len(ours))),
        median_m=float(np.median(np.linalg.norm(mapped - true, axis=1))),
        scale=float(scale),
        tilt_deg=float(np.degrees(np.median(2 * np.arcsin(np.linalg.norm(down - true_down, axis=1) / 2)))),
    )


def score_objects(
    found: Table, truth: Table, within_m: float = 2.0, relative_to: tuple[Table, Table] | None = None
) -> ObjectScore:
    """Pairs objects one to one by class: in 3D if the truth has `alt`. True ones marked `optional` count neither way.

    `relative_to` is the map's cameras and the true ones. Each object then moves with the camera nearest to it,
    which takes out the error of the map's georeferencing.
    """
    ours, theirs = read_table(found), read_table(truth)
    optional = theirs["optional"].to_numpy() > 0 if "optional" in theirs else np.zeros(len(theirs), bool)
    if not len(ours) or not len(theirs):
        return ObjectScore(0, len(ours), int((~optional).sum()))
    mapped, true = _earth_centred(ours if "alt" in theirs else ours.assign(alt=0.0)), _earth_centred(theirs)
    if relative_to:
        mapped = _moved_with_cameras(mapped, *_same_photos(*relative_to))
    near = KDTree(mapped).sparse_distance_matrix(KDTree(true), within_m, output_type="ndarray")
    near = near[ours["class"].to_numpy()[near["i"]] == theirs["class"].to_numpy()[near["j"]]]
    pairs = near[_one_to_one(near["i"], near["j"], near["v"] / within_m + optional[near["j"]])]
    hits = int((~optional[pairs["j"]]).sum())
    counts = hits, len(ours) - len(pairs), int((~optional).sum()) - hits
    if not len(pairs):
        return ObjectScore(*counts)
    errors, up = mapped[pairs["i"]] - true[pairs["j"]], _earth_from_local(theirs.iloc[pairs["j"]]).apply([0, 0, -1])
    sigmas = ours["sigma_m"].to_numpy(float)[pairs["i"]] if "sigma_m" in ours else math.nan
    ratios = np.linalg.norm(np.cross(errors, up), axis=1) / sigmas
    return ObjectScore(*counts, float(np.median(pairs["v"])), float(np.mean(ratios <= 2)), float(np.median(ratios)))


def score_poses(found: Table, truth: Table, within_m: float = 2.0, within_deg: float = 2.0) -> PoseScore:
    """Of what `Region.localize` returns. A pose is right if it is within both limits."""
    ours, theirs = _same_photos(found, truth, "status", "localized")
    if not len(ours):
        return PoseScore(len(read_table(truth)), 0, 0)
    metres = np.linalg.norm(_earth_centred(ours) - _earth_centred(theirs), axis=1)
    degrees = np.degrees((_attitudes(ours).inv() * _attitudes(theirs)).magnitude())
    right = int(((metres <= within_m) & (degrees <= within_deg)).sum())
    return PoseScore(len(read_table(truth)), len(ours), right, float(np.median(metres)), float(np.median(degrees)))


def score_register(matches: Table, faults: Table) -> RegisterScore:
    """Whether `asset_matches` reports each planted fault at its place, and as what it is."""
    ours, planted = (read_table(table).assign(**{"class": lambda rows: rows["status"]}) for table in (matches, faults))
    score = score_objects(ours[~ours["status"].isin(["matched", "uncertain", "unverified", "not_looked_at"])], planted)
    return RegisterScore(len(planted), score.hits, score.false)


def read_table(table: Table) -> pd.DataFrame:
    """With the columns `lon`, `lat` and, where it has heights, `alt`."""
    if isinstance(table, Path):
        return pd.read_csv(table, encoding="utf-8-sig", dtype={"name": str})
    if "lon" in table:
        return table
    points = np.asarray(table.geometry)
    return pd.DataFrame(table).assign(lon=shapely.get_x(points), lat=shapely.get_y(points), alt=shapely.get_z(points))


def _same_photos(
    found: Table, truth: Table, column: str = "pose_source", value: str = "sfm"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    ours, theirs = (
        table.set_axis([PurePath(name).stem for name in table["name"]]) for table in map(read_table, (found, truth))
    )
    both = ours.index[ours[column] == value].intersection(theirs.index)
    return ours.loc[both], theirs.loc[both]


def _earth_centred(table: pd.DataFrame) -> Array:
    lon, lat, alt = table.reindex(columns=["lon", "lat", "alt"]).astype(float).fillna(0).to_numpy().T
    return np.column_stack(pyproj.Transformer.from_crs(4979, 4978, always_xy=True).transform(lon, lat, alt))


def _attitudes(table: pd.DataFrame) -> Rotation:
    return Rotation.from_euler("ZYX", np.array(table[["heading", "pitch", "roll"]], float), degrees=True)


def _earth_from_local(table: pd.DataFrame) -> Rotation:
    """From north, east and down at each row's place."""
    return Rotation.from_euler("ZY", np.column_stack([table["lon"], -90 - table["lat"]]), degrees=True)


def _moved_with_cameras(points: Array, cameras: pd.DataFrame, true_cameras: pd.DataFrame) -> Array:
    if not len(cameras):
        return points
    nearest = KDTree(_earth_centred(cameras)).query(points)[1]
    before, after = cameras.iloc[nearest], true_cameras.iloc[nearest]
    seen = (_earth_from_local(before) * _attitudes(before)).apply(points - _earth_centred(before), inverse=True)
    return np.asarray((_earth_from_local(after) * _attitudes(after)).apply(seen) + _earth_centred(after))


def _one_to_one(left: Array, right: Array, costs: Array) -> Array:
    """Which of these candidate pairs to keep: as many as can be, and then the cheapest."""
    if not len(left):
        return np.zeros(0, int)
    nodes = left.max() + right.max() + 2
    links = coo_array((np.ones(len(left)), (left, left.max() + 1 + right)), (nodes, nodes))
    groups, kept = connected_components(links, directed=False)[1][left], []
    for members in pd.Series(groups).groupby(groups).indices.values():
        rows, columns = (np.unique(side[members], return_inverse=True)[1] for side in (left, right))
        choices = np.full((rows.max() + 1, columns.max() + 1), -1)
        choices[rows, columns] = members
        kept.append(choices[linear_sum_assignment(np.where(choices < 0, 1e6, costs[choices]))])
    chosen = np.concatenate(kept)
    return np.asarray(chosen[chosen >= 0])
