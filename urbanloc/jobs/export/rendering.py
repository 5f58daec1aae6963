"""From a table of cameras to images, and to their files."""

import io
import logging
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from urbanloc.errors import InputError, writing_to
from urbanloc.geo.frame import Frame
from urbanloc.ingest import pixels
from urbanloc.ingest.cameras_csv import read_cameras
from urbanloc.jobs.stages.region_renderer import RegionRenderer
from urbanloc.storage.work import batched
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import LAYERS, Layer

log = logging.getLogger(__name__)

MAX_PIXELS = 2**27
BATCH_PIXELS = 2**24
_REQUIRED = ("lon", "lat", "alt", "heading", "pitch", "width", "height", "camera_model")


@dataclass(frozen=True)
class Shot:
    name: str
    camera: Camera
    rotation: Array
    center: Array


@dataclass(frozen=True)
class View:
    """One camera's images, each (height, width), or None if it was not asked for."""

    name: str
    color: Array | None = None
    """With a last axis of red, green, blue and alpha. Alpha is 255 where the colour is the orthophoto's."""
    depth: Array | None = None
    """Metres along the pixel's ray, or NaN where it meets nothing."""
    ids: Array | None = None
    """The `id` in `buildings`, or 0."""
    silhouette: Array | None = None

    @property
    def is_empty(self) -> bool:
        images = (image for image in (self.color, self.ids, self.silhouette) if image is not None)
        return not any(image.any() for image in images) and (self.depth is None or bool(np.isnan(self.depth).all()))


def read_shots(path: Path, frame: Frame) -> list[Shot]:
    if not (rows := read_cameras(path)):
        raise InputError(f"{path} lists no cameras.")
    try:
        cameras = [_camera(name, row) for name, row in rows.items()]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    columns = ("lon", "lat", "alt", "heading", "pitch", "roll")
    lon, lat, alt, *angles = np.array([[row.get(column, 0) for column in columns] for row in rows.values()]).T
    if not (is_near := frame.is_true_to_scale(lon, lat)).all():
        raise InputError(f"{path}: {list(rows)[is_near.argmin()]} is far from the region. Are lon and lat swapped?")
    rotations = frame.rotations(lon, lat, np.transpose(angles))
    return list(map(Shot, rows, cameras, rotations, np.column_stack([*frame.from_lonlat(lon, lat), alt])))


def _camera(name: str, row: Mapping[str, Any]) -> Camera:
    if missing := [column for column in _REQUIRED if column not in row]:
        raise InputError(f"{name} has no {', '.join(missing)}. To be rendered, a camera needs {', '.join(_REQUIRED)}.")
    if row["width"] * row["height"] > MAX_PIXELS:
        raise InputError(f"{name} is {row['width']} x {row['height']} pixels, and the limit is {MAX_PIXELS:,}.")
    return Camera.from_colmap(row["camera_model"], row["camera_params"], row["width"], row["height"])


def choose_layers(renderer: RegionRenderer, layers: Collection[str]) -> list[Layer]:
    asked: list[Any] = list(dict.fromkeys(layers or renderer.layers))
    for layer in asked:
        if layer not in renderer.layers:
            cause = "the region has no buildings" if layer in LAYERS else f"the layers are {', '.join(LAYERS)}"
            raise InputError(f"Cannot render {layer!r}: {cause}.")
    return asked


def render_shots(
    renderer: RegionRenderer, shots: list[Shot], layers: list[Layer], max_distance: float
) -> Iterator[View]:
    for camera, alike in groupby(shots, key=lambda shot: shot.camera):
        for some in batched(alike, max(1, BATCH_PIXELS // (camera.width * camera.height))):
            rotations, centers = np.array([shot.rotation for shot in some]), np.array([shot.center for shot in some])
            views = renderer.render(camera, rotations, centers, layers, max_distance)
            for index, shot in enumerate(some):
                yield View(shot.name, **{layer: getattr(views, layer)[index] for layer in layers})


def file_stems(shots: list[Shot]) -> dict[str, str]:
    """Each name without a photo's suffix. None may lead out of the output folder, or to another's files."""
    names: dict[str, str] = {}
    stems = {}
    for shot in shots:
        path = PurePosixPath(shot.name)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise InputError(f"The camera {shot.name!r} cannot name a file inside the output folder. Rename it.")
        stems[shot.name] = stem = str(path.with_suffix("") if path.suffix.lower() in pixels.SUFFIXES else path)
        if (other := names.setdefault(stem.casefold(), shot.name)) != shot.name:
            raise InputError(f"The cameras {other!r} and {shot.name!r} would be written to the same files. Rename one.")
    return stems


def write_views(views: Iterator[View], stems: Mapping[str, str], folder: Path) -> Iterator[dict[str, Any]]:
    """Yields the name and the paths of each. Compressing takes longer than rendering, so it is threaded too."""
    empty = []
    with ThreadPoolExecutor(threads.count()) as pool:
        for some in batched(views, threads.count()):
            yield from pool.map(lambda view: _write(view, stems[view.name], folder), some)
            empty += [view.name for view in some if view.is_empty]
    if empty:
        log.warning(
            "Nothing is visible in %d of the views, such as %s. Check the position and alt.", len(empty), empty[0]
        )


def _write(view: View, stem: str, folder: Path) -> dict[str, Any]:
    written: dict[str, Any] = {"name": view.name}
    for layer in LAYERS:
        if (image := getattr(view, layer)) is None:
            continue
        is_picture = layer in ("color", "silhouette")
        written[layer] = path = folder / layer / f"{stem}.{'png' if is_picture else 'tif'}"
        picture = Image.fromarray(image).convert("RGB" if layer == "color" else "L" if is_picture else None)
        # libtiff does not say why a write to a file failed.
        encoded, compression = io.BytesIO(), "tiff_adobe_deflate" if layer == "ids" else None
        picture.save(encoded, "PNG" if is_picture else "TIFF", compress_level=1, compression=compression)
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encoded.getbuffer())
    return written
