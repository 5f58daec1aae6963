"""Generated surfaces."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.embree import rotation
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import Mesh, Patch, Renderer

_BOX_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])


def town_heights(rows=231, columns=197, seed=0):
    """Hills around 500 m with blocks and rough trees on them, and open ground in the middle."""
    random = np.random.default_rng(seed)
    heights = 500 + 100 * gaussian_filter(random.normal(size=(rows, columns)), 20)
    for row, column in random.integers(0, (rows - 12, columns - 12), (rows * columns // 800, 2)):
        if abs(row - rows / 2) + abs(column - columns / 2) > 40:
            heights[row : row + 12, column : column + 9] += random.uniform(5, 20) + random.normal(size=(12, 9))
    return heights.astype(np.float32)


def boxes(lows, highs):
    """With the ids 1, 2, 3 and so on."""
    is_high = np.array(list(np.ndindex(2, 2, 2)), bool)
    corners = np.where(is_high, np.array(highs, float)[:, None], np.array(lows, float)[:, None])
    triangles = corners[:, _BOX_FACES[:, [0, 1, 2, 0, 2, 3]]].reshape(-1, 3, 3)
    return Mesh(triangles, np.repeat(np.arange(1, len(corners) + 1), 12))


def small_views(device):
    heights, colors = town_heights(60, 60), np.random.default_rng(0).integers(0, 256, (64, 64, 4), np.uint8)
    mesh = boxes([(20, -20, 490), (35, -30, 490)], [(30, -15, 520), (40, -25, 515)])
    renderer = Renderer(Patch(heights, 0, 0, 1), Patch(colors, 0, 0, 1), mesh, device)
    camera = Camera.from_colmap("RADIAL", [12, 6, 5, -0.1, 0], 12, 10)
    return vars(
        renderer.render(camera, [rotation(0, -30), rotation(70, -85)], [(30, -55, 525), (30, -30, 560)]).to_host()
    )


def kernel_as_ptx():
    """Compile the CUDA kernel for an H100, which needs numba-cuda but neither a GPU nor its driver."""
    import numba
    from numba import cuda

    from urbanloc.vision.render import cpu, gpu

    with patch.object(cpu, "run") as run:
        small_views("cpu")
    signature = (*map(numba.typeof, run.call_args.args), numba.int64)
    with patch("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0))):
        return cuda.compile_ptx(gpu._render.py_func, signature, cc=(9, 0), fastmath=True)[0]
