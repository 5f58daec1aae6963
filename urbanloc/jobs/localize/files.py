"""Results as CSV, as GeoJSON, and as the geolocation files of ODM and Pix4D."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
from scipy.spatial.transform import Rotation

from urbanloc.errors import InputError
from urbanloc.geo.attitude import join_side_tilt
from urbanloc.geo.frame import parse_crs
from urbanloc.ingest.cameras_csv import FILE_NAME
from urbanloc.jobs.export.drafts import folder_beside, put_in_place
from urbanloc.jobs.export.frames import with_nones
from urbanloc.jobs.export.spreadsheet import write_csv
from urbanloc.jobs.localize.options import ResultOptions

log = logging.getLogger(__name__)

PLACEHOLDER_ACCURACY_M = 1000.0
"""Beside positions that are good to metres, one with this accuracy has no weight in a bundle adjustment."""

_BY_SUFFIX = {".csv": "csv", ".geojson": "geojson", ".json": "geojson", ".txt": "odm"}
_GEOLOCATION_KINDS = ("odm", "pix4d", "pix4dmatic")
_ENU_FROM_NED = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
_BODY_FROM_PHOTO = Rotation.from_matrix([[0, 0, -1], [1, 0, 0], [0, -1, 0]])
"""Photogrammetry's axes are right, up and backward."""


class ResultFile:
    """Made before the work starts, so that a mistake in these arguments costs none of it."""

    def __init__(self, path: Path, kind: str | None, crs: str | None) -> None:
        self._path, self._kind = path, kind or _BY_SUFFIX.get(path.suffix.lower(), "")
        if self._kind not in _WRITERS:
            raise InputError(f"Cannot tell how to write {path.name}. Give --format, as one of: {', '.join(_WRITERS)}.")
        if path.name.casefold() == FILE_NAME and path.exists():
            raise InputError(f"{path} describes photos, and would be lost. Write the results to another name.")
        self._crs = parse_crs(crs or "EPSG:4326")
        if len(self._crs.axis_info) != 2 or not (self._crs.is_projected or self._crs.is_geographic):
            raise InputError(f"Heights stay in the region's reference, so give a 2D CRS, not {self._crs.name}.")
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if self._kind == "odm" and path.name != "geo.txt":
            log.warning(
                "Rename %s to geo.txt for ODM. NodeODM takes any other .txt file for control points.", path.name
            )
        with folder_beside(path):
            pass

    @classmethod
    def if_named(cls, options: ResultOptions) -> Self | None:
        if options.output:
            return cls(options.output.expanduser().resolve(), options.format, options.crs)
        if options.format or options.crs:
            raise InputError("A format and a CRS are those of a file. Name it with --output.")
        return None

    def write(self, results: gpd.GeoDataFrame) -> None:
        """Beside a geolocation file goes the list of the photos that have only a placeholder in it."""
        with folder_beside(self._path) as scratch:
            results = results.to_crs(self._crs)
            if self._kind in _GEOLOCATION_KINDS:
                results = _with_placeholders(results, scratch / f"{self._path.stem}.refused.csv")
            _WRITERS[self._kind](results, scratch / self._path.name)
            for draft in scratch.iterdir():
                put_in_place(draft, self._path.with_name(draft.name))


def _csv(results: gpd.GeoDataFrame, path: Path) -> None:
    table = pd.DataFrame(results.drop(columns="geom"))
    if results.crs != "EPSG:4326":
        table[["x", "y"]] = _coordinates(results)
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, [table.columns, *with_nones(table).itertuples(index=False)])


def _geojson(results: gpd.GeoDataFrame, path: Path) -> None:
    results.to_file(path, driver="GeoJSON")


def _with_placeholders(results: gpd.GeoDataFrame, listing: Path) -> gpd.GeoDataFrame:
    """Returns a row for each file name, since ODM and Pix4D believe the tags of a photo that has none.

    A refused photo gets the pose of the nearest localized one in the list, with an accuracy that gives it no weight.
    So does a name that photos share. Those photos are written to `listing`.
    """
    names = results.name.map(lambda name: PurePosixPath(name).name).astype("string")
    if (shared := names.duplicated(keep=False)).any():
        log.warning("Photos in different folders share names such as %r. Rename them.", names[shared].iloc[0])
    unplaced = shared | (results.status == "refused")
    reasons = results.reason.astype("string").fillna("another photo has the same file name")
    with listing.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, [("name", "reason"), *zip(results.name[unplaced], reasons[unplaced], strict=True)])
    if not (localized := np.flatnonzero(results.status == "localized")).size:
        log.warning("No photo was localized, so ODM and Pix4D would still use the photos' own tags.")
        return results[:0]
    if unplaced.any():
        log.warning("The photos in %s have only a placeholder, which ODM and Pix4D give no weight.", listing.name)
    nearest = localized[np.searchsorted((localized[:-1] + localized[1:]) / 2, np.arange(len(results)))]
    rows = results.iloc[nearest].set_axis(results.index).assign(name=names)
    rows.loc[unplaced, ["sigma_m", "sigma_z_m"]] = np.sqrt(2) * PLACEHOLDER_ACCURACY_M, PLACEHOLDER_ACCURACY_M
    return rows[~names.duplicated()]


def _odm(posed: gpd.GeoDataFrame, path: Path) -> None:
    table = _geolocations(posed, _coordinates(posed), posed.alt, _yaw_pitch_roll(posed))
    if (spaced := table.name[table.name.str.contains(r"\s")]).size:
        log.warning("ODM cannot read a name with a space. Rename photos such as %r, with _ for each.", spaced.iloc[0])
    table["name"] = table.name.str.replace(r"\s", "_", regex=True)
    with warnings.catch_warnings(action="ignore"):  # That a PROJ string holds less than WKT, which ODM cannot read.
        header = f"EPSG:{code}" if (code := posed.crs.to_epsg(100)) else posed.crs.to_proj4()
    lines = (" ".join(map(str, row)) for row in table.itertuples(index=False))
    path.write_text("\n".join([header, *lines, ""]), "utf-8")


def _pix4dmapper(posed: gpd.GeoDataFrame, path: Path) -> None:
    """Omega, phi and kappa are about the axes of the CRS."""
    grid_from_enu = Rotation.from_euler("z", -_north(posed)[:, None])
    angles = _angles(grid_from_enu * _ENU_FROM_NED * _ned_from_body(posed) * _BODY_FROM_PHOTO, "XYZ")
    _pix4d(posed, path, angles, north_first=posed.crs.is_geographic)


def _pix4dmatic(posed: gpd.GeoDataFrame, path: Path) -> None:
    """Coordinates come in the order of the CRS's own axes."""
    first, second = (axis.direction for axis in posed.crs.axis_info)
    _pix4d(posed, path, _yaw_pitch_roll(posed), north_first=(first, second) == ("north", "east"))


def _pix4d(posed: gpd.GeoDataFrame, path: Path, angles: np.ndarray, north_first: bool) -> None:
    """Heights are in the unit of a projected CRS."""
    unit_m = posed.crs.axis_info[0].unit_conversion_factor if posed.crs.is_projected else 1
    table = _geolocations(posed, _coordinates(posed)[:, :: -1 if north_first else 1], posed.alt / unit_m, angles)
    table.to_csv(path, header=False, index=False, lineterminator="\n")


def _coordinates(results: gpd.GeoDataFrame) -> np.ndarray:
    return np.column_stack([results.geom.x, results.geom.y]).round(9 if results.crs.is_geographic else 4)


def _geolocations(posed: gpd.GeoDataFrame, xy: np.ndarray, z: pd.Series, angles: np.ndarray) -> pd.DataFrame:
    """The name, position, angles, and horizontal and vertical accuracy."""
    horizontal = np.sqrt((posed.sigma_m**2 - posed.sigma_z_m**2).clip(1e-6)).round(4)
    table = pd.DataFrame(np.column_stack([xy, z.round(4), angles, horizontal, posed.sigma_z_m]))
    table.insert(0, "name", posed.name.array)
    return table


def _yaw_pitch_roll(posed: gpd.GeoDataFrame) -> np.ndarray:
    """Of an aircraft whose camera looks straight down when it is level, with the photo's top ahead."""
    return _angles(_ned_from_body(posed) * Rotation.from_euler("y", 90, degrees=True), "ZYX")


def _ned_from_body(posed: gpd.GeoDataFrame) -> Rotation:
    angles = posed[["heading", "pitch", "roll", "side_tilt"]].to_numpy(float, copy=True)
    return Rotation.from_euler("ZYX", join_side_tilt(angles), degrees=True)


def _angles(rotations: Rotation, order: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # In gimbal lock, SciPy rightly sets the third angle to 0.
        return np.asarray(rotations.as_euler(order, degrees=True).round(4) + 0.0)


def _north(posed: gpd.GeoDataFrame) -> np.ndarray:
    """The azimuth of true north on the grid of the CRS, in radians."""
    if posed.crs.is_geographic:
        return np.zeros(len(posed))
    to_grid = pyproj.Transformer.from_crs(4326, posed.crs, always_xy=True).transform
    lon, lat = posed.lon.to_numpy(), posed.lat.to_numpy()
    return np.asarray(np.arctan2(*np.subtract(to_grid(lon, lat + 1e-5), to_grid(lon, lat))))


_WRITERS: dict[str, Callable[[gpd.GeoDataFrame, Path], None]] = {
    "csv": _csv,
    "geojson": _geojson,
    "odm": _odm,
    "pix4d": _pix4dmapper,
    "pix4dmatic": _pix4dmatic,
}
