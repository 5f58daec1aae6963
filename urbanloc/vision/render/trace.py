"""Traces and shades one packet of one view. The CPU loop and the CUDA kernel both call it."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.render.colors import is_wall, sample_ortho, shade
from urbanloc.vision.render.grids import Pyramid
from urbanloc.vision.render.meshes import Bvh, face_normal, intersect_mesh
from urbanloc.vision.render.packets import NOTHING, SIDE, TERRAIN, Beam, Packet, Real, generate_rays, kernel
from urbanloc.vision.render.terrain import Terrain, intersect_terrain, terrain_normal


class Scene(NamedTuple):
    terrain: Terrain
    bvh: Bvh
    ortho: Pyramid


class Batch(NamedTuple):
    """One camera at many poses."""

    rays: Array
    poses: Array
    width: int
    height: int
    pixel_angle: Real
    near: Real
    far: Real
    no_depth: Real  # NaN, which a kernel may copy but not make.


class Buffers(NamedTuple):
    """Each is (views, height, width), or has no views if it is not wanted."""

    color: Array
    depth: Array
    ids: Array
    silhouette: Array


@kernel
def trace_packet(
    scene: Scene, batch: Batch, buffers: Buffers, packet: Packet, view: int, down: int, across: int, first_lane: int
) -> None:
    beam = generate_rays(packet, batch.rays[down, across], first_lane, batch.poses[view], batch.near, batch.far)
    intersect_mesh(scene.bvh, beam, packet)
    intersect_terrain(scene.terrain, beam, packet)
    for lane in range(len(packet.hit)):
        row, column = down * SIDE + (first_lane + lane) // SIDE, across * SIDE + (first_lane + lane) % SIDE
        if row >= batch.height or column >= batch.width:
            continue
        pixel, hit = (np.uint64(view), np.uint64(row), np.uint64(column)), packet.hit[lane]
        if len(buffers.color):
            buffers.color[pixel] = 0 if hit == NOTHING else _color(scene, beam, packet, lane, batch.pixel_angle)
        if len(buffers.depth):
            buffers.depth[pixel] = batch.no_depth if hit == NOTHING else packet.distance[lane]
        if len(buffers.ids):
            buffers.ids[pixel] = scene.bvh.ids[hit] if hit >= 0 else 0
        if len(buffers.silhouette):
            buffers.silhouette[pixel] = hit >= 0


@kernel
def _color(scene: Scene, beam: Beam, packet: Packet, lane: int, pixel_angle: Real) -> int:
    ray, distance, hit = (packet.x[lane], packet.y[lane], packet.z[lane]), packet.distance[lane], packet.hit[lane]
    x, y = beam.origin[0] + ray[0] * distance, beam.origin[1] + ray[1] * distance
    color = sample_ortho(scene.ortho, x, y, distance * pixel_angle)
    if hit == TERRAIN:
        return color if color >> 24 == 255 else shade(color, terrain_normal(scene.terrain, x, y), ray)
    normal = face_normal(scene.bvh, hit)
    return shade(0 if is_wall(normal) else color, normal, ray)
