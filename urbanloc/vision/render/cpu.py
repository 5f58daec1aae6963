"""Runs the kernel on this process's threads."""

import numpy as np

from urbanloc.vision import threads
from urbanloc.vision.render.packets import LANES, Packet, kernel
from urbanloc.vision.render.trace import Batch, Buffers, Scene, trace_packet

upload = np.asarray
empty = np.empty


def run(scene: Scene, batch: Batch, buffers: Buffers) -> None:
    count = threads.count()

    def share(first: int) -> None:
        x, y, z, distance = np.empty((4, LANES), np.float32)
        _trace_bands(scene, batch, buffers, Packet(x, y, z, distance, np.empty(LANES, np.int32)), first, count)

    others = [threads.pool(count).submit(share, first) for first in range(1, count)]
    share(0)
    for other in others:
        other.result()


@kernel
def _trace_bands(scene: Scene, batch: Batch, buffers: Buffers, packet: Packet, first: int, step: int) -> None:
    """Threads take turns by rows of packets, which gives each its share of sky and of ground."""
    bands = batch.rays.shape[0]
    for band in range(first, len(batch.poses) * bands, step):
        for across in range(batch.rays.shape[1]):
            trace_packet(scene, batch, buffers, packet, band // bands, band % bands, across, 0)
