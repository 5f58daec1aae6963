"""The one process of each GPU, which serves every job, and the way to it from a worker or a replica on its node."""

import os
import pickle
import threading
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from urbanloc.errors import GpuError
from urbanloc.jobs import heap
from urbanloc.jobs.version import code_version
from urbanloc.vision import threads
from urbanloc.vision.models.hosting import Call
from urbanloc.vision.models.server import BrokenContextError, ModelServer

IDLE_SECONDS = 120
"""After this long with no call, the process frees its GPU, and an autoscaler may remove its node."""
CALL_SECONDS = 900
"""A call that takes longer has hung. The longest are a model's download and a training."""
ATTEMPTS = 4
RESTART_SECONDS = 0.5
"""For Ray to learn that a process has ended, and to free its name."""
PAUSE_SECONDS = 60
"""How long a worker uses its CPU when the GPU is too full for one input, or keeps failing."""
MAX_CALLERS = 256


class GpuProcess:
    """A Ray actor. It reserves nothing, so it can always start, and it outlives the job that started it."""

    def __init__(self, index: int) -> None:
        """`index` counts among the GPUs that the node was given."""
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = given.split(",")[index] if given else str(index)
        threads.limit(1)
        heap.collect_rarely()
        heap.reuse_large_buffers()
        self._is_usable, self._server = self.has_cuda(), ModelServer()
        self._callers, self._last_call = set[int](), time.monotonic()
        itself = ray.get_runtime_context().current_actor
        threading.Thread(target=self._end_when_idle, args=[itself, IDLE_SECONDS], daemon=True).start()

    def has_cuda(self) -> bool:
        import torch

        return torch.cuda.is_available()

    def request(self, client: str, call: bytes) -> bytes:
        """Calls and results travel pickled, because Ray would hand over their arrays read-only."""
        self._callers.add(threading.get_ident())
        try:
            if not self._is_usable:
                raise GpuError("PyTorch cannot use it. Check the driver, and that PyTorch was built for CUDA")
            outcome = self._server.request(client, pickle.loads(call))
        except Exception as error:
            outcome = error
        self.keep_alive()
        self._callers.remove(threading.get_ident())
        return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)

    def keep_alive(self) -> None:
        self._last_call = time.monotonic()

    def _end_when_idle(self, itself: Any, seconds: float) -> None:
        while self._callers or time.monotonic() < self._last_call + seconds:
            time.sleep(seconds / 10)
        ray.kill(itself)


class GpuClient:
    """Sends calls to a GPU of this node, and starts its process whenever there is none. Threads may share it."""

    def __init__(self, index: int, job: str) -> None:
        """The clients of one `job` have one share of the GPU's time between them."""
        self._index, self._job = index, job
        self._process: Any = None
        self._paused_until = 0.0
        self._warnings: list[str] = []

    def __call__(self, call: Call) -> Any:
        """Raises `GpuError` if the caller is to use its CPU."""
        if time.monotonic() < self._paused_until:
            raise GpuError("The GPU is paused.")
        outcome = self._send(pickle.dumps(call, pickle.HIGHEST_PROTOCOL))
        if isinstance(outcome, GpuError):
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            self._warn(f"a worker uses its CPU for {PAUSE_SECONDS} s", outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def keep_alive(self) -> None:
        """Keep the models loaded, although there are no calls."""
        if process := self._process:
            process.keep_alive.remote()

    def take_warnings(self) -> list[str]:
        warnings, self._warnings = self._warnings, []
        return warnings

    def _send(self, call: bytes) -> Any:
        for attempt in range(ATTEMPTS):
            time.sleep(attempt * RESTART_SECONDS)
            process = self._process = self._process or self._find_or_start()
            try:
                outcome = pickle.loads(ray.get(process.request.remote(self._job, call), timeout=CALL_SECONDS))
            except ray.exceptions.GetTimeoutError:
                outcome = BrokenContextError(f"It did not answer within {CALL_SECONDS} s")
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                outcome, self._process = GpuError("Its process keeps dying"), None
                continue
            if not isinstance(outcome, BrokenContextError):
                break
            self._warn("its process is started again", outcome)
            ray.kill(process)
            self._process = None
        return outcome

    def _find_or_start(self) -> Any:
        node = ray.get_runtime_context().get_node_id()
        actor = ray.remote(GpuProcess).options(
            name=f"gpu.{node}.{self._index}.{code_version()}",
            namespace="urbanloc",
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            max_concurrency=MAX_CALLERS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        return actor.remote(self._index)

    def _warn(self, remedy: str, error: Exception) -> None:
        self._warnings.append(f"GPU {self._index} of {os.uname().nodename} failed, and {remedy}: {error}.")
