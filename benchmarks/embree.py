"""Embree, as the independent ray caster that the renderer is tested and timed against."""

import numpy as np
from embreex import mesh_construction, rtcore_scene

from urbanloc.geo.frame import frame_of
from urbanloc.vision.render import Patch


def rotation(heading, pitch, roll=0.0):
    """On a zone's central meridian, where grid north is true north."""
    return frame_of("EPSG:25832").rotations(9, 52, [heading, pitch, roll])[0]


def surface_triangles(patch: Patch):
    rows, columns = np.indices(patch.values.shape)
    x, y = patch.west + (columns + 0.5) * patch.cell, patch.north - (rows + 0.5) * patch.cell
    at = np.stack([x, y, patch.values], axis=-1)
    a, b, c, d = at[:-1, :-1], at[:-1, 1:], at[1:, :-1], at[1:, 1:]
    triangles = np.stack([a, b, c, b, d, c], axis=2).reshape(-1, 6, 3)
    return triangles[~np.isnan(triangles).any(axis=(1, 2))].reshape(-1, 3, 3)


def world_rays(camera, turn):
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1) + 0.5
    return (camera.rays(pixels) @ turn).reshape(camera.height, camera.width, 3)


class Embree:
    def __init__(self, triangles):
        self.origin = triangles.reshape(-1, 3).mean(axis=0)
        self.scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self.scene, (triangles - self.origin).astype(np.float32))

    def cast(self, camera, turn, center):
        """Each pixel's distance or NaN, and its triangle or -1."""
        rays = world_rays(camera, turn).reshape(-1, 3).astype(np.float32)
        hits = self.scene.run(np.tile(np.float32(center - self.origin), (len(rays), 1)), rays, output=1)
        size = camera.height, camera.width
        return np.where(hits["primID"] < 0, np.nan, hits["tfar"]).reshape(size), hits["primID"].reshape(size)


def agreement(depth, expected, within):
    return np.mean((abs(depth - expected) <= within) | (np.isnan(depth) & np.isnan(expected)))
