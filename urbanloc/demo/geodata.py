"""What a city would publish of the town: an orthophoto, height models, a city model and a register of its assets."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
from rasterio.transform import Affine

from urbanloc.demo.caster import render
from urbanloc.demo.files import TownFiles, write_csv
from urbanloc.demo.paint import BLOCK_M
from urbanloc.demo.town import BUILDING, CRS, ORIGIN, Box, Town
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

HEIGHTS = "EPSG:5773"
MARGIN_M = 40
DISPLACED_M = 4.5
_MAX_RASTER_PX = 2048
_FROM_ABOVE_M = 1e6
"""So high that every ray is vertical."""
_SIDES = [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]


def write_geodata(files: TownFiles, town: Town) -> None:
    _write_rasters(files, town)
    write_city_model(files, town)


def write_city_model(files: TownFiles, town: Town) -> None:
    files.buildings.write_text(json.dumps(_city_model(town)))


def write_footprints(path: Path, town: Town, turn_deg: float = 0) -> Path:
    """Every house is drawn about 0.15 m off, but one in eight 1.5 m off, and one in eight is missing."""
    import geopandas as gpd
    import shapely

    random, middle, outlines = np.random.default_rng(town.seed), complex(*town.size) * BLOCK_M / 2, []
    for index, box in enumerate(Box(*row) for row in town.boxes[town.boxes[:, 8] == BUILDING]):
        corners = middle + (_corners(box) - middle) * np.exp(1j * np.radians(turn_deg))
        corners += complex(*ORIGIN[:2]) + complex(*random.normal(0, 0.15 if index % 8 else 1.5, 2))
        if index % 8 != 3:
            outlines.append(shapely.Polygon(np.column_stack([corners.real, corners.imag])))
    gpd.GeoDataFrame({"height": [9] * len(outlines)}, geometry=outlines, crs=CRS).to_file(path)
    return path


def _corners(box: Box) -> Array:
    offsets = np.array([-1, 1, 1, -1]) * box.half_length + np.array([-1j, -1j, 1j, 1j]) * box.half_width
    return np.asarray(complex(box.x, box.y) + complex(box.cos, box.sin) * offsets)


def _write_rasters(files: TownFiles, town: Town) -> None:
    extent = np.array(town.size) * BLOCK_M + 2 * MARGIN_M
    cell = 2.0 ** max(-3, math.ceil(math.log2(extent.max() / _MAX_RASTER_PX)))
    width, height = (extent / cell).astype(int).tolist()
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [_FROM_ABOVE_M / cell, width / 2, height / 2], width, height)
    view = render(town, camera, np.diag([1, -1, -1]), np.array([*(extent / 2 - MARGIN_M), _FROM_ABOVE_M]))
    north = extent[1] - MARGIN_M
    x, y = np.meshgrid((np.arange(width) + 0.5) * cell - MARGIN_M, north - (np.arange(height) + 0.5) * cell)
    ground = town.ground(x, y)
    is_roof = (view.boxes >= 0) & (town.boxes[view.boxes, 8] == BUILDING)
    surface = np.where(is_roof, (town.boxes[:, 2] + town.boxes[:, 5])[view.boxes], ground)

    def write(path: Path, bands: Array) -> None:
        placing = {
            "crs": f"{CRS}+{HEIGHTS}",
            "transform": Affine(cell, 0, ORIGIN[0] - MARGIN_M, 0, -cell, ORIGIN[1] + north),
        }
        shape = {"width": width, "height": height, "count": len(bands), "dtype": bands.dtype}
        with rasterio.open(path, "w", driver="GTiff", tiled=True, compress="zstd", **placing, **shape) as file:
            file.write(bands)

    write(files.ortho, view.rgb.transpose(2, 0, 1))
    write(files.dsm, (surface[None] + ORIGIN[2]).astype(np.float32))
    write(files.ground, (ground[None] + ORIGIN[2]).astype(np.float32))


def _city_model(town: Town) -> dict[str, Any]:
    buildings: dict[str, Any] = {}
    vertices: list[list[int]] = []
    for box in (Box(*row) for row in town.boxes[town.boxes[:, 8] == BUILDING]):
        shell = [[[len(vertices) + corner for corner in side]] for side in _SIDES]
        geometry = {"type": "Solid", "lod": "1", "boundaries": [shell]}
        buildings[f"building-{len(buildings) + 1}"] = {"type": "Building", "geometry": [geometry]}
        corners = _corners(box)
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
    names, places = [each.class_name for each in town.objects], np.array([each.center for each in town.objects])
    moved, dropped = seen["id"][seen["class"] == "street_light"][:2]
    misnamed = seen["id"][~seen["class"].isin(["street_light", "pole", "traffic_sign"])].iloc[0]
    places[moved] += DISPLACED_M * _along(town, moved)
    names[misnamed] = "trash_can" if names[misnamed] != "trash_can" else "bench"
    # The imagined one is on the corner of a crossing, where nothing stands.
    imagined, corner = len(names), [BLOCK_M / 2 - 6.2, BLOCK_M / 2 + 6.2, 0]
    names, lon_lat = [*names, "bench"], town.geographic(np.vstack([places, corner]))[:, :2].round(8)
    rows = ([f"A{index:04}", name, *lon_lat[index]] for index, name in enumerate(names) if index != dropped)
    write_csv(files.register, "id class lon lat", rows)
    faults = {"displaced": moved, "unregistered": dropped, "other_class": misnamed, "missing": imagined}
    write_csv(files.true_faults, "status lon lat", ([status, *lon_lat[index]] for status, index in faults.items()))


def _along(town: Town, index: int) -> Array:
    box = Box(*town.boxes[town.owners == index][0])
    return np.array([box.cos, box.sin, 0])
