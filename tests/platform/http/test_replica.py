import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from urbanloc.errors import GpuError, UnavailableError
from urbanloc.platform.http.warm_region import WarmRegion


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From importing Ray Serve.
def test_a_fault_of_the_gpu_is_no_refusal_and_has_the_replica_replaced():
    from urbanloc.platform.http.replica import Replica

    def broken(*_):
        raise RuntimeError("CUDA error: unspecified launch failure")

    async def region(_):
        return SimpleNamespace(localize=lambda _: WarmRegion._attempt(SimpleNamespace(_localizers=broken), None, None))

    with ThreadPoolExecutor(1) as thread:
        replica = SimpleNamespace(_region=region, _thread=thread, _gpu_fault=None)
        Replica.check_health(replica)
        answer = asyncio.run(Replica.__call__(replica, SimpleNamespace(region=SimpleNamespace(prefix=""))))
    assert isinstance(answer, UnavailableError)
    with pytest.raises(GpuError, match="launch failure"):
        Replica.check_health(replica)
