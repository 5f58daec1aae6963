"""What runs in each replica of Ray Serve."""

import asyncio
import logging
import math
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import ray
from ray import serve

from urbanloc.errors import SetupError, UrbanlocError
from urbanloc.jobs import heap
from urbanloc.jobs.version import code_version
from urbanloc.platform.cluster.gpu import GpuClient
from urbanloc.platform.cluster.placement import shared_gpus
from urbanloc.platform.http.localizers import Localized, Upload
from urbanloc.platform.http.warm_region import WarmRegion
from urbanloc.vision import threads
from urbanloc.vision.models import hosting

log = logging.getLogger(__name__)

WARM_REGIONS = 3
MAX_THREADS = 8


class Replica:
    def __init__(self, version: str, replica_count: int) -> None:
        if version != code_version():
            raise SetupError(f"The node {socket.gethostname()} has another version of urbanloc's code.")
        index = gpu_index(serve.get_replica_context().rank.local_rank)
        self._gpu = None if index is None else GpuClient(index, "service")
        hosting.attach(self._gpu)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Each GPU has a process of its own.
        _listen_on_own_address()
        heap.reuse_large_buffers()
        # One thread does all the work, since Numba and OpenMP keep their settings and their pools for each thread.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(threads.limit, min(thread_share(replica_count), threads.count())).result()

    def check_health(self) -> None:
        """Serve calls this every few seconds."""
        if self._gpu:
            self._gpu.keep_alive()
            for warning in self._gpu.take_warnings():
                log.warning("%s", warning)

    @serve.multiplexed(max_num_models_per_replica=WARM_REGIONS)  # type: ignore[untyped-decorator]
    async def _region(self, prefix: str) -> WarmRegion:
        return WarmRegion()

    async def __call__(self, upload: Upload) -> Localized | UrbanlocError:
        """An error is returned, because Ray would add a traceback to its message."""
        region = await self._region(upload.region.prefix)
        try:
            return await asyncio.wrap_future(self._thread.submit(region.localize, upload))
        except UrbanlocError as error:
            return error


def gpu_index(rank_on_node: int) -> int | None:
    """Which of its node's GPUs a replica uses. Ray packs small shares onto one GPU, so those are spread again here."""
    if not (reserved := ray._private.worker.global_worker.core_worker.resource_ids().get("GPU")):
        return None
    ((index, share),) = reserved
    shared = shared_gpus(ray.nodes()).get(ray.get_runtime_context().get_node_id())
    return shared[rank_on_node % len(shared)] if shared and share < 1 else int(index)


def thread_share(replica_count: int) -> int:
    """A replica's share of the CPUs of the node that it has started on, which may have joined after the service."""
    cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}
    on_each_node = math.ceil(replica_count / max(1, sum(count > 0 for count in cpus.values())))
    return min(cpus[ray.get_runtime_context().get_node_id()] // on_each_node or 1, MAX_THREADS)


def _listen_on_own_address() -> None:
    """Serve is about to open a gRPC port on every interface, even in a local Ray, and has no switch for that."""
    from ray._common.network_utils import build_address
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)
