"""Our cameras as pycolmap's, for its estimators."""

import ctypes
import signal

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import PANORAMA, Camera

# On import, pycolmap makes SIGTERM dump the stack and kill the process, with no clean-up. Python's own `signal` can
# undo that only in the main thread.
_libc, _handler = ctypes.CDLL(None), ctypes.create_string_buffer(256)
_libc.sigaction(signal.SIGTERM, None, _handler)
import pycolmap as pycolmap  # noqa: E402

_libc.sigaction(signal.SIGTERM, _handler, None)


def as_colmap(camera: Camera, pixels: Array, shrink: float = 1.0) -> tuple[pycolmap.Camera, Array]:
    """Converts a camera and (N, 2) pixels, `shrink` times smaller. A partial panorama becomes a whole one."""
    small = camera.resized(round(camera.width / shrink), round(camera.height / shrink))
    pixels = pixels * (small.width / camera.width, small.height / camera.height)
    (model, params), size = small.to_colmap(), (small.width, small.height)
    if model == PANORAMA and len(params) == 4:
        size, pixels, params = (round(params[0]), round(params[1])), pixels + params[2:], params[:2]
    return pycolmap.Camera(model=model, width=size[0], height=size[1], params=params), pixels


def ransac_options(max_error_px: float, max_trials: int, min_trials: int = 20) -> pycolmap.RANSACOptions:
    """Returns RANSAC options with a fixed seed, so that the same input gives the same result."""
    return pycolmap.RANSACOptions(
        max_error=max_error_px, confidence=0.999, min_num_trials=min_trials, max_num_trials=max_trials, random_seed=0
    )
