"""Runs the kernel on this process's threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from urbanloc.vision import threads
from urbanloc.vision.render.packets import LANES, Packet, kernel
from urbanloc.vision.render.squares import Canvas, Shots, World, render_square

upload = np.asarray
empty = np.empty


def run(world: World, shots: Shots, canvas: Canvas) -> None:
    count = threads.count()

    def share(first: int) -> None:
        x, y, z, distance = np.empty((4, LANES), np.float32)
        _render_bands(world, shots, canvas, Packet(x, y, z, distance, np.empty(LANES, np.int32)), first, count)

    others = [_pool(count).submit(share, first) for first in range(1, count)]
    share(0)
    for other in others:
        other.result()


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


@kernel
def _render_bands(world: World, shots: Shots, canvas: Canvas, packet: Packet, first: int, step: int) -> None:
    """Threads take turns by rows of squares, which gives each its share of sky and of ground."""
    bands = shots.rays.shape[0]
    for band in range(first, len(shots.poses) * bands, step):
        for across in range(shots.rays.shape[1]):
            render_square(world, shots, canvas, packet, band // bands, band % bands, across, 0)
