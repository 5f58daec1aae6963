"""What a city would publish of the town: an orthophoto, height models, a city model and a register of its assets."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
from rasterio.transform import from_origin

from urbanloc.demo.caster import GROUND, render
from urbanloc.demo.files import TownFiles, write_csv
from urbanloc.demo.paint import BLOCK_M
from urbanloc.demo.town import BUILDING, CRS, ORIGIN, Box, Town
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

MARGIN_M = 40
DISPLACED_M = 4.5
_MAX_RASTER_PX = 2048
_FROM_ABOVE_M = 1e6
"""So high that every ray is vertical."""
_SIDES = [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]


def write_geodata(files: TownFiles, town: Town) -> None:
    _write_rasters(files, town)
    files.buildings.write_text(json.dumps(_city_model(town)))


def _write_rasters(files: TownFiles, town: Town) -> None:
    extent = np.array(town.size) * BLOCK_M + 2 * MARGIN_M
    cell = 2.0 ** max(-3, math.ceil(math.log2(extent.max() / _MAX_RASTER_PX)))
    width, height = (extent / cell).astype(int).tolist()
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [_FROM_ABOVE_M / cell, width / 2, height / 2], width, height)
    view = render(town, camera, np.diag([1, -1, -1]), np.array([*(extent / 2 - MARGIN_M), _FROM_ABOVE_M]))
    north = extent[1] - MARGIN_M
    x, y = np.meshgrid((np.arange(width) + 0.5) * cell - MARGIN_M, north - (np.arange(height) + 0.5) * cell)
    ground = town.ground(x, y)
    surface = np.where(view.boxes == GROUND, ground, (town.boxes[:, 2] + town.boxes[:, 5])[view.boxes])

    def write(path: Path, bands: Array) -> None:
        placing = {"crs": CRS, "transform": from_origin(ORIGIN[0] - MARGIN_M, ORIGIN[1] + north, cell, cell)}
        shape = {"width": width, "height": height, "count": len(bands), "dtype": bands.dtype}
        with rasterio.open(path, "w", driver="GTiff", tiled=True, compress="zstd", **placing, **shape) as file:
            file.write(bands)

    write(files.ortho, view.rgb.transpose(2, 0, 1))
    write(files.dsm, (surface[None] + ORIGIN[2]).astype(np.float32))
    write(files.ground, (ground[None] + ORIGIN[2]).astype(np.float32))


def _city_model(town: Town) -> dict[str, Any]:
    buildings, vertices = {}, list[list[int]]()
    for box in (Box(*row) for row in town.boxes[town.boxes[:, 8] == BUILDING]):
        shell = [[[len(vertices) + corner for corner in side]] for side in _SIDES]
        geometry = {"type": "Solid", "lod": "1", "boundaries": [shell]}
        buildings[f"building-{len(buildings) + 1}"] = {"type": "Building", "geometry": [geometry]}
        offsets = np.array([-1, 1, 1, -1]) * box.half_length + np.array([-1j, -1j, 1j, 1j]) * box.half_width
        corners = complex(box.x, box.y) + complex(box.cos, box.sin) * offsets
        for z in (town.ground(corners.real, corners.imag).min(), box.z + box.half_height):
            vertices += [[round(1000 * value) for value in (corner.real, corner.imag, z)] for corner in corners]
    return {
        "type": "CityJSON",
        "version": "2.0",
        "metadata": {"referenceSystem": f"https://www.opengis.net/def/crs/{CRS.replace(':', '/0/')}"},
        "transform": {"scale": [0.001] * 3, "translate": ORIGIN},
        "CityObjects": buildings,
        "vertices": vertices,
    }


def write_register(files: TownFiles, town: Town) -> None:
    """Every object, but with one fault of each kind, planted among those that the written survey saw most often."""
    seen = pd.read_csv(files.true_objects).sort_values("sightings", ascending=False, kind="stable")
    lamps, others = (seen["id"][seen["class"] == name].tolist() for name in ("street_light", "traffic_sign"))
    entries = {index: (each.class_name, np.array(each.center)) for index, each in enumerate(town.objects)}
    lone = [sign for sign in others if sum(math.dist(entries[sign][1], at) < 1.5 for _, at in entries.values()) == 1]
    moved, dropped, misnamed, imagined = lamps[0], lamps[1], (lone or others)[0], len(entries)
    entries[moved] = "street_light", entries[moved][1] + DISPLACED_M * _along(town, moved)
    entries[misnamed] = "traffic_light", entries[misnamed][1]
    # On the corner of a crossing, where nothing stands.
    entries[imagined] = "bench", np.array([BLOCK_M / 2 - 6.2, BLOCK_M / 2 + 6.2, 0])
    del entries[dropped]
    rows = ([f"A{index:04}", name, *town.geographic(at)[0, :2].round(8)] for index, (name, at) in entries.items())
    write_csv(files.register, "id class lon lat", rows)
    faults = {"displaced": moved, "unregistered": dropped, "other_class": misnamed, "missing": imagined}
    places = {fault: entries[i][1] if i in entries else np.array(town.objects[i].center) for fault, i in faults.items()}
    write_csv(
        files.true_faults, "status lon lat", ([fault, *town.geographic(at)[0, :2]] for fault, at in places.items())
    )


def _along(town: Town, index: int) -> Array:
    box = Box(*town.boxes[town.owners == index][0])
    return np.array([box.cos, box.sin, 0])
