"""What benchmarks share: test data, scratch workspaces, resumable steps, measurement and tables."""

import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.tables import print_table as print_table
from urbanloc import Workspace

RESULTS = Path(__file__).parent / "results"


def data(name: str) -> Path:
    folder = Path(os.environ.get("URBANLOC_TEST_DATA", Path(__file__).parents[2] / "shared/data"), name)
    if not folder.exists():
        sys.exit(f"There is no {folder}. Set URBANLOC_TEST_DATA to the folder of public test data.")
    return folder


@contextmanager
def scratch_workspace() -> Iterator[tuple[Workspace, Path]]:
    """An empty workspace, which child processes use too, and a folder for files."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(URBANLOC_HOME=f"{folder}/home", URBANLOC_IDLE_SECONDS="1")
        with Workspace() as workspace:
            yield workspace, Path(folder)
        time.sleep(2.5)  # For the server to stop.


def step(name: str, measure: Callable[[], Any]) -> Any:
    """Measure once, and keep the JSON result, so that an interrupted run resumes. `--fresh` measures again."""
    path = RESULTS / f"{name}.json"
    if "--fresh" in sys.argv or not path.exists():
        result = json.dumps(measure(), default=float)
        RESULTS.mkdir(exist_ok=True)
        path.write_text(result)
    return json.loads(path.read_text())


@dataclass
class Usage:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    """Of the whole machine, which should be doing nothing else."""
    peak_mb: float = 0.0
    """The proportional set size of this process and all its descendants: Ray, its workers and PostgreSQL."""


@contextmanager
def measured(memory: bool = False, apart_from: int | None = None) -> Iterator[Usage]:
    """Sampling memory takes CPU time, so it is done only on request. `apart_from` is a process that does not count."""
    usage, finished = Usage(), threading.Event()

    def sample() -> None:
        while not finished.wait(0.5):
            usage.peak_mb = max(usage.peak_mb, _family_bytes(apart_from) / 2**20)

    if memory:
        usage.peak_mb = _family_bytes(apart_from) / 2**20
        threading.Thread(target=sample, daemon=True).start()
    cpu, started = _machine_cpu_seconds(), time.perf_counter()
    try:
        yield usage
    finally:
        usage.seconds, usage.cpu_seconds = time.perf_counter() - started, _machine_cpu_seconds() - cpu
        finished.set()


def _machine_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def _family_bytes(apart_from: int | None) -> int:
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss) * (process.pid != apart_from)
    return total
