"""Packets: neighbouring rays that are cast together. A CPU thread casts a square of them, and a GPU thread one.

Kernels work in float32, in metres from the renderer's origin. Their constants are typed, since one Python float
would turn the arithmetic after it into float64, which most GPUs run 64 times slower.
"""

from typing import Any, NamedTuple, cast

import numba
import numpy as np

from urbanloc.vision.arrays import Array, Function, compiled
from urbanloc.vision.camera import PERSPECTIVE, Camera, project

SIDE = 8
LANES = SIDE * SIDE
NOTHING, TERRAIN = -1, -2

Real = Any  # A float32.
Vector = tuple[Real, Real, Real]
real: Any = np.float32
ZERO, HALF, ONE, TINY, HUGE = map(real, (0, 0.5, 1, 1e-12, 1e18))


def kernel(function: Function) -> Function:
    """Compile a function that the CPU and the GPU both run. It may not allocate, nor compute with NaN or infinity."""
    # Without _nrt=False, threads would contend for the reference count of every array that is passed on.
    options = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(fastmath={"contract", "nsz", "nnan", "ninf"}, **options)(function))


class Packet(NamedTuple):
    x: Array
    y: Array
    z: Array
    distance: Array  # Metres to the nearest hit so far.
    hit: Array  # A triangle's index, `TERRAIN` or `NOTHING`.


class Beam(NamedTuple):
    """What a packet's rays share: their origin, the bounds of their directions, and how far out they begin."""

    origin: Vector
    low: Vector
    high: Vector
    near: Real


def ray_table(camera: Camera) -> Array:
    """Return (rows, columns, 4, LANES) for the packets: their rays in the camera's frame, and 1 where there is one."""
    down, across = -(-camera.height // SIDE), -(-camera.width // SIDE)
    table = np.empty((down, across, 4, LANES), np.float32)
    pixels = np.empty((across, SIDE, SIDE, 2))
    pixels[..., 0] = np.minimum(np.arange(across * SIDE), camera.width - 1).reshape(across, 1, SIDE) + 0.5
    for band in range(down):
        pixels[..., 1] = np.minimum(band * SIDE + np.arange(SIDE), camera.height - 1)[:, None] + 0.5
        rays = np.column_stack([camera.rays(pixels), np.ones(across * LANES)])
        if camera.projection != PERSPECTIVE or any(camera.lens[4:]):
            rays[~_reprojects(camera.projection, np.array(camera.lens), rays, pixels.reshape(-1, 2))] = 0, 0, 1, 0
        table[band] = rays.reshape(across, LANES, 4).transpose(0, 2, 1)
    return table


@compiled
def _reprojects(projection: int, lens: Array, rays: Array, pixels: Array) -> Array:
    """Mask the rays that reproject to their pixels, unlike those past a fisheye's rim or a fold in the distortion."""
    same = np.empty(len(rays), np.bool_)
    for i in range(len(rays)):
        column, row = project(projection, lens, rays[i, 0], rays[i, 1], rays[i, 2])
        same[i] = abs(column - pixels[i, 0]) + abs(row - pixels[i, 1]) < 0.1
    return same


@kernel
def generate_rays(packet: Packet, rays: Array, first_lane: int, pose: Array, near: Real, far: Real) -> Beam:
    """Fill the packet with rays in the world's frame. `pose` (4, 3) is `cam_from_world`, then the centre."""
    origin = pose[3, 0], pose[3, 1], pose[3, 2]
    low_x, high_x = _rotate(packet.x, rays, first_lane, pose[0, 0], pose[1, 0], pose[2, 0])
    low_y, high_y = _rotate(packet.y, rays, first_lane, pose[0, 1], pose[1, 1], pose[2, 1])
    low_z, high_z = _rotate(packet.z, rays, first_lane, pose[0, 2], pose[1, 2], pose[2, 2])
    for lane in range(len(packet.hit)):
        packet.distance[lane] = far * rays[3, np.uint64(first_lane + lane)]
        packet.hit[lane] = NOTHING
    return Beam(origin, (low_x, low_y, low_z), (high_x, high_y, high_z), near)


@kernel
def _rotate(axis: Array, rays: Array, first_lane: int, right: Real, down: Real, ahead: Real) -> tuple[Real, Real]:
    low, high = ordered(ONE), ordered(-ONE)
    for lane in range(len(axis)):
        ray = np.uint64(first_lane + lane)
        value = right * rays[0, ray] + down * rays[1, ray] + ahead * rays[2, ray]
        value = value if abs(value) > TINY else TINY  # It will be divided by.
        axis[lane] = value
        low, high = min(low, ordered(value)), max(high, ordered(value))
    return from_ordered(low), from_ordered(high)


@kernel
def farthest(packet: Packet) -> Real:
    far = ordered(ZERO)
    for lane in range(len(packet.distance)):
        far = max(far, ordered(packet.distance[lane]))
    return from_ordered(far)


@kernel
def ordered(value: Real) -> Any:
    """Map a float to an integer of the same order. LLVM vectorizes the minimum of many integers, but not of floats."""
    bits = real(value).view(np.int32)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@kernel
def from_ordered(bits: Any) -> Real:
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@kernel
def clip_slab(start: Real, end: Real, per_low: Real, per_high: Real, near: Real, far: Real) -> tuple[Real, Real]:
    """Clip a beam's span to the slab between two planes, given the inverses of its slopes across them."""
    to_start, to_end = start * per_high, end * per_low
    near, far = (max(near, to_start), far) if per_high > ZERO else (near, min(far, to_start))
    return (near, min(far, to_end)) if per_low > ZERO else (max(near, to_end), far)
