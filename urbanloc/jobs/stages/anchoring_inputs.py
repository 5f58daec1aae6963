"""Loads what a tile's reconstruction is anchored to: mapped walls, or the orthophoto."""

import numpy as np
import shapely

from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.stage import Task
from urbanloc.storage import rasters
from urbanloc.vision.sfm import markings
from urbanloc.vision.sfm.anchoring import MappedWalls
from urbanloc.vision.sfm.landmarks import FOOTPRINTS, SURFACE_MODEL
from urbanloc.vision.sfm.walls import in_plan, surface_walls

FOOTPRINT_SIGMA_M = 0.25  # A cadastre is better than this, and an outline that was traced from the air is worse.
SURFACE_SIGMA_M = 0.35  # A surface model shows the edge of the roof, which overhangs.
SURFACE_CELL_M = 0.5  # A fit to many cells places an edge well within one.
COARSEST_SURFACE_M = 1.0  # The edges of a coarser one are hardly better than GPS.
SIMPLIFY_M = 0.1  # This joins the fronts of terraced houses.
PHOTO_PX = 1024  # A panorama of this width has the focal length that the road is projected at.
MIN_WALL_M = 2.0  # No piece of a reconstructed wall is shorter.


def load_walls(task: Task) -> MappedWalls | None:
    if rows := task.within("reconstruct.footprints", halos.WALLS_M):
        outlines = shapely.from_wkb([bytes(row.outline) for row in rows])
        outlines = shapely.make_valid(shapely.transform(outlines, task.region.frame.from_lonlat, interleaved=False))
        blocks = shapely.simplify(shapely.union_all(shapely.buffer(outlines, 0)), SIMPLIFY_M)
        rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(blocks)))
        corners, ring = shapely.get_coordinates(rings, return_index=True)
        ends = in_plan(np.stack([corners[:-1], corners[1:]], axis=1))[ring[:-1] == ring[1:]]
        ends = ends[abs(ends[:, 1] - ends[:, 0]) >= MIN_WALL_M]
        return MappedWalls(ends, FOOTPRINT_SIGMA_M, FOOTPRINTS) if len(ends) else None
    bounds = task.tile.bounds(halos.WALLS_M)
    finest = rasters.finest_resolution(task.stores.db, task.region, "dsm", bounds)
    if finest > COARSEST_SURFACE_M:
        return None
    if not (surface := rasters.read(task.stores, task.region, "dsm", bounds, max(finest, SURFACE_CELL_M))):
        return None
    grid, ground = surface.grid, rasters.read_grid(task.stores, task.region, "ground", surface.grid)
    ends = surface_walls(surface.values, ground.values if ground else None, grid.resolution)
    return MappedWalls(ends + complex(grid.west, grid.north), SURFACE_SIGMA_M, SURFACE_MODEL) if len(ends) else None


def load_orthophoto(task: Task) -> markings.Orthophoto | None:
    if "ortho" not in task.unit.wanted:  # The plan names one only if it is fine enough, and there are no buildings.
        return None
    bounds = task.tile.bounds(halos.WALLS_M)
    if not (ortho := rasters.read(task.stores, task.region, "ortho", bounds, markings.OPTIONS.cell_m)):
        return None
    blobs = {row.id: row.blob for row in task.within("images.in_bounds", halos.RECONSTRUCT_M)}
    contrast, corner = markings.local_contrast(ortho.values, ortho.valid), complex(ortho.grid.west, ortho.grid.north)
    return markings.Orthophoto(contrast, corner, lambda image: decode(task.stores.blobs.get(blobs[image]), PHOTO_PX))
