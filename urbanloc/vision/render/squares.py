"""The whole kernel, for one square of pixels of one view. The CPU loop and the CUDA kernel both call it."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.render.colors import is_wall, over_grey, sample
from urbanloc.vision.render.grids import Pyramid
from urbanloc.vision.render.meshes import Tree, cast_mesh, triangle_normal
from urbanloc.vision.render.packets import NOTHING, SIDE, TERRAIN, Beam, Packet, Real, aim, kernel
from urbanloc.vision.render.terrain import Terrain, cast_terrain, terrain_normal


class World(NamedTuple):
    terrain: Terrain
    tree: Tree
    ortho: Pyramid


class Shots(NamedTuple):
    """One camera at many poses."""

    rays: Array
    poses: Array
    width: int
    height: int
    pixel_angle: Real
    near: Real
    far: Real
    no_depth: Real
    """NaN, which a kernel may copy but not make."""


class Canvas(NamedTuple):
    """Each is (views, height, width), or has no views if it is not wanted."""

    color: Array
    depth: Array
    ids: Array
    silhouette: Array


@kernel
def render_square(
    world: World, shots: Shots, canvas: Canvas, packet: Packet, view: int, down: int, across: int, first_lane: int
) -> None:
    beam = aim(packet, shots.rays[down, across], first_lane, shots.poses[view], shots.near, shots.far)
    cast_mesh(world.tree, beam, packet)
    cast_terrain(world.terrain, beam, packet)
    for lane in range(len(packet.hit)):
        row, column = down * SIDE + (first_lane + lane) // SIDE, across * SIDE + (first_lane + lane) % SIDE
        if row >= shots.height or column >= shots.width:
            continue
        pixel, hit = (np.uint64(view), np.uint64(row), np.uint64(column)), packet.hit[lane]
        if len(canvas.color):
            canvas.color[pixel] = 0 if hit == NOTHING else _color(world, beam, packet, lane, shots.pixel_angle)
        if len(canvas.depth):
            canvas.depth[pixel] = shots.no_depth if hit == NOTHING else packet.distance[lane]
        if len(canvas.ids):
            canvas.ids[pixel] = world.tree.ids[hit] if hit >= 0 else 0
        if len(canvas.silhouette):
            canvas.silhouette[pixel] = hit >= 0


@kernel
def _color(world: World, beam: Beam, packet: Packet, lane: int, pixel_angle: Real) -> int:
    ray, distance, hit = (packet.x[lane], packet.y[lane], packet.z[lane]), packet.distance[lane], packet.hit[lane]
    x, y = beam.origin[0] + ray[0] * distance, beam.origin[1] + ray[1] * distance
    color = sample(world.ortho, x, y, distance * pixel_angle)
    if hit == TERRAIN:
        return color if color >> 24 == 255 else over_grey(color, terrain_normal(world.terrain, x, y), ray)
    normal = triangle_normal(world.tree, hit)
    return over_grey(0 if is_wall(normal) else color, normal, ray)
