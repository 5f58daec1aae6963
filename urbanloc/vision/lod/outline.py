"""The two outlines that are compared: the mask's, as a distance field, and the model's, as points in space."""

from typing import NamedTuple

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import Renderer

MAX_POINTS = 1200  # An outline is subsampled to this, which bounds the cost of a step.


class DistanceField:
    """The signed distance in pixels from the edge of a mask, which is negative inside a building."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        inward, outward = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 5) for side in (mask, ~mask))
        signed = np.where(mask, 0.5 - inward, outward - 0.5).clip(-1e3, 1e3)
        smooth = cv2.GaussianBlur(signed, (5, 5), 1.0)
        self._values = cv2.merge([smooth, *_gradient(smooth)])

    def at(self, pixels: Array) -> tuple[Array, Array]:
        """Interpolate the distances (N,) at pixels (N, 2), and the unit normals that point out of the buildings."""
        spots = (pixels[None] - 0.5).astype(np.float32)
        values = cv2.remap(self._values, spots[..., 0], spots[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0]
        return values[:, 0].astype(float), _unit(values[:, 1:])


class Edge(NamedTuple):
    """Points along an outline."""

    pixels: Array
    normals: Array
    inner: tuple[Array, Array]  # The row and column of the building's pixel beside each.
    lengths: Array  # The pixels of outline that each stands for.


class Outline(NamedTuple):
    """Points along the model's outline, sorted by building."""

    pixels: Array
    normals: Array
    points: Array  # Metres in the camera's frame (N, 3).
    ids: Array
    lengths: Array
    silhouette: Array


def resize_mask(mask: Array, size: tuple[int, ...]) -> Array:
    return np.asarray(cv2.resize(mask.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 127)


def extract_edge(inside: Array) -> Edge:
    """Sample the boundary of a boolean mask (H, W), with outward normals."""
    beside, below = (
        np.column_stack(np.divmod(np.flatnonzero(changes), changes.shape[1]))
        for changes in (inside[:, 1:] != inside[:, :-1], inside[1:] != inside[:-1])
    )
    first = np.concatenate([beside, below])
    second = np.concatenate([beside + np.array([0, 1]), below + np.array([1, 0])])
    stride = len(first) // MAX_POINTS + 1
    first, second = first[::stride], second[::stride]
    rows, columns = np.where(inside[first[:, 0], first[:, 1]][:, None], first, second).T
    soft = cv2.GaussianBlur(inside.astype(np.float32), (5, 5), 1.2)
    normals = -_unit(np.column_stack([part[rows, columns] for part in _gradient(soft)]))
    lengths = stride / np.maximum(abs(normals).sum(axis=1), 1)
    return Edge((first + second + 1)[:, ::-1] / 2, normals, (rows, columns), lengths)


def render_outline(renderer: Renderer, camera: Camera, rotation: Array, center: Array, downscale: int) -> Outline:
    """Render the silhouette `downscale` times smaller, and lift its edge to 3D. Pixels are the full camera's."""
    small = camera.resized(camera.width // downscale, camera.height // downscale)
    view = renderer.render(small, rotation, center, ("depth", "ids")).to_host()
    edge = extract_edge(silhouette := view.ids[0] > 0)
    ids = view.ids[0][edge.inner]
    order = np.argsort(ids, kind="stable")
    points = small.rays(edge.pixels) * view.depth[0][edge.inner][:, None]
    pixels = edge.pixels * (camera.width / small.width, camera.height / small.height)
    lengths = edge.lengths[order] * downscale
    return Outline(pixels[order], edge.normals[order], points[order], ids[order], lengths, silhouette)


def _gradient(image: Array) -> list[Array]:
    return [cv2.Sobel(image, cv2.CV_32F, *axis, borderType=cv2.BORDER_REPLICATE) for axis in ((1, 0), (0, 1))]


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.hypot(vectors[:, :1], vectors[:, 1:]).astype(float) + 1e-9))
