"""Runs the kernel on this process's threads."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from urbanloc.vision import threads
from urbanloc.vision.render.packets import LANES, Packet, kernel
from urbanloc.vision.render.trace import Batch, Buffers, Scene, trace_packet

upload = np.asarray
empty = np.empty


def run(scene: Scene, batch: Batch, buffers: Buffers) -> None:
    count = threads.count()
    others = [
        threads.pool(count).submit(_trace_bands, scene, batch, buffers, first, count) for first in range(1, count)
    ]
    _trace_bands(scene, batch, buffers, 0, count)
    for other in others:
        other.result()


@intrinsic  # type: ignore[untyped-decorator]
def _lanes_on_stack(_: Any, dtype: Any) -> Any:
    """Allocate a value for each lane. Knowing their number, and that nothing overlaps them, LLVM unrolls every loop."""
    kind = types.Array(dtype.dtype, 1, "C")

    def allocate(context: Any, builder: Any, *_: Any) -> Any:
        element, array = context.get_data_type(kind.dtype), context.make_array(kind)(context, builder)
        size, lanes = (context.get_constant(types.intp, each) for each in (context.get_abi_sizeof(element), LANES))
        data = cgutils.alloca_once(builder, element, LANES)
        data.align = 64
        return populate_array(array, data, [lanes], [size], size, None)._getvalue()

    return kind(dtype), allocate


@kernel
def _trace_bands(scene: Scene, batch: Batch, buffers: Buffers, first: int, step: int) -> None:
    """Threads take turns by rows of packets, which gives each its share of sky and of ground."""
    packet = Packet(
        _lanes_on_stack(np.float32),
        _lanes_on_stack(np.float32),
        _lanes_on_stack(np.float32),
        _lanes_on_stack(np.float32),
        _lanes_on_stack(np.int32),
    )
    bands = batch.rays.shape[0]
    for band in range(first, len(batch.poses) * bands, step):
        for across in range(batch.rays.shape[1]):
            trace_packet(scene, batch, buffers, packet, band // bands, band % bands, across, 0)
