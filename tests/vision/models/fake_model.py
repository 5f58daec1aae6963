"""A model that needs no GPU, and raises the errors of one when it is told to."""

import os
import socket
import time
from pathlib import Path

from urbanloc.vision.models.hosting import batched, hosted

OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 90.00 GiB."
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"


class Model:
    def __init__(self, name, room):
        self.name, self._room, self._batches = name, room, []

    @batched(8)
    def double(self, numbers, seconds=0):
        self._batches.append(list(numbers))
        time.sleep(seconds)
        if len(numbers) > self._room:
            raise RuntimeError(OUT_OF_MEMORY)
        return [2 * number for number in numbers]

    def batches(self):
        return self._batches

    def run(self, function, *arguments):
        return function(*arguments)


@hosted
def model(name="", room=8):
    return Model(name, room)


def where():
    return f"{socket.gethostname()}:{os.environ.get('CUDA_VISIBLE_DEVICES')}", os.getpid()


def fail(message):
    raise RuntimeError(message)


def fail_elsewhere(message, caller, once=None):
    """Fail in any process but the caller's, unless the file `once` is there already."""
    if os.getpid() != caller and not (once and Path(once).exists()):
        if once:
            Path(once).touch()
        fail(message) if message else os._exit(1)
    return os.getpid()
