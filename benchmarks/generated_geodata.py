"""Large orthophotos, surface models, point clouds and layers, written without holding them in memory."""

import shutil
import struct
from pathlib import Path

import cv2
import laspy
import numpy as np
import pyproj
import rasterio

from urbanloc import Workspace

CRS = "EPSG:25832"
WEST, SOUTH = 700_000, 5_800_000
POINTS_PER_M2 = 8

_PATTERN = 1024
_LAS_X_OFFSET_AT, _LAS_X_RANGE_AT = 155, 179
_ADD_OBJECTS = """
insert into object (region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings, last_seen)
select %s, 'present', 'bench', 'object--bench', 0, 0,
    st_setsrid(st_makepoint(11.5 + random() / 10, 48.1 + random() / 10, 520), 4326), random(), random(), 3, now()
from generate_series(1, %s)
"""


def raster(path: Path, layer: str, width: int, height: int, pixel: float) -> Path:
    """A tiled, deflated GeoTIFF of noise at every scale, which compresses about as a photo does."""
    random, bands = np.random.default_rng(0), 3 if layer == "ortho" else 1
    octaves = (random.standard_normal((size, size, bands), np.float32) * size**-0.4 for size in (4, 16, 64, 256, 1024))
    noise = np.atleast_3d(sum(cv2.resize(octave, (_PATTERN, _PATTERN)) for octave in octaves)).transpose(2, 0, 1)
    pattern = (128 + 60 * noise).clip(1, 254).astype(np.uint8) if layer == "ortho" else (100 + 3 * noise).round(2)
    transform = rasterio.Affine(pixel, 0, WEST, 0, -pixel, SOUTH)
    packing = {"tiled": True, "compress": "deflate", "zlevel": 1, "num_threads": "all_cpus", "bigtiff": "if_safer"}
    with rasterio.open(path, "w", "GTiff", width, height, bands, CRS, transform, pattern.dtype, **packing) as file:
        for top in range(0, height, _PATTERN):
            for left in range(0, width, _PATTERN):
                part = pattern[:, : height - top, : width - left]
                file.write(part, window=((top, top + part.shape[1]), (left, left + part.shape[2])))
    return path


def terrain(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 100 + 5 * np.sin(x * np.pi / 250) + 3 * np.cos(y * np.pi / 200)


def clouds(folder: Path, count: int, width: int, height: int, density: int = POINTS_PER_M2) -> list[Path]:
    """LAZ files side by side, of blocks of 25 m on rolling ground, in scan lines."""
    header, random = laspy.LasHeader(version="1.4", point_format=6), np.random.default_rng(0)
    header.scales, header.offsets = [0.01] * 3, [WEST, SOUTH, 0]
    header.add_crs(pyproj.CRS(f"{CRS}+7837"))
    folder.mkdir()
    paths, size = [folder / f"{number}.laz" for number in range(count)], 50 * height * density
    with laspy.open(paths[0], "w", header=header) as writer:
        for west in range(0, width, 50):
            x = west + np.linspace(0, 49.99, size)
            y = (np.arange(size) + random.random(size)) * density**-0.5 % (height - 0.01)
            is_roof = (abs(x % 50 - 25) < 12.5) & (abs(y % 50 - 25) < 12.5)
            points = laspy.ScaleAwarePointRecord.zeros(size, header=header)
            points.x, points.y, points.z = (
                WEST + x,
                SOUTH + y,
                terrain(x, y) + 12 * is_roof + random.normal(0, 0.03, size),
            )
            points.classification, points.intensity = np.where(is_roof, 6, 2), random.integers(0, 999, size)
            points.gps_time = west + np.arange(size) / size
            writer.write_points(points)
    for number, path in enumerate(paths[1:], 1):
        with Path(shutil.copy(paths[0], path)).open("r+b") as file:
            west = WEST + number * width
            for at, values in ((_LAS_X_OFFSET_AT, [west]), (_LAS_X_RANGE_AT, [west + width - 0.01, west])):
                file.seek(at)
                file.write(struct.pack(f"<{len(values)}d", *values))
    return paths


def objects(workspace: Workspace, region: str, count: int) -> None:
    record = workspace.add_region(region, crs=CRS)._record
    workspace._session.stores.db.connection.execute(_ADD_OBJECTS, [record.id, count])
