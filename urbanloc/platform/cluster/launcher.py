"""The one place that starts Ray, or joins it.

A local Ray talks to nothing but loopback. Ray has no public switch for that: left alone it listens on the
machine's address, and asks cloud metadata addresses about the machine even with usage statistics off.
"""

import atexit
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial

from urbanloc.errors import SetupError
from urbanloc.storage.folders import scratch_folder

log = logging.getLogger(__name__)

OBJECT_STORE_BYTES = 512 * 2**20
GPU_WORK_ONLY = "urbanloc/gpu-work-only"
"""The label, with the value `true`, of a node that takes no other work, so that an autoscaler can remove it."""
_SHARED_ADDRESS = "URBANLOC_LOCAL_RAY"
_LOOPBACK = "127.0.0.1"


def remote_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def start_ray(cpus: int | None = None) -> None:
    """Join the cluster at `RAY_ADDRESS`, or else start a local one. Does nothing if this process has a Ray."""
    if not (address := remote_address()):
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    _prepare()
    import ray

    if ray.is_initialized():
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address:
        if ":" in address:
            _route_by(address)
        try:
            ray.init(address=address, **quiet)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise SetupError(
                f"Cannot join the Ray cluster at {address}: {error} Run this on one of its nodes, with its "
                "RAY_AUTH_TOKEN."
            ) from error
        return
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    if shared := os.environ.get(_SHARED_ADDRESS):
        ray.init(address=shared, _node_ip_address=_LOOPBACK, **quiet)
        return
    folder = _private_folder()
    atexit.register(ray.shutdown)
    start = partial(
        ray.init,
        address="local",
        num_cpus=cpus,
        include_dashboard=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _node_ip_address=_LOOPBACK,
        _temp_dir=folder,
        **quiet,
    )
    _in_lasting_thread(start)


def sharing_ray() -> dict[str, str]:
    """Variables with which a child process joins the local Ray that this one has started."""
    import ray

    if remote_address() or not ray.is_initialized():
        return {}
    return {_SHARED_ADDRESS: ray.get_runtime_context().gcs_address, "RAY_AUTH_TOKEN": os.environ["RAY_AUTH_TOKEN"]}


def run_node(head: str, is_head: bool, cpus: int | None, gpus: int | None, gpu_work_only: bool = False) -> None:
    """Be a node of the cluster whose head is at `head` (host:port), until interrupted or until Ray stops."""
    if not os.environ.get("RAY_AUTH_TOKEN"):
        raise SetupError("Set RAY_AUTH_TOKEN to one long secret on every node, such as from `openssl rand -hex 32`.")
    host, _, port = head.rpartition(":")
    if not host or not port.isdigit():
        raise SetupError(f"The head's address must be HOST:PORT, not {head!r}.")
    _prepare()
    _route_by(head)
    import ray
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    try:
        role = {"gcs_server_port": int(port)} if is_head else {"gcs_address": head}
        parameters = RayParams(
            node_ip_address=services.get_node_ip_address(),
            num_cpus=cpus,
            num_gpus=gpus,
            labels={GPU_WORK_ONLY: "true"} if gpu_work_only else None,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            temp_dir=_private_folder(),
            **role,
        )
        node = Node(parameters, head=is_head)
        node.check_version_info()
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SetupError(f"Cannot {'start' if is_head else 'join'} the Ray cluster at {head}: {error}") from error
    log.info("This node of the Ray cluster at %s is ready.", head)
    # Ray's own limit, which it applies only once a connection has broken. To a silent head that takes many minutes.
    patience, answered = int(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60)), time.monotonic()  # noqa: SIM112
    while not (dead := node.dead_processes()):
        with suppress(ray.exceptions.RayError):
            node.get_gcs_client().check_alive([], timeout=2)
            answered = time.monotonic()
        if time.monotonic() - answered > patience:
            raise SetupError(f"The head at {head} has not answered for {patience} s.")
        time.sleep(1)
    raise SetupError(f"Ray's {dead[0][0]} has stopped. The head may be gone.")


def _prepare() -> None:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_task_oom_retries="2")
    os.environ.update(RAY_worker_niceness="0")  # Ray lowers every worker's priority. We lower only a build's.
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")  # It answers SIGTERM with a stack dump.
    from ray._private import utils, worker
    from ray._private.accelerators import tpu
    from ray._private.node import Node

    # The API server is the process that reports usage, and it runs even without a dashboard.
    Node.start_api_server = lambda *_, **__: None
    tpu._get_tpu_metadata = lambda *_, **__: None
    # With the packages that Ray Serve brings, each node's agent would open ports for metrics and for jobs.
    utils.get_dashboard_dependency_error = ImportError
    # The autoscaler is KubeRay's to run, nobody reads relayed logs, and each costs half a second to start.
    Node.start_monitor = Node.start_log_monitor = lambda _: None
    # Ray reports a dead worker on stdout, which is for results. The pool reports it too.
    worker.print_to_stdstream = lambda message, **_: log.debug("Ray: %s", message["lines"])


def _route_by(head: str) -> None:
    """Ray finds this machine's address by a route: let it be the one to the head, not to a public DNS server."""
    from ray._private import services

    find = services.node_ip_address_from_perspective
    services.node_ip_address_from_perspective = lambda address=None: find(address or head)


def _in_lasting_thread(start: Callable[[], object]) -> None:
    """Linux kills Ray's processes as soon as the thread that started them ends."""
    if threading.current_thread() is threading.main_thread():
        start()
        return
    started: Future[object] = Future()

    def start_and_stay() -> None:
        try:
            started.set_result(start())
        except Exception as error:
            started.set_exception(error)
        threading.Event().wait()

    threading.Thread(target=start_and_stay, daemon=True).start()
    started.result()


def _private_folder() -> str:
    """Ray opens its folder to every user, so that lies inside a private one. The path is short enough for sockets."""
    held = ExitStack()
    atexit.register(held.close)
    return str(held.enter_context(scratch_folder("urbanloc-ray-", "/tmp")))
