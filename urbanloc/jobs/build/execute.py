"""A worker's side of a build: compute some units, and commit each as a new version."""

import hashlib
import json
import socket
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import shapely

from urbanloc.errors import BusyError, SetupError, UrbanlocError, WorkerError
from urbanloc.geo.tiles import Tile
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.database import Database, Row
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import ATTEMPTS


@dataclass(frozen=True)
class Assignment:
    region: RegionRecord
    build_id: int
    stage: str
    unit_ids: list[int]


def execute(stores: Stores, assignment: Assignment) -> Counter[str]:
    """How many units were `built`, were `kept` as they were, and `failed`."""
    module = import_module(f"urbanloc.jobs.stages.{assignment.stage}")
    settings = parse_settings(assignment.region.settings)
    units = stores.db.rows("build.units", ids=assignment.unit_ids)
    if units:
        next(s for s in STAGES if s.name == assignment.stage).check_weights(settings, units[0].wanted.get("weights"))
    tasks = [Task(stores, assignment.region, settings, unit) for unit in units]
    outcomes = Counter(built=len(assignment.unit_ids) - len(units))  # By an attempt that was cut short.
    started = time.perf_counter()
    for task, output in zip(tasks, _compute(module, tasks) if tasks else (), strict=True):
        if isinstance(output, SetupError):
            raise output
        if isinstance(output, Output):
            outcomes[_commit(module, task, output, assignment.build_id, time.perf_counter() - started)] += 1
        else:
            record_failure(stores.db, assignment, [task.unit.id], output)
            outcomes["failed"] += 1
        started = time.perf_counter()
    return +outcomes


def _compute(module: ModuleType, tasks: list[Task]) -> Iterable[Output | Exception]:
    if hasattr(module, "compute_batch"):
        yield from module.compute_batch(tasks)
        return
    for task in tasks:
        try:
            yield module.compute(task)
        except Exception as error:
            yield error


def check_lease(db: Database, region_id: int, build_id: int) -> None:
    """Call inside a transaction: no other build can then take the region until it commits."""
    if not db.row("build.check_lease", region=region_id, build=build_id):
        raise BusyError("Another build has taken over the region, or the region was removed.")


def record_failure(db: Database, assignment: Assignment, unit_ids: list[int], error: Exception) -> None:
    cause = str(error) if isinstance(error, UrbanlocError) else f"{type(error).__name__}: {error}"
    with db.transaction():
        check_lease(db, assignment.region.id, assignment.build_id)
        for unit in db.rows("build.units", ids=unit_ids):
            db.execute(
                "build.fail",
                unit=unit.id,
                geom=_outline(assignment.region, unit),
                error=cause.replace("\0", "")[:2000],
                attempts=ATTEMPTS if isinstance(error, WorkerError) else 1,
                node=error.node if isinstance(error, WorkerError) else socket.gethostname(),
                killed_workers=isinstance(error, WorkerError),
            )


def _commit(module: ModuleType, task: Task, output: Output, build_id: int, seconds: float) -> str:
    db, unit, digest = task.stores.db, task.unit, _digest(output)
    keep = digest == unit.digest or bool(
        unit.result_id and hasattr(module, "is_close") and module.is_close(task, output)
    )
    blob = None if keep or output.blob is None else task.stores.blobs.put(task.region.prefix, output.blob)
    outline = _outline(task.region, unit)
    with db.transaction():
        check_lease(db, task.region.id, build_id)
        result_id = unit.result_id
        if not keep:
            result_id = db.value("build.add_result", unit=unit.id, digest=digest, blob=blob, summary=output.summary)
            for table, rows in output.rows.items():
                db.copy(table, ({"result_id": result_id, **row} for row in rows))
        db.execute("build.succeed", unit=unit.id, result=result_id, inputs=unit.wanted, seconds=seconds, geom=outline)
    return "kept" if keep else "built"


def _digest(output: Output) -> int:
    content = hashlib.sha256(output.blob or b"")
    content.update(json.dumps([output.rows, output.summary], default=str).encode())
    return int.from_bytes(content.digest()[:8], signed=True)


def _outline(region: RegionRecord, unit: Row) -> bytes | None:
    if unit.level is None:
        return None
    box = shapely.box(*Tile(unit.level, unit.x, unit.y).bounds())
    return bytes(region.frame.outline(box).wkb)
