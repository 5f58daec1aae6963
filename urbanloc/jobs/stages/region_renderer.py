"""Renders a region of any size, by loading only what each camera sees."""

import math
from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from urbanloc.errors import InputError
from urbanloc.geo.raster import Layer as RasterLayer
from urbanloc.geo.tiles import Bounds
from urbanloc.jobs.stages.render_scene import Content, RenderScene, overlap
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import LAYERS, Device, Layer, Renderer, Views
from urbanloc.vision.render.frustum import Frustum

Geometry = Literal["all", "dsm", "buildings"]

MAX_DISTANCE_M = 20_000.0
BUILDINGS_WITHIN_M = 8192.0
FIRST_SHELL_M = 128.0  # Each next shell reaches twice as far.
SHELL_OVERLAP = 0.75  # A shell starts at this fraction of the distance where the last one ended.

_SURFACES: dict[Geometry, tuple[RasterLayer, ...]] = {
    "all": ("dsm", "ground"),
    "dsm": ("dsm", "ground"),
    "buildings": ("ground",),
}
_NEEDS = {"all": "a DSM, LiDAR or buildings", "dsm": "a DSM or LiDAR", "buildings": "buildings"}


class RegionRenderer:
    """Colour and depth show the nearest of what `geometry` names.

    Only bare ground hides a building's id, since a DSM has the buildings too, a little above or below the model's.
    """

    def __init__(
        self, stores: Stores, region: RegionRecord, geometry: Geometry, device: Device, or_level: bool = False
    ) -> None:
        """With `or_level`, a region that has no heights is not refused, and its orthophoto lies at `level_m`."""
        if geometry not in _SURFACES:
            raise InputError(f"There is no geometry {geometry!r}. Use {', '.join(_SURFACES)}.")
        self._scene = scene = RenderScene(stores, region, device)
        surfaces = scene.available(*_SURFACES[geometry])
        self._visible = Content(surfaces, bool(scene.buildings) and geometry != "dsm", "ortho" in scene.rasters)
        self._labelled = Content(scene.available("ground"), buildings=True, ortho=False)
        self.level_m = None if surfaces else scene.level_m
        if not or_level and not self._visible.buildings and (not surfaces or geometry == "buildings"):
            raise InputError(f"The region {region.name} has nothing to give a view depth. Ingest {_NEEDS[geometry]}.")
        self.layers = LAYERS if scene.buildings else LAYERS[:2]
        """Those that the region's data supports."""

    def render(
        self, camera: Camera, rotations: Array, centers: Array, layers: Collection[Layer], max_distance: float
    ) -> Views:
        """One camera at many poses, in the region's frame. The images are in the host's memory."""
        scene = self._scene
        images: dict[str, Array] = {}
        visible = self._visible
        # Without heights, the orthophoto stands in for the ground, and so gives depth too.
        if "color" not in layers and visible.heights:
            visible = visible._replace(ortho=False)
        for content, made in ((visible, LAYERS[:2]), (self._labelled, LAYERS[2:])):
            if not (wanted := [layer for layer in made if layer in layers]):
                continue
            if scene.fits_in_memory(content):
                whole = scene.renderer(content, scene.extent(content))
                parts = [whole.render(camera, rotations, centers, wanted, far=max_distance).to_host()]
            else:
                poses = zip(rotations, centers, strict=True)
                parts = [self._render_shells(content, Frustum(camera, *pose), wanted, max_distance) for pose in poses]
            images |= {layer: np.concatenate([getattr(part, layer) for part in parts]) for layer in wanted}
        return Views(**images)

    def _render_shells(self, content: Content, frustum: Frustum, wanted: list[Layer], max_distance: float) -> Views:
        """Outward from the camera, each shell twice as far and as coarse as need be, until every pixel has a hit."""
        camera, center, layers = frustum.camera, frustum.center, {*wanted, LAYERS[1]}
        views = Renderer(device="cpu").render(camera, frustum.rotation, center, layers)
        for near, far in _shells(max_distance):
            if not (missing := np.isnan(views.depth)).any():
                break
            seen = frustum.bounds(missing[0], near, far)
            if not (box := overlap(_round_outward(seen), self._scene.extent(content))):
                continue
            shown = content._replace(buildings=content.buildings and far <= BUILDINGS_WITHIN_M)
            renderer = self._scene.renderer(shown, box, near / camera.focal)
            more = renderer.render(camera, frustum.rotation, center, layers, near, far).to_host()
            for layer in layers:
                getattr(views, layer)[missing] = getattr(more, layer)[missing]
        return views


def _shells(max_distance: float) -> Iterator[tuple[float, float]]:
    """They overlap, since a coarser surface lies a little apart from a finer one."""
    near, far = 0.0, FIRST_SHELL_M
    while near < max_distance:
        yield near * SHELL_OVERLAP, min(far, max_distance)
        near, far = far, 2 * far


def _round_outward(seen: tuple[float, float, float, float]) -> Bounds:
    """Widened to round numbers, so that neighbouring cameras ask for the same box."""
    step = 2.0 ** math.ceil(math.log2(max(seen[2] - seen[0], seen[3] - seen[1], 1) / 4))
    low, high = np.floor(np.divide(seen[:2], step)) * step, np.ceil(np.divide(seen[2:], step)) * step
    return Bounds(*low.tolist(), *high.tolist())
