"""Starts a local Ray's workers by forking one process, so that hundreds fit on a small machine.

They are Ray's ordinary worker processes, but share the memory of the modules that they import. Ray runs this file in
place of a worker, and it passes the worker's arguments on to the server.
"""

import gc
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Client, Listener
from pathlib import Path
from tempfile import TemporaryDirectory

ADDRESS = "URBANLOC_FORK_SERVER"


@contextmanager
def forked_workers(*modules):
    """Start Ray inside this. The server imports `modules` before it forks."""
    from ray._private import services

    start_raylet, servers = services.start_raylet, []

    def start_with_server(*arguments, **options):
        command = [sys.executable, "-m", __name__, *modules]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        servers[0].stdout.readline()
        return start_raylet(
            *(__file__ if str(each).endswith("default_worker.py") else each for each in arguments), **options
        )

    with TemporaryDirectory() as folder:
        os.environ[ADDRESS], services.start_raylet = str(Path(folder, "socket")), start_with_server
        try:
            yield
        finally:
            services.start_raylet = start_raylet
            for server in servers:
                server.kill()


def serve(modules):
    from ray._private.workers.default_worker import initialize_default_worker

    for module in modules:
        import_module(module)
    gc.freeze()  # A collection would write to every object, and so copy its page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = Listener(os.environ[ADDRESS], backlog=64)
    print(flush=True)
    while True:
        with listener.accept() as connection:
            arguments, environment = connection.recv()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.environ.update(environment)
            initialize_default_worker(arguments)[1].main_loop()
            os._exit(0)


if __name__ == "__main__":
    if sys.argv[1].startswith("--"):
        with Client(os.environ[ADDRESS]) as server:
            server.send((sys.argv[1:], dict(os.environ)))
    else:
        serve(sys.argv[1:])
