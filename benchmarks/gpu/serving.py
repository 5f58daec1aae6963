"""Runs a path through the server that a GPU's process has. Its workers are threads here, and share Python's lock."""

import pickle
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from urbanloc.errors import GpuError
from urbanloc.vision.models import hosting
from urbanloc.vision.models.hosting import batched, hosted
from urbanloc.vision.models.server import BrokenContextError, ModelServer

WORKERS = 16
UTILIZATION = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]

_server = ModelServer()


@contextmanager
def attached():
    """A fault of the GPU is raised, where a worker would go on with its CPU."""

    def send(call):
        try:
            return pickle.loads(pickle.dumps(_server.request("benchmark", pickle.loads(pickle.dumps(call, 5))), 5))
        except GpuError as error:
            raise AssertionError(error) from error

    hosting.attach(send)
    try:
        yield
    finally:
        hosting.attach(None)


def throughput(work, count, seconds):
    """Each worker asks again and again for its share of `count` inputs."""

    def feed(_):
        done = 0
        while not done or time.perf_counter() < started + seconds:
            work(share)
            done += share
        return done

    share, workers, started = max(1, count // WORKERS), min(count, WORKERS), time.perf_counter()
    monitor = None
    if torch.cuda.is_available():
        gpu = f"--id=GPU-{torch.cuda.get_device_properties().uuid}"
        monitor = subprocess.Popen([*UTILIZATION, gpu], stdout=subprocess.PIPE, text=True)
    try:
        with ThreadPoolExecutor(workers) as pool:
            row = {"Served, a second": sum(pool.map(feed, range(workers))) / (time.perf_counter() - started)}
    finally:
        if monitor:
            monitor.terminate()
    busy = [int(word) for word in monitor.communicate()[0].split() if word.isdigit()] if monitor else []
    return row | ({"GPU busy, %": np.mean(busy)} if busy else {})


class Faulty:
    @batched(8)
    def fill(self, shares):
        size = int(sum(shares) * torch.cuda.mem_get_info()[1])
        return [torch.empty(size, dtype=torch.uint8, device="cuda").is_cuda and len(shares)] * len(shares)

    def read_out_of_bounds(self):
        return torch.zeros(1, device="cuda")[torch.tensor([9], device="cuda")].item()


@hosted
def faulty():
    return Faulty()


def faults():
    """Whether real CUDA errors are recognized. The last leaves this process with no use of the GPU."""
    with attached():
        yield "a batch that does not fit is halved", max(faulty().fill([0.2] * 8)) < 8
        try:
            faulty().read_out_of_bounds()
        except Exception as error:
            yield "a broken context is recognized", isinstance(error.__cause__, BrokenContextError)
