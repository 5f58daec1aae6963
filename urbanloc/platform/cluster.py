"""The one place that starts Ray, or joins it.

A local Ray talks to nothing but loopback. Ray has no public switch for that: left alone it listens on the
machine's address, and asks cloud metadata addresses about the machine even with usage statistics off.
"""

import atexit
import logging
import os
import secrets
import shutil
import tempfile

from urbanloc.errors import SetupError

log = logging.getLogger(__name__)

OBJECT_STORE_BYTES = 512 * 2**20


def remote_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def start_ray(cpus: int | None = None) -> None:
    """Join the cluster at `RAY_ADDRESS`, or else start a local one. Does nothing if this process has a Ray."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")  # It answers SIGTERM with a stack dump.
    import ray

    if ray.is_initialized():
        return
    _silence_metadata_requests()
    # Ray reports a dead worker on stdout, which is for results. The pool reports it too.
    ray._private.worker.print_to_stdstream = lambda message, **_: log.debug("Ray: %s", message["lines"])
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address := remote_address():
        try:
            ray.init(address=address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise SetupError(f"Cannot join the Ray cluster at {address}: {error}") from error
        return
    from ray._private import ray_constants
    from ray._private.node import Node

    ray_constants.ENABLE_RAY_CLUSTER = False
    # One machine needs no autoscaler and no relay of logs, and each costs half a second to start.
    Node.start_monitor = Node.start_log_monitor = lambda _: None
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token", RAY_task_oom_retries="2")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Private, and short enough for the sockets inside it.
    folder = tempfile.mkdtemp(prefix="urbanloc-ray-", dir="/tmp")
    atexit.register(_stop, folder)
    ray.init(
        address="local",
        num_cpus=cpus,
        include_dashboard=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
        **quiet,
    )


def _silence_metadata_requests() -> None:
    from ray._private.accelerators import tpu
    from ray._private.node import Node

    # The API server is the process that reports usage, and it runs even without a dashboard.
    Node.start_api_server = lambda *_, **__: None
    tpu._get_tpu_metadata = lambda *_, **__: None


def _stop(folder: str) -> None:
    import ray

    ray.shutdown()
    shutil.rmtree(folder, ignore_errors=True)
