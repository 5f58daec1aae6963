"""Many workers on few database connections: `python -m benchmarks.connections [WORKERS [CONNECTIONS]]`.

A real build of the stage `features` runs on a local Ray, with a wait in place of each photo's computation. Workers are
counted as busy while they wait, from when the last has started until the first has finished. Each takes about 150 MB.
"""

import os
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

from benchmarks.harness import print_table, scratch_workspace, step
from benchmarks.planning import COLUMNS, FILL
from urbanloc.jobs.build import run, stage_run
from urbanloc.jobs.build.execute import execute
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Output
from urbanloc.platform.cluster.launcher import start_ray
from urbanloc.storage.database import connect

PHOTO_SECONDS, PHOTOS_PER_WORKER = 0.25, 240
CONNECTED = "select count(*) - 1 from pg_stat_activity where backend_type = 'client backend'"
WAITS = "select wait.* from result, jsonb_to_record(summary) as wait (worker int, began float8, ended float8)"


def wait(task):
    began = time.time()
    time.sleep(PHOTO_SECONDS)
    return Output(task.image.uid.encode(), summary={"worker": os.getpid(), "began": began, "ended": time.time()})


def execute_waits(stores, assignment):
    sys.modules["urbanloc.jobs.stages.features"] = SimpleNamespace(compute=wait, __spec__=None)
    return execute(stores, assignment)


def measure(workers, connections):
    start_ray(workers)
    from urbanloc.platform.cluster import placement  # It imports Ray, which reads the launcher's variables.

    os.environ["URBANLOC_CPUS"] = str(workers)
    stage_run.execute, run.stages_for = execute_waits, lambda _: STAGES[:1]
    placement.MAX_CONNECTED_WORKERS = connections
    counts, finished = [], threading.Event()
    with scratch_workspace() as (workspace, _):
        region, db = workspace.add_region("city", crs="EPSG:32632"), workspace._session.stores.db
        sizes = {"each": 100, "columns": COLUMNS, "count": workers * PHOTOS_PER_WORKER}
        db.connection.execute(FILL, {"region": region._record.id, **sizes})

        def watch():
            with closing(connect(db.url)) as watcher:
                while not finished.wait(0.02):
                    counts.append(watcher.execute(CONNECTED).fetchone()[0])

        threading.Thread(target=watch, daemon=True).start()
        assert region.build("poses").stages[0].built == sizes["count"]
        finished.set()
        waits = db.connection.execute(WAITS).fetchall()
    spans = {}
    for worker, began, ended in sorted(waits):
        spans.setdefault(worker, [began, ended])[1] = ended
    start, end = max(began for began, _ in spans.values()), min(ended for _, ended in spans.values())
    busy = sum(max(0, min(ended, end) - max(began, start)) for _, began, ended in waits)
    return {
        "Workers": len(spans),
        "Allowed to connect": connections,
        "Most connections, with the driver's": max(counts),
        "Busy, %": 100 * busy / len(spans) / (end - start),
        "Over, s": end - start,
    }


if __name__ == "__main__":
    given = [int(word) for word in sys.argv[1:] if word.isdigit()]
    workers, connections = given + [16, 2][len(given) :]
    row = step(f"connections-{workers}-{connections}", lambda: measure(workers, connections))
    print_table("Workers that take turns with the database", [row])
