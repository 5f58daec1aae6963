"""Exports of the published reconstruction, a tile at a time: a COLMAP model, or its points as LAS."""

from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np
import pyproj

from urbanloc.errors import InputError
from urbanloc.geo.antimeridian import nearest_turn, period_of
from urbanloc.jobs.export.colmap import write_colmap
from urbanloc.jobs.stages.reconstruction_io import load_reconstruction
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction


def export_sfm(stores: Stores, region: RegionRecord, layer: str, path: Path, crs: pyproj.CRS | None) -> int:
    """Returns how many images a COLMAP model has, or how many points a LAS file has."""
    tiles = stores.db.rows("align.published", region=region.id)
    if not tiles:
        raise InputError(f"No photo in {region.name} is posed yet. Run `urbanloc build {region.name}` first.")
    scenes = (load_reconstruction(stores.blobs, [tile.blob]) for tile in tiles)
    middle = tiles[len(tiles) // 2]
    origin = np.array([middle.x, middle.y, 0]) * 2.0**middle.level
    if layer == "points":
        return write_las(path, scenes, region, origin, crs)
    if crs is not None:
        raise InputError("A COLMAP model is in the region's own CRS. Leave --crs out.")
    return write_colmap(path, scenes, stores.db, region, origin)


def write_las(
    path: Path, scenes: Iterator[Reconstruction], region: RegionRecord, origin: Array, crs: pyproj.CRS | None
) -> int:
    if path.suffix.lower() not in (".laz", ".las"):
        raise InputError(f"Cannot write points as {path.name}. Use .laz or .las.")
    target = crs or region.frame.crs
    transformer = pyproj.Transformer.from_crs(region.frame.crs, target, always_xy=True)
    period = period_of(target)
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.offsets = [*transformer.transform(*origin[:2]), 0]
    header.scales = [1e-9, 1e-9, 0.001] if target.is_geographic else [0.001] * 3
    if region.height_reference not in (None, "ellipsoid"):
        target = pyproj.crs.CompoundCRS(target.name, [target, region.height_reference])
    header.add_crs(target)
    with laspy.open(path, mode="w", header=header) as writer:
        for scene in scenes:
            points = laspy.ScaleAwarePointRecord.zeros(len(scene.points), header=header)
            x, y = transformer.transform(*scene.points[:, :2].T)
            points.x, points.y = nearest_turn(x, header.offsets[0], period), y
            points.z = scene.points[:, 2]
            points.red, points.green, points.blue = scene.colors.T.astype(np.uint16) * 257
            writer.write_points(points)
        return int(writer.header.point_count)
