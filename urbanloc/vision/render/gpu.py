"""Runs the kernel on CUDA: a block for each 8 x 8 pixels, and a packet of one ray for each thread."""

import numpy as np
from numba import config, cuda

from urbanloc.vision.render.packets import LANES, Packet
from urbanloc.vision.render.trace import Batch, Buffers, Scene, trace_packet

MAX_GRID_DEPTH = 65_535  # CUDA allows no more blocks along z.

# Localizing renders small views, and Numba would warn of each size that does not fill the GPU.
config.CUDA_LOW_OCCUPANCY_WARNINGS = False

upload = cuda.to_device
empty = cuda.device_array


def run(scene: Scene, batch: Batch, buffers: Buffers) -> None:
    down, across = batch.rays.shape[:2]
    for first in range(0, len(batch.poses), MAX_GRID_DEPTH):
        views = min(MAX_GRID_DEPTH, len(batch.poses) - first)
        _render[(across, down, views), LANES](scene, batch, buffers, first)
    cuda.synchronize()


@cuda.jit(fastmath=True)  # type: ignore[untyped-decorator]
def _render(scene: Scene, batch: Batch, buffers: Buffers, first_view: int) -> None:
    packet = Packet(
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.float32),
        cuda.local.array(1, np.int32),
    )
    block = cuda.blockIdx
    trace_packet(scene, batch, buffers, packet, first_view + block.z, block.y, block.x, cuda.threadIdx.x)
