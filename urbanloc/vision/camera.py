"""Camera models: pixels to rays and back.

Camera axes are x right, y down, z forward, and the centre of the top-left pixel is (0.5, 0.5).
Every supported COLMAP model is one of three projections with a `lens` of twelve numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from urbanloc.errors import InputError
from urbanloc.vision.arrays import Array, compiled

PERSPECTIVE, FISHEYE, SPHERICAL = range(3)
LENS = ("fx", "fy", "cx", "cy", "k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")

# Simplest first, within each projection.
MODELS = {
    "SIMPLE_PINHOLE": (PERSPECTIVE, "f cx cy"),
    "PINHOLE": (PERSPECTIVE, "fx fy cx cy"),
    "SIMPLE_RADIAL": (PERSPECTIVE, "f cx cy k1"),
    "RADIAL": (PERSPECTIVE, "f cx cy k1 k2"),
    "OPENCV": (PERSPECTIVE, "fx fy cx cy k1 k2 p1 p2"),
    "FULL_OPENCV": (PERSPECTIVE, "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "SIMPLE_RADIAL_FISHEYE": (FISHEYE, "f cx cy k1"),
    "RADIAL_FISHEYE": (FISHEYE, "f cx cy k1 k2"),
    "OPENCV_FISHEYE": (FISHEYE, "fx fy cx cy k1 k2 k3 k4"),
    "SIMPLE_FISHEYE": (FISHEYE, "f cx cy"),
    "FISHEYE": (FISHEYE, "fx fy cx cy"),
}
PANORAMA = "EQUIRECTANGULAR"


@dataclass(frozen=True)
class Camera:
    projection: int
    width: int
    height: int
    lens: tuple[float, ...]

    @classmethod
    def from_colmap(cls, model: str, params: Sequence[float], width: int, height: int) -> Self:
        """A partial panorama has four parameters: the whole one's width and height, and its own left and top."""
        if model == PANORAMA:
            if len(params) not in (0, 2, 4):
                raise InputError(f"{model} takes a width and a height, not {len(params)} parameters")
            full_width, full_height, left, top = params if len(params) == 4 else (width, height, 0, 0)
            values = {"fx": full_width / math.tau, "fy": full_height / math.pi}
            values |= {"cx": full_width / 2 - left, "cy": full_height / 2 - top}
            projection = SPHERICAL
        elif model in MODELS:
            projection, names = MODELS[model]
            if len(params) != len(names.split()):
                raise InputError(f"{model} takes {len(names.split())} parameters ({names}), not {len(params)}")
            values = dict(zip(names.split(), params, strict=True))
            if "f" in values:
                values["fx"] = values["fy"] = values["f"]
        else:
            raise InputError(f"the camera model {model!r} is not supported; use {', '.join(MODELS)} or {PANORAMA}")
        if not (values["fx"] > 0 and values["fy"] > 0 and all(map(math.isfinite, params))):
            raise InputError(f"{model} needs finite parameters and a focal length above 0")
        return cls(projection, width, height, tuple(float(values.get(name, 0)) for name in LENS))

    def to_colmap(self) -> tuple[str, list[float]]:
        """Returns the simplest COLMAP model that holds this lens, and its parameters."""
        values = dict(zip(LENS, self.lens, strict=True))
        if self.projection == SPHERICAL:
            width, height = values["fx"] * math.tau, values["fy"] * math.pi
            params = [round(value, 6) for value in (width, height, width / 2 - values["cx"], height / 2 - values["cy"])]
            return PANORAMA, params[:2] if params == [self.width, self.height, 0, 0] else params
        if values["fx"] == values["fy"]:
            values["f"] = values["fx"]
        needed = {name for name in LENS[4:] if values[name]}
        return next(
            (model, [values[name] for name in names.split()])
            for model, (projection, names) in MODELS.items()
            if projection == self.projection and needed <= set(names.split()) <= set(values)
        )

    @property
    def focal(self) -> float:
        """Pixels for each radian at the image's centre."""
        return (self.lens[0] + self.lens[1]) / 2

    def resized(self, width: int, height: int) -> Self:
        scale = (width / self.width, height / self.height) * 2
        lens = (*(value * factor for value, factor in zip(self.lens[:4], scale, strict=True)), *self.lens[4:])
        return replace(self, width=width, height=height, lens=lens)

    def rays(self, pixels: Array) -> Array:
        """Unprojects (N, 2) pixels to (N, 3) unit rays in the camera's frame."""
        return _rays(self.projection, np.array(self.lens), np.ascontiguousarray(pixels, float).reshape(-1, 2))

    def pixels(self, points: Array) -> Array:
        """Projects (N, 3) points in the camera's frame to (N, 2) pixels, or to NaN far outside the field of view."""
        points = np.ascontiguousarray(points, float).reshape(-1, 3)
        pixels = _pixels(self.projection, np.array(self.lens), points)
        pixels[points[:, 2] < self._widest_cosine * np.linalg.norm(points, axis=1)] = np.nan
        return pixels

    def sees(self, pixels: Array) -> Array:
        return np.asarray(((pixels >= 0) & (pixels <= (self.width, self.height))).all(axis=-1))

    @cached_property
    def _widest_cosine(self) -> float:
        if self.projection == SPHERICAL:
            return -1.0
        corners = self.rays(np.array([[0, 0], [self.width, 0], [0, self.height], [self.width, self.height]]))
        widest = min(math.pi, 1.1 * float(np.arccos(corners[:, 2].min())))
        return max(math.cos(widest), 1e-3 if self.projection == PERSPECTIVE else -1.0)


@compiled
def _distort(projection: int, lens: Array, x: float, y: float) -> tuple[float, float]:
    r2 = x * x + y * y
    if projection == FISHEYE:
        gain = 1 + r2 * (lens[4] + r2 * (lens[5] + r2 * (lens[6] + r2 * lens[7])))
        return x * gain, y * gain
    gain = (1 + r2 * (lens[4] + r2 * (lens[5] + r2 * lens[6]))) / (1 + r2 * (lens[7] + r2 * (lens[8] + r2 * lens[9])))
    return (
        x * gain + 2 * lens[10] * x * y + lens[11] * (r2 + 2 * x * x),
        y * gain + 2 * lens[11] * x * y + lens[10] * (r2 + 2 * y * y),
    )


@compiled
def project(projection: int, lens: Array, x: float, y: float, z: float) -> tuple[float, float]:
    """Projects one point in the camera's frame to its pixel."""
    if projection == SPHERICAL:
        u, v = math.atan2(x, z), math.atan2(y, math.sqrt(x * x + z * z))
    else:
        radius = math.sqrt(x * x + y * y) + 1e-30
        scale = math.atan2(radius, z) / radius if projection == FISHEYE else 1 / z
        u, v = _distort(projection, lens, x * scale, y * scale)
    return lens[0] * u + lens[2], lens[1] * v + lens[3]


@compiled
def unproject(projection: int, lens: Array, column: float, row: float) -> tuple[float, float, float]:
    """Returns the unit ray through one pixel, undistorted by Newton's method."""
    u, v = (column - lens[2]) / lens[0], (row - lens[3]) / lens[1]
    if projection == SPHERICAL:
        return math.sin(u) * math.cos(v), math.sin(v), math.cos(u) * math.cos(v)
    x, y, step = u, v, 1e-6
    for _ in range(30):
        at_u, at_v = _distort(projection, lens, x, y)
        if abs(at_u - u) + abs(at_v - v) < 1e-10:
            break
        right_u, right_v = _distort(projection, lens, x + step, y)
        down_u, down_v = _distort(projection, lens, x, y + step)
        a, b, c, d = right_u - at_u, down_u - at_u, right_v - at_v, down_v - at_v
        if a * d - b * c < 1e-3 * step * step:  # Past the radius where the lens folds back.
            break
        x -= step * (d * (at_u - u) - b * (at_v - v)) / (a * d - b * c)
        y -= step * (a * (at_v - v) - c * (at_u - u)) / (a * d - b * c)
    if projection == FISHEYE:
        angle = math.sqrt(x * x + y * y) + 1e-30
        return x * math.sin(angle) / angle, y * math.sin(angle) / angle, math.cos(angle)
    length = math.sqrt(x * x + y * y + 1)
    return x / length, y / length, 1 / length


@compiled
def _pixels(projection: int, lens: Array, points: Array) -> Array:
    pixels = np.empty((len(points), 2))
    for i in range(len(points)):
        pixels[i, 0], pixels[i, 1] = project(projection, lens, points[i, 0], points[i, 1], points[i, 2])
    return pixels


@compiled
def _rays(projection: int, lens: Array, pixels: Array) -> Array:
    rays = np.empty((len(pixels), 3))
    for i in range(len(pixels)):
        rays[i, 0], rays[i, 1], rays[i, 2] = unproject(projection, lens, pixels[i, 0], pixels[i, 1])
    return rays
