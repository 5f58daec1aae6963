"""Holds a scene on a device, and renders views of it."""

import os
from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from urbanloc.errors import InputError, SetupError
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.models.hosting import Proxy, host, on_gpu
from urbanloc.vision.render.colors import pack_ortho
from urbanloc.vision.render.grids import Patch
from urbanloc.vision.render.meshes import Mesh, build_bvh
from urbanloc.vision.render.packets import ray_table, real
from urbanloc.vision.render.terrain import pack_terrain
from urbanloc.vision.render.trace import Batch, Buffers, Scene

Device = Literal["auto", "cpu", "cuda"]
Layer = Literal["color", "depth", "ids", "silhouette"]
LAYERS: tuple[Layer, ...] = get_args(Layer)

_DTYPES = {"color": np.uint32, "depth": np.float32, "ids": np.int32, "silhouette": np.bool_}


@dataclass
class Views:
    """Images of (views, height, width), or None for a layer that was not asked for.

    On CUDA they are device arrays, which `torch.as_tensor` takes without a copy. A cluster's workers get
    NumPy arrays from their GPU's process.
    """

    color: Any = None  # RGBA bytes, on a last axis. Alpha is 255 where the colour is the orthophoto's.
    depth: Any = None  # Metres along the pixel's ray, or NaN where it meets nothing.
    ids: Any = None  # The building in each pixel, or 0.
    silhouette: Any = None

    def to_host(self) -> Self:
        images = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(image.copy_to_host() if hasattr(image, "copy_to_host") else image for image in images))


class Renderer:
    """A pixel shows whichever is nearer of the heights and the mesh. The orthophoto is laid on all but walls."""

    def __init__(
        self,
        heights: Patch | None = None,
        ortho: Patch | None = None,
        mesh: Mesh | None = None,
        device: Device = "auto",
    ) -> None:
        self.device = choose_device(device)
        self._origin = origin = _local_origin(heights, mesh)
        scene = Scene(pack_terrain(heights, origin), build_bvh(mesh, origin), pack_ortho(ortho, origin))
        self.bytes = sum(part.nbytes for part in (scene.terrain.heights, *scene.terrain.tops, *scene.bvh, *scene.ortho))
        self._tracer = _Tracer(scene, "cpu") if self.device == "cpu" else host(partial(_compiled_tracer, scene))

    def render(
        self,
        camera: Camera,
        rotations: ArrayLike,
        centers: ArrayLike,
        layers: Collection[Layer] = LAYERS,
        near: float = 0.0,
        far: float = 1e6,
    ) -> Views:
        """Ray-cast one camera at N poses: `cam_from_world` (N, 3, 3) and centres (N, 3), in the map's metres."""
        offsets = np.reshape(centers, (-1, 1, 3)) - self._origin
        poses = np.concatenate([np.reshape(rotations, (-1, 3, 3)), offsets], axis=1).astype(np.float32, order="C")
        if not np.isfinite(poses).all():
            raise InputError("A pose to render is not finite.")
        trace = self._tracer.trace_to_host if isinstance(self._tracer, Proxy) else self._tracer.trace
        return trace(camera, poses, layers, near, far)


class _Tracer:
    """A scene on a device."""

    def __init__(self, scene: Scene, device: Device) -> None:
        self._backend = import_module(f"{__package__}.{'gpu' if device == 'cuda' else 'cpu'}")
        self._scene = self._upload(scene)

    def trace(self, camera: Camera, poses: Array, layers: Collection[Layer], near: float, far: float) -> Views:
        size = camera.height, camera.width
        buffers = Buffers(
            *(self._backend.empty((len(poses) * (layer in layers), *size), _DTYPES[layer]) for layer in LAYERS)
        )
        limits = map(real, (1 / camera.focal, near, min(far, 1e9), np.nan))
        batch = Batch(_rays(self._backend, camera), self._upload(poses), camera.width, camera.height, *limits)
        self._backend.run(self._scene, batch, buffers)
        views = Views(**{layer: getattr(buffers, layer) for layer in layers})
        if "color" in layers:
            views.color = views.color.view(np.uint8).reshape(len(poses), *size, 4)
        return views

    def trace_to_host(self, camera: Camera, poses: Array, layers: Collection[Layer], near: float, far: float) -> Views:
        return self.trace(camera, poses, layers, near, far).to_host()

    def _upload(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return type(value)(*map(self._upload, value))
        return self._backend.upload(value) if isinstance(value, np.ndarray) else value


def _compiled_tracer(scene: Scene) -> _Tracer:
    """The first ray compiles the kernel, which takes seconds. Loading is the step that no other call waits behind."""
    tracer = _Tracer(scene, choose_device("auto"))
    tracer.trace(
        Camera.from_colmap("SIMPLE_PINHOLE", [1, 0.5, 0.5], 1, 1), np.eye(4, 3, dtype=np.float32)[None], ["depth"], 0, 1
    )
    return tracer


@on_gpu()
def _has_cuda() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # As in every worker, which is spared a slow import.
        return False
    from numba import cuda

    return bool(cuda.is_available())


def choose_device(device: Device) -> Device:
    if device != "cpu" and _has_cuda():
        return "cuda"
    if device == "cuda":
        raise SetupError("There is no CUDA GPU to render on. Install urbanloc[gpu] on a machine that has one.")
    return "cpu"


@lru_cache(maxsize=8)
def _rays(backend: Any, camera: Camera) -> Any:
    return backend.upload(ray_table(camera))


def _local_origin(heights: Patch | None, mesh: Mesh | None) -> Array:
    """Choose a local origin, since float32 has steps of half a metre at a northing of 5,800,000."""
    if heights is not None:
        rows, columns = heights.values.shape
        return np.array([heights.west + columns // 2 * heights.cell, heights.north - rows // 2 * heights.cell, 0.0])
    if mesh is not None and len(mesh.ids):
        return np.array([*np.median(mesh.triangles[:, 0, :2], axis=0).round(), 0.0])
    return np.zeros(3)
