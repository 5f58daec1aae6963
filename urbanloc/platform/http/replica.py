"""What runs in each replica of Ray Serve."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import ray
from ray import serve

from urbanloc.errors import SetupError, UrbanlocError
from urbanloc.jobs import heap
from urbanloc.jobs.version import code_version
from urbanloc.platform.http.localizers import Localized, Upload
from urbanloc.platform.http.warm_region import WarmRegion
from urbanloc.vision import threads

WARM_REGIONS = 3


class Replica:
    def __init__(self, version: str, thread_count: int) -> None:
        if version != code_version():
            raise SetupError(f"The node {socket.gethostname()} has another version of urbanloc's code.")
        _listen_on_own_address()
        heap.reuse_large_buffers()
        # One thread does all the work, since Numba and OpenMP keep their settings and their pools for each thread.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(threads.limit, min(thread_count, threads.count())).result()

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


def _listen_on_own_address() -> None:
    """Serve is about to open a gRPC port on every interface, even in a local Ray, and has no switch for that."""
    from ray._common.network_utils import build_address
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)
