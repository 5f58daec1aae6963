"""Reads point clouds into a region, as a surface model and a ground model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj
import shapely

from urbanloc.errors import InputError
from urbanloc.geo.antimeridian import nearest_turn
from urbanloc.geo.heights import HIGHEST_M, LOWEST_M
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.files import SourceFile, find_files, scratch_folder
from urbanloc.ingest.georeference import place
from urbanloc.ingest.lidar import clouds
from urbanloc.ingest.lidar.clouds import Cloud
from urbanloc.ingest.options import LidarOptions
from urbanloc.ingest.projected_area import area_of
from urbanloc.ingest.rasters import pdal, tiling
from urbanloc.ingest.rasters.datasets import in_region_heights
from urbanloc.ingest.rasters.source import Plan, read_files
from urbanloc.ingest.rasters.tasks import Task
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

SUFFIXES = {".las", ".laz"}
NOISE_CLASSES = 7, 18
FINEST_CELL_M = 0.5
MAX_CELLS = 2304**2
"""A cloud that spans more is first cut into squares."""
SQUARE_CELLS, OVERLAP_CELLS = 1792, 128


def ingest(run: Ingestion, options: LidarOptions) -> None:
    known_crs: dict[bytes, pyproj.CRS | None] = {}

    def plan(file: SourceFile) -> Plan:
        cloud = clouds.read_header(file, known_crs)
        if not cloud.count:
            raise InputError("it holds no points.")
        if cloud.has_broken_wkt and not options.crs:
            raise InputError("its WKT is unreadable. Name its CRS and heights, as in --crs EPSG:25832+7837.")
        # A wild bound must not decide where the cloud is, nor how dense.
        is_compact = _footprint_units(cloud) / cloud.count <= FINEST_CELL_M**2 and not _in_degrees(cloud)
        core = cloud.bounds if is_compact else clouds.core_bounds(file, cloud)
        centre = (core.west + core.east) / 2, (core.south + core.north) / 2
        placement = place(run, cloud.crs, *centre, options, cloud.unit)
        footprint, area = _in_region(core, placement), area_of(run.region)
        if area is not None and not (
            cloud.crosses_antimeridian or area.intersects(_in_region(cloud.bounds, placement))
        ):
            return Plan(placement, [])
        resolution = options.resolution or clouds.cell_size(footprint.area, cloud.count, FINEST_CELL_M)
        dropped = (*NOISE_CLASSES, *options.drop_classes)
        task = Gridding(run.region, file, placement, cloud, centre, resolution, dropped)
        return Plan(placement, [task], from_points=True)

    read_files(run, find_files(run, SUFFIXES, "point clouds"), options, plan, "point clouds")


def _footprint_units(cloud: Cloud) -> float:
    return float(shapely.box(*cloud.bounds).area)


def _in_degrees(cloud: Cloud) -> bool:
    return max(map(abs, cloud.bounds)) <= 360


def _in_region(bounds: Bounds, placement: Placement) -> shapely.Geometry:
    west, south, east, north = bounds
    x, y = placement.to_region([west, east, east, west], [south, south, north, north])
    return shapely.multipoints(np.column_stack([x, y]).clip(-1e9, 1e9)).convex_hull


@dataclass(frozen=True)
class Gridding(Task):
    cloud: Cloud
    centre: tuple[float, float]
    resolution: float
    dropped: tuple[int, ...]

    def __call__(self, stores: Stores) -> list[tiling.TileRow]:
        with scratch_folder() as folder:
            path = self.file.unpacked(folder / "cloud.las")
            clouds.check_complete(path)
            if (grid := self._grid(clouds.whole_bounds(SourceFile.scratch(path), self.cloud))) is None:
                return []
            if grid.width * grid.height <= MAX_CELLS:
                return self._store(stores, path, grid, None, folder)
            length, overlap = (cells * self._cell_in_file_units() for cells in (SQUARE_CELLS, OVERLAP_CELLS))
            rows = []
            for square, west, south in pdal.split(path, length, overlap, self.cloud.scales, self.cloud.offsets, folder):
                own = Bounds(west, south, west + length, south + length)
                reach = Bounds(west - overlap, south - overlap, own.east + overlap, own.north + overlap)
                if (
                    (part := self._grid(reach))
                    and (part := part.overlap(grid))
                    and part.width * part.height < 4 * MAX_CELLS
                ):
                    rows += self._store(stores, square, part, own, folder)
            return rows

    def _grid(self, bounds: Bounds) -> Grid | None:
        """The cells that hold these bounds of the file, as far as they are near the region's area."""
        grid = Grid.covering(_in_region(bounds, self.placement).bounds, self.resolution).padded(1)
        area = area_of(self.region)
        return grid if area is None else grid.overlap(Grid.covering(area.bounds, self.resolution).padded(OVERLAP_CELLS))

    def _cell_in_file_units(self) -> float:
        x, y = self.placement.to_region(*self.centre)
        a, b = self.placement.from_region([x, x, x + self.resolution], [y, y + self.resolution, y])
        return float(np.hypot(a[1:] - a[0], b[1:] - b[0]).min())

    def _store(self, stores: Stores, path: Path, grid: Grid, own: Bounds | None, folder: Path) -> list[tiling.TileRow]:
        from urbanloc.vision.terrain import compute_dsm_and_dtm

        lowest, highest, on_ground = map(
            self._metres, pdal.bin_points(path, self.placement, grid, self.dropped, folder)
        )
        if np.isnan(highest).all():
            return []
        surface, ground = compute_dsm_and_dtm(lowest, highest, on_ground, self.resolution)
        layers: dict[Layer, Array] = {"dsm": surface, "ground": ground}
        rows = []
        for layer, heights in layers.items():
            if own:
                heights[~self._inside(grid, own)] = np.nan
            raster = in_region_heights(Raster.of_heights(grid, heights), self.placement)
            rows += tiling.store(stores, self.region, layer, raster)
        return rows

    def _metres(self, binned: Array) -> Array:
        binned *= self.placement.unit
        binned[(binned < LOWEST_M) | (binned > HIGHEST_M)] = np.nan
        return binned

    def _inside(self, grid: Grid, own: Bounds) -> Array:
        """The cells that lie in these bounds of the file, with a cell to spare so that neighbours meet."""
        from urbanloc.vision.warp import interpolate_knots, knots

        x, y = self.placement.from_region(*grid.to_world(*knots(grid.shape)))
        centre, reach = np.add(own[:2], own[2:]) / 2, (own.east - own.west) / 2 + self._cell_in_file_units()
        x = nearest_turn(x, centre[0], self.placement.period)
        across, along = (abs(interpolate_knots(axis, grid.shape)) for axis in (x - centre[0], y - centre[1]))
        return np.asarray((across <= reach) & (along <= reach))
