"""Many workers on few database connections: `python -m benchmarks.connections [WORKERS [PHOTO_SECONDS]]`.

A real build of the stage `features` runs on a local Ray, with a wait in place of each photo's computation. Workers are
counted as busy while they wait, from when the last has started until the first has finished.
"""

import os
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import psutil

from benchmarks.fork_server import forked_workers
from benchmarks.harness import print_table, scratch_workspace, step
from benchmarks.planning import COLUMNS, FILL
from urbanloc.jobs.build import run, stage_run
from urbanloc.jobs.build.execute import execute
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Output
from urbanloc.platform.cluster.launcher import start_ray
from urbanloc.storage.database import connect

WORKERS, PHOTO_SECONDS = 256, 1
WAIT_SECONDS = 64
"""For each worker."""
WORKER_MODULES = ("urbanloc.platform.cluster.worker", "urbanloc.jobs.build.execute", "urbanloc.storage.blobs")
CONNECTED = "select count(*) - 1 from pg_stat_activity where backend_type = 'client backend'"
WAITS = "select wait.* from result, jsonb_to_record(summary) as wait (worker int, began float8, ended float8)"


def wait(seconds, task):
    began = time.time()
    time.sleep(seconds)
    return Output(task.image.uid.encode(), summary={"worker": os.getpid(), "began": began, "ended": time.time()})


def execute_waits(seconds, stores, assignment):
    sys.modules["urbanloc.jobs.stages.features"] = SimpleNamespace(compute=partial(wait, seconds), __spec__=None)
    return execute(stores, assignment)


def cpu_seconds(postgres):
    """So far, by part of the system. PostgreSQL's include those of the connections that have ended."""
    driver, seconds = psutil.Process(), Counter()
    parts = dict.fromkeys((postgres, *postgres.children()), "PostgreSQL") | {driver: "The driver"}
    for process in {*parts, *driver.children(recursive=True)}:
        with suppress(psutil.Error):
            title = " ".join(process.cmdline()[:1])
            actors = "Workers" if title.startswith("ray::Worker") else "The permits" if "Semaphore" in title else "Ray"
            seconds[parts.get(process, actors)] += sum(process.cpu_times()[: 4 if process == postgres else 2])
    return seconds


def worker_bytes():
    """The proportional set size of a worker, in which the memory that it shares counts by its share."""
    workers = (each for each in psutil.Process().children(recursive=True) if each.name().startswith("ray::Worker"))
    with suppress(psutil.Error, StopIteration):
        return next(workers).memory_full_info().pss


def watch(url, finished, counts, samples):
    with closing(connect(url)) as watcher:
        postgres = psutil.Process(watcher.execute("select pg_backend_pid()").fetchone()[0]).parent()
        while not finished.wait(0.05):
            counts.append(watcher.execute(CONNECTED).fetchone()[0])
            if not samples or time.time() > samples[-1][0] + 5:
                samples.append((time.time(), cpu_seconds(postgres), worker_bytes()))


def measure(workers, photo_seconds):
    os.environ["URBANLOC_CPUS"] = str(workers)
    stage_run.execute, run.stages_for = partial(execute_waits, photo_seconds), lambda _: STAGES[:1]
    counts, samples, finished = [], [], threading.Event()
    with scratch_workspace() as (workspace, _), forked_workers(*WORKER_MODULES):
        start_ray(workers)
        region, db = workspace.add_region("city", crs="EPSG:32632"), workspace._session.stores.db
        sizes = {"each": 100, "columns": COLUMNS, "count": round(workers * WAIT_SECONDS / photo_seconds)}
        db.connection.execute(FILL, {"region": region._record.id, **sizes})
        threading.Thread(target=watch, args=(db.url, finished, counts, samples), daemon=True).start()
        assert region.build("poses").stages[0].built == sizes["count"]
        finished.set()
        waits = db.connection.execute(WAITS).fetchall()
    spans = {}
    for worker, began, ended in sorted(waits):
        spans.setdefault(worker, [began, ended])[1] = ended
    start, end = max(began for began, _ in spans.values()), min(ended for _, ended in spans.values())
    busy = sum(max(0, min(ended, end) - max(began, start)) for _, began, ended in waits)
    (since, before, _), *_, (until, after, size) = (sample for sample in samples if start < sample[0] < end)
    photos = sum(since < ended < until for _, _, ended in waits)
    return {
        "Workers": len(spans),
        "Wait, s a photo": photo_seconds,
        "Busy, %": 100 * busy / len(spans) / (end - start),
        "Over, s": end - start,
        "Most connections": max(counts),
        "MB a worker": size / 2**20,
    }, {part: 1000 * (after[part] - before[part]) / photos for part in sorted(after)}


if __name__ == "__main__":
    given = [word for word in sys.argv[1:] if not word.startswith("--")]
    workers, seconds = given + [WORKERS, PHOTO_SECONDS][len(given) :]
    row, costs = step(f"connections-{workers}-{seconds}", lambda: measure(int(workers), float(seconds)))
    print_table("Workers that take turns with the database", [row])
    print_table("CPU time for each photo, in ms", [costs])
