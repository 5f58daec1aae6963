"""Runs the kernel on CUDA: a block for each square of pixels, and a packet of one ray for each thread."""

import numpy as np
from numba import config, cuda

from urbanloc.vision.render.packets import LANES, Packet
from urbanloc.vision.render.squares import Canvas, Shots, World, render_square

MAX_GRID_DEPTH = 65_535

# Localizing renders small views, and Numba would warn of each size that does not fill the GPU.
config.CUDA_LOW_OCCUPANCY_WARNINGS = False

upload = cuda.to_device
empty = cuda.device_array


def run(world: World, shots: Shots, canvas: Canvas) -> None:
    down, across = shots.rays.shape[:2]
    for first in range(0, len(shots.poses), MAX_GRID_DEPTH):
        views = min(MAX_GRID_DEPTH, len(shots.poses) - first)
        _render[(across, down, views), LANES](world, shots, canvas, first)
    cuda.synchronize()


@cuda.jit(fastmath=True)  # type: ignore[untyped-decorator]
def _render(world: World, shots: Shots, canvas: Canvas, first_view: int) -> None:
    packet = Packet(
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.int32),
    )
    block = cuda.blockIdx
    render_square(world, shots, canvas, packet, first_view + block.z, block.y, block.x, cuda.threadIdx.x)
