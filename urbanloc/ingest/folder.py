"""A folder of photos and videos, with the tracks and `cameras.csv` files in it."""

import json
import math
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest import cameras_csv, pixels, rig_config
from urbanloc.ingest.coordinates import ToLonLat, needs_crs
from urbanloc.ingest.disk_maps import DiskDict, DiskLists
from urbanloc.ingest.listing import Listing, as_text, list_location, normal_name
from urbanloc.ingest.photo_files import PhotoFile, Zipped, find_photo_files
from urbanloc.ingest.tags import PhotoTags
from urbanloc.vision.camera import SPHERICAL, Camera


class PhotoFolder:
    """`files` holds each photo by its name: its path inside the folder. `only` limits them to some at the top."""

    def __init__(self, root: Listing | Path, only: list[str] | None = None, to_lonlat: ToLonLat = needs_crs) -> None:
        listing = root if isinstance(root, Listing) else list_location(str(root), recurse=only is None)
        self._root, self.unreadable = listing.location, listing.unreadable
        self.warnings: list[str] = []
        self.rows = DiskDict[str, dict[str, Any]]()
        found = find_photo_files(listing, only)
        self.files, self.others, self.faults = found.photos, found.others, found.faults
        self.videos, self.sidecars, self.tracks = found.videos, found.sidecars, found.tracks
        self._to_lonlat = to_lonlat
        tables = [(PurePosixPath(normal_name(as_text(name))), table) for name, table in found.tables.items()]
        # A deeper table overrides the ones above it, and any `cameras.csv` overrides a rig's intrinsics.
        for path, table in sorted(tables, key=lambda each: (not _is_rig_config(each[0]), len(each[0].parts))):
            (self._add_rigs if _is_rig_config(path) else self._add_rows)(table, path.parent, report=only is None)

    @cached_property
    def paths(self) -> dict[str, Path]:
        """The file on a disk that holds each photo."""
        return {
            name: Path(str(file.archive if isinstance(file, Zipped) else file)) for name, file in self.files.items()
        }

    @cached_property
    def _loose_names(self) -> DiskLists[str, str]:
        """By their spellings in lower case, with and without a suffix."""
        loose = DiskLists[str, str]()
        for name in chain(self.files, self.videos):
            for spelling in {folded := normal_name(name).casefold(), folded.rpartition(".")[0]}:
                loose.add(spelling, name)
        return loose

    def _has(self, name: str) -> bool:
        return name in self.files or name in self.videos

    def _add_rigs(self, config: PhotoFile, subfolder: PurePosixPath, report: bool) -> None:
        folder, warnings = "".join(f"{part}/" for part in subfolder.parts), self.warnings if report else []
        for name, values in rig_config.read_rigs(config, folder, self.files, warnings.append):
            self.rows[name] = values

    def _add_rows(self, table: PhotoFile, subfolder: PurePosixPath, report: bool) -> None:
        def spelled(listed: str) -> str:
            return listed if self._has((subfolder / listed).as_posix()) else normal_name(listed)

        unmatched = []
        for listed, values in cameras_csv.read_cameras(table, self.warnings.append, spelled, self._to_lonlat).items():
            name = (subfolder / listed).as_posix().removeprefix(f"{normal_name(self._root)}/")
            matches = [name] if self._has(name) else self._loose_names[name.casefold()]
            if len(matches) == 1:
                self.rows[matches[0]] = self.rows.get(matches[0], {}) | values
            else:
                unmatched.append(listed)
        if unmatched and report:
            self.warnings.append(f"{table} has {len(unmatched)} rows that name no one photo, such as {unmatched[0]}")

    def read(self, name: str) -> bytes:
        return self.files[name].read(pixels.MAX_BYTES)

    def describe(self, name: str, tags: PhotoTags) -> PhotoTags:
        return with_row(tags, self.rows.get(name, {}))


def _is_rig_config(path: PurePosixPath) -> bool:
    return path.name.casefold() == rig_config.FILE_NAME


def row_text(row: dict[str, Any] | None) -> str:
    """Changes when a row of `cameras.csv` does."""
    return json.dumps(row, default=str, sort_keys=True)


def with_row(tags: PhotoTags, row: dict[str, Any]) -> PhotoTags:
    """A photo's tags, with its row of `cameras.csv` on top."""
    row = dict(row)
    size = (row.pop("width"), row.pop("height")) if "width" in row else None
    if "camera_model" in row:
        row["camera_model"], row["camera_params"] = _fitted(row["camera_model"], row["camera_params"], size, tags)
    if "lon" in row:
        row.setdefault("accuracy_m", None)  # The tags' accuracy was that of another fix.
    if "heading" in row:
        row.setdefault("accuracy_deg", None)
    return tags.model_copy(update=row | {"overridden": sorted(row)})


def _fitted(model: str, params: list[float], size: tuple[int, int] | None, tags: PhotoTags) -> tuple[str, list[float]]:
    """A calibration for the upright photo, from one made at another `size` or on its pixels as they are stored."""
    upright = (tags.width, tags.height)
    camera = listed = Camera.from_colmap(model, params, *(size or upright))
    if camera.projection == SPHERICAL:
        return camera.resized(*upright).to_colmap()
    if tags.orientation >= 5 and (camera.lens[2] - camera.lens[3]) * (tags.width - tags.height) < 0:
        camera = _turned(Camera.from_colmap(model, params, *(size or upright[::-1])), tags.orientation)
    stretch = camera.width / camera.height * tags.height / tags.width
    if abs(stretch - 1) > 0.02 or not _is_in_own_pixels(camera, size_is_stated=size is not None):
        raise InputError(
            f"its camera_params in cameras.csv do not fit {tags.width} x {tags.height} pixels; give them in pixels of "
            "the photo, or add the width and height that they are for"
        )
    return (model, params) if camera.resized(*upright) == listed else camera.resized(*upright).to_colmap()


def _is_in_own_pixels(camera: Camera, size_is_stated: bool) -> bool:
    off_center = np.abs(np.array(camera.lens[2:4]) / (camera.width, camera.height) - 0.5)
    # Cutting off a bonnet moves the centre along one axis. Along both, the photo was more likely resized.
    resized = off_center.min() > 0.08 and not size_is_stated
    return not resized and off_center.max() < 0.45 and camera.focal > 0.02 * math.hypot(camera.width, camera.height)


def _turned(stored: Camera, orientation: int) -> Camera:
    """For the orientations that swap the axes."""
    fx, fy, cx, cy, *radial, p1, p2 = stored.lens
    center = pixels.upright(np.array([cx / stored.width, cy / stored.height]), orientation)
    cx, cy = (center * (stored.height, stored.width)).tolist()
    # Tangential distortion has the direction (p2, p1).
    p2, p1 = (pixels.upright(np.array([p2, p1]), orientation) - pixels.upright(np.zeros(2), orientation)).tolist()
    return replace(stored, width=stored.height, height=stored.width, lens=(fy, fx, cx, cy, *radial, p1, p2))
