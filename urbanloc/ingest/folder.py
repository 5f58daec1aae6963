"""A folder of photos, with the `cameras.csv` files in it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest import cameras_csv, pixels
from urbanloc.ingest.cameras_csv import normal_name
from urbanloc.ingest.tags import PhotoTags
from urbanloc.vision.camera import SPHERICAL, Camera


class PhotoFolder:
    """`paths` holds each photo by its name: its path inside the folder. `only` limits them to some at the top."""

    def __init__(self, root: Path, only: list[str] | None = None) -> None:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.")
        self.paths: dict[str, Path] = {}
        self.unreadable: list[OSError] = []
        self._rows: dict[str, dict[str, Any]] = {}
        tables = []
        for path in self._walk(root, recurse=only is None):
            if path.name.casefold() == cameras_csv.FILE_NAME:
                tables.append(path)
            elif path.suffix.lower() in pixels.SUFFIXES if only is None else path.name in only:
                self.paths[normal_name(path.relative_to(root).as_posix())] = path
        self.unmatched_rows: list[str] = []
        """Names in a `cameras.csv` that no photo has."""
        for table in tables:
            self._add_rows(table, table.parent.relative_to(root), report=only is None)

    def _walk(self, root: Path, recurse: bool) -> Iterator[Path]:
        for folder, subfolders, names in os.walk(root, onerror=self.unreadable.append):
            subfolders[:] = sorted(
                name for name in subfolders if recurse and not name.startswith((".", "@", "__MACOSX"))
            )
            yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))

    def _add_rows(self, table: Path, subfolder: Path, report: bool) -> None:
        loose: dict[str, list[str]] = {}
        for name in self.paths:
            for spelling in {name.casefold(), name.casefold().rpartition(".")[0]}:
                loose.setdefault(spelling, []).append(name)
        for listed, values in cameras_csv.read_cameras(table).items():
            name = normal_name((subfolder / listed).as_posix())
            matches = [name] if name in self.paths else loose.get(name.casefold(), [])
            if len(matches) == 1:
                self._rows[matches[0]] = self._rows.get(matches[0], {}) | values
            elif report:
                self.unmatched_rows.append(name)

    def read(self, name: str) -> bytes:
        try:
            if self.paths[name].stat().st_size > pixels.MAX_BYTES:
                raise InputError(f"it is larger than the limit of {pixels.MAX_BYTES >> 20} MB")
            return self.paths[name].read_bytes()
        except OSError as error:
            raise InputError(f"it cannot be read ({error.strerror})") from None

    def describe(self, name: str, tags: PhotoTags) -> PhotoTags:
        """A photo's tags, with its row of `cameras.csv` on top."""
        row = dict(self._rows.get(name, {}))
        listed_size = row.pop("width", tags.width), row.pop("height", tags.height)
        if "camera_model" in row:
            camera = Camera.from_colmap(row["camera_model"], row["camera_params"], *listed_size)
            _check_fit(camera)
            if listed_size != (tags.width, tags.height) or camera.projection == SPHERICAL:
                row["camera_model"], row["camera_params"] = camera.resized(tags.width, tags.height).to_colmap()
        if "lon" in row:
            row.setdefault("accuracy_m", None)  # The tags' accuracy was that of another fix.
        photo = tags.model_copy(update=row)
        # Receivers write (0, 0) until they have a fix.
        return (
            photo.model_copy(update={"lon": None, "lat": None, "alt": None}) if photo.lon == photo.lat == 0 else photo
        )


def _check_fit(camera: Camera) -> None:
    if camera.projection == SPHERICAL:
        return
    off_center = np.abs(np.array(camera.lens[2:4]) / (camera.width, camera.height) - 0.5).max()
    if off_center >= 0.45 or camera.focal < 0.02 * math.hypot(camera.width, camera.height):
        raise InputError(
            f"its camera_params do not fit {camera.width} x {camera.height} pixels; give them in pixels of the "
            "upright image, or add the width and height that they are for"
        )
