"""Deploys the replicas on Ray Serve, and sends them photos."""

import asyncio
import logging
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve

from urbanloc.errors import SetupError, UnavailableError, UrbanlocError
from urbanloc.jobs.version import code_version
from urbanloc.platform.cluster import launcher
from urbanloc.platform.http.localizers import Localized, Upload
from urbanloc.platform.http.replica import Replica

log = logging.getLogger(__name__)

MAX_DEFAULT_REPLICAS, CPUS_PER_REPLICA = 4, 4
GPU_SHARE = 0.25
PHOTOS_AT_REPLICA = 2
"""So that the next is there when one ends."""
START_SECONDS, PHOTO_SECONDS, STOP_SECONDS = 600, 300, 5
_QUIET = {"log_level": "ERROR", "enable_access_log": False}


class Replicas:
    def __init__(self, name: str, handle: Any, count: int) -> None:
        self._name, self._handle, self.count = name, handle, count
        # Photos wait here, because Serve's router would poll the replicas for room.
        self._room = asyncio.Semaphore(count * PHOTOS_AT_REPLICA)

    async def localize(self, upload: Upload) -> Localized:
        try:
            async with asyncio.timeout(PHOTO_SECONDS), self._room:
                result = await self._handle.options(multiplexed_model_id=upload.region.prefix).remote(upload)
        except TimeoutError:
            raise UnavailableError(f"No replica localized the photo within {PHOTO_SECONDS} s.") from None
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, serve.exceptions.RayServeException):
            raise UnavailableError("The replica that had the photo stopped. Another is starting.") from None
        if isinstance(result, UrbanlocError):
            raise result
        return Localized(*result)

    def are_up(self) -> bool:
        application = serve.status().applications.get(self._name)
        return bool(application) and any(
            each.replica_states.get("RUNNING") for each in application.deployments.values()
        )

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while (application := serve.status().applications[self._name]).status != "RUNNING":
            if application.status == "DEPLOY_FAILED" or time.monotonic() > deadline:
                lines = "".join(each.message for each in application.deployments.values()).strip().splitlines()
                raise SetupError(
                    "The replicas cannot start. Is this urbanloc on every node, and has the cluster the CPUs and GPUs "
                    f"for them? {lines[-1] if lines else application.message}"
                )
            time.sleep(0.1)


@contextmanager
def deployed(count: int | None, gpus: float | None) -> Iterator[Replicas]:
    """`count` replicas, each with `gpus` GPUs. They reserve no CPUs, so that a build can have them all."""
    assert ray.is_initialized(), "Serve would start a Ray of its own, with none of the guards of `launcher.start_ray`."
    count, options = _placement(count, gpus)
    logging.getLogger("ray.serve").disabled = True
    serve.start(proxy_location="Disabled", logging_config=_QUIET)
    _delete_orphans()
    deployment = serve.deployment(
        Replica,
        num_replicas=count,
        ray_actor_options=options,
        max_ongoing_requests=PHOTOS_AT_REPLICA,
        request_router_config={"max_backoff_s": 0.05},  # By default a free replica may idle for half a second.
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=1,
        logging_config=_QUIET,
    )
    name = f"urbanloc-{ray.get_runtime_context().get_job_id()}-{secrets.token_hex(2)}"
    target = serve.RunTarget(deployment.bind(code_version(), count), name, route_prefix=None)
    try:
        (handle,) = serve.run_many([target], wait_for_applications_running=False)
        replicas = Replicas(name, handle, count)
        replicas.wait()
        yield replicas
    finally:
        # A signal to the whole process group stops a local Ray too, and then this call never returns.
        deleting = threading.Thread(target=serve.delete, args=(name, False), daemon=True)
        deleting.start()
        deleting.join(STOP_SECONDS)


def _placement(count: int | None, gpus: float | None) -> tuple[int, dict[str, Any]]:
    """How many replicas, and their options as actors."""
    nodes = _nodes_once_one_has_cpus()
    present = int(sum(node.get("GPU", 0) for node in nodes.values()))
    options: dict[str, Any] = {"num_cpus": 0, "num_gpus": GPU_SHARE * bool(present) if gpus is None else gpus}
    count = count or max(1, _default_count(list(nodes.values()), options["num_gpus"]))
    if count * options["num_gpus"] > present:
        shortage = f"The replicas need {count * options['num_gpus']:g} GPUs, and there are {present:g}."
        if not launcher.remote_address():
            raise SetupError(f"{shortage} Lower --replicas or --gpus.")
        log.warning("%s Waiting up to %d s for the cluster to grow.", shortage, START_SECONDS)
    options["label_selector"] = {} if options["num_gpus"] else {launcher.GPU_WORK_ONLY: "!true"}
    if not_for_work := [identity for identity, node in nodes.items() if not node.get("CPU")]:
        options["label_selector"]["ray.io/node-id"] = f"!in({','.join(not_for_work)})"
    return count, options


def _default_count(nodes: list[dict[str, float]], gpu_share: float) -> int:
    if gpu_share == 1:  # These GPUs are lost to builds, so each node gives only one.
        return min(sum("GPU" in node for node in nodes), MAX_DEFAULT_REPLICAS)
    if gpu_share:
        return int(sum(node.get("GPU", 0) for node in nodes))
    return min(int(sum(node.get("CPU", 0) for node in nodes)) // CPUS_PER_REPLICA, MAX_DEFAULT_REPLICAS)


def _nodes_once_one_has_cpus() -> dict[str, dict[str, float]]:
    """Each node's resources. The service's pod may well be up before any worker's."""
    deadline, has_told = time.monotonic() + START_SECONDS, False
    while True:
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if any(node.get("CPU") for node in nodes.values()):
            return nodes
        if time.monotonic() > deadline:
            raise SetupError("The Ray cluster has no CPUs. Add a worker node, or unset RAY_ADDRESS.")
        if not has_told:
            log.info("Waiting up to %d s for a node with CPUs to join the cluster.", START_SECONDS)
            has_told = True
        time.sleep(0.5)


def _delete_orphans() -> None:
    """Serve outlives its drivers, so on a cluster the replicas of a server that was killed stay."""
    ended = {job["JobID"] for job in ray._private.state.jobs() if job["IsDead"]}
    for name in serve.status().applications:
        if (ours := re.fullmatch(r"urbanloc-(\w+)-\w+", name)) and ours[1] in ended:
            serve.delete(name, False)
