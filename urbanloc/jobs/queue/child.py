"""The process that makes a runner's attempts, one after another.

On its socket it reads a line of JSON for each attempt, and answers with one. It leads a process group of its own,
and ends with it once that socket closes, as it does if the runner is killed, or once it has lost a job's lease.
"""

import atexit
import json
import logging
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

from urbanloc.ingest.run import READERS
from urbanloc.jobs.queue.attempt import Attempt
from urbanloc.jobs.session import Cluster

GRACE_SECONDS = 5
_LOADED_AHEAD = ("urbanloc.jobs.build.run", "urbanloc.ingest.sources", *(module for module, _ in READERS.values()))
_ending = Event()


def main(cluster: Cluster, line: int, scratch: str) -> None:
    os.set_inheritable(line, False)
    atexit.register(_clear_up, scratch)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logging.getLogger("urbanloc").setLevel(logging.INFO)
    orders: SimpleQueue[dict[str, Any]] = SimpleQueue()
    Thread(target=_listen, args=[line, orders], daemon=True).start()
    for module in _LOADED_AHEAD:
        if orders.empty():
            with suppress(ImportError):  # A job that needs it will report that.
                import_module(module)
    while True:
        order = orders.get()
        logging.basicConfig(format=f"Job {order['job']}: %(message)s", force=True)
        cause = Attempt(order["job"], order["lease"], _end).run(cluster)
        with suppress(ConnectionError):
            os.write(line, f"{json.dumps(cause)}\n".encode())


def _listen(line: int, orders: SimpleQueue[dict[str, Any]]) -> None:
    with suppress(ConnectionError), os.fdopen(line, "rb", closefd=False) as messages:
        for message in messages:
            orders.put(json.loads(message))
    _end()


def _end() -> None:
    if not _ending.is_set():  # A second signal would cut short Ray's shutdown.
        _ending.set()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.killpg(os.getpid(), signal.SIGKILL)


def _clear_up(scratch: str) -> None:
    """In case the runner has gone. Ray's agents outlive even an orderly shutdown."""
    if _ending.is_set():
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)
