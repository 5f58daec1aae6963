"""The renderer: a ray caster for a height grid, an orthophoto and building meshes. See docs/rendering.md."""

from urbanloc.vision.render.grids import Patch
from urbanloc.vision.render.meshes import Mesh
from urbanloc.vision.render.renderer import LAYERS, Device, Layer, Renderer, Views, choose_device

__all__ = ["LAYERS", "Device", "Layer", "Mesh", "Patch", "Renderer", "Views", "choose_device"]
