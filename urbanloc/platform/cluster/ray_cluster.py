"""Ray as the cluster of a session. Run as a module, this is a runner's child process."""

import sys
from typing import TYPE_CHECKING

from urbanloc.platform.cluster import launcher
from urbanloc.storage.stores import Stores

if TYPE_CHECKING:
    from urbanloc.platform.cluster.pool import WorkerPool


class RayCluster:
    job_process = "urbanloc.platform.cluster.ray_cluster"
    remote_address = staticmethod(launcher.remote_address)

    def pool(self, stores: Stores, cpus: int | None, urgent: bool) -> "WorkerPool":
        from urbanloc.platform.cluster.pool import WorkerPool

        return WorkerPool(stores, cpus, urgent)

    def child_environment(self) -> dict[str, str]:
        return launcher.sharing_ray() if "ray" in sys.modules else {}


if __name__ == "__main__":
    from urbanloc.jobs.queue import child

    child.main(RayCluster(), int(sys.argv[1]), sys.argv[2])
