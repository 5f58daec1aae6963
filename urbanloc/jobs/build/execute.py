"""A worker's side of a build: compute some units, and commit their new versions together."""

import hashlib
import json
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import shapely

from urbanloc.errors import BusyError, SetupError, UrbanlocError, WorkerError
from urbanloc.geo.tiles import Tile
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Output, Part, Task
from urbanloc.storage.database import Database, Row, storable
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import ATTEMPTS

COMMIT_SECONDS = 30
"""A slow batch is committed in parts, so that a kill loses little more work than this."""
COMMIT_BYTES = 2**26
"""A batch is also committed once its blobs take this much memory."""


@dataclass(frozen=True)
class ComputedPart:
    number: int
    blob: str
    """No row names it, so it is collected in time."""
    seconds: float


@dataclass(frozen=True)
class Assignment:
    region: RegionRecord
    build_id: int
    stage: str
    unit_ids: list[int]
    part: Part | None = None
    """Compute only this part of one crowded tile, and commit nothing."""
    computed: tuple[ComputedPart, ...] = ()
    """All the parts of one crowded tile, which are to be joined."""


@dataclass(frozen=True)
class Computed:
    unit: Row
    output: Output | Exception
    seconds: float
    digest: int | None = None
    """That of a new result. There is none if the unit failed, or if its last result is kept."""

    @property
    def blob(self) -> bytes | None:
        return self.output.blob if isinstance(self.output, Output) and self.digest is not None else None


def execute(stores: Stores, assignment: Assignment) -> Counter[str] | ComputedPart:
    """How many units were `built`, were `kept` as they were, and `failed`."""
    module = import_module(f"urbanloc.jobs.stages.{assignment.stage}")
    settings = parse_settings(assignment.region.settings)
    with stores.db.turn:
        units = stores.db.rows("build.units", ids=assignment.unit_ids)
        images = {row.id: row for row in stores.db.rows("images.by_ids", images=[unit.image_id for unit in units])}
    units = [unit for unit in units if unit.image_id is None or unit.image_id in images]  # Unless just deleted.
    if units:
        next(s for s in STAGES if s.name == assignment.stage).check_weights(settings, units[0].wanted.get("weights"))
    parts = [stores.blobs.get(part.blob) for part in assignment.computed]
    tasks = [Task(stores, assignment.region, settings, unit, images.get(unit.image_id), parts) for unit in units]
    if assignment.part:
        started, blob = time.perf_counter(), module.compute_part(tasks[0], assignment.part)
        key = stores.blobs.put(assignment.region.prefix, blob)
        return ComputedPart(assignment.part.number, key, time.perf_counter() - started)
    outcomes = Counter(built=len(assignment.unit_ids) - len(units))  # By an attempt that was cut short.
    for batch in _in_commits(_computed(module, tasks)) if tasks else ():
        outcomes += _commit(stores, assignment, batch)
    return +outcomes


def _computed(module: ModuleType, tasks: list[Task]) -> Iterator[Computed]:
    started = time.perf_counter()
    for task, output in zip(tasks, _compute(module, tasks), strict=True):
        if isinstance(output, SetupError):
            raise output  # It is no fault of the unit's.
        seconds = time.perf_counter() - started
        digest = _new_digest(module, task, output) if isinstance(output, Output) else None
        yield Computed(task.unit, output, seconds, digest)
        started = time.perf_counter()


def _in_commits(computed: Iterable[Computed]) -> Iterator[list[Computed]]:
    batch: list[Computed] = []
    for unit in computed:
        batch.append(unit)
        size = sum(len(each.blob or b"") for each in batch)
        if size >= COMMIT_BYTES or sum(each.seconds for each in batch) >= COMMIT_SECONDS:
            yield batch
            batch = []
    if batch:
        yield batch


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
    with db.transaction():
        check_lease(db, assignment.region.id, assignment.build_id)
        for unit in db.rows("build.units", ids=unit_ids):
            _fail(db, assignment.region, unit, error)


def _commit(stores: Stores, assignment: Assignment, batch: list[Computed]) -> Counter[str]:
    """If the database refuses one unit's rows, nothing is committed, and the driver then runs each unit alone."""
    db, region, outcomes = stores.db, assignment.region, Counter[str]()
    parts_s = sum(part.seconds for part in assignment.computed)
    blobs = {each.unit.id: each.blob for each in batch if each.blob is not None}
    keys = dict(zip(blobs, stores.blobs.put_all(region.prefix, list(blobs.values())), strict=True))
    with db.transaction():
        check_lease(db, region.id, assignment.build_id)
        for each in batch:
            unit, output, result_id = each.unit, each.output, each.unit.result_id
            if isinstance(output, Exception):
                _fail(db, region, unit, output)
                outcomes["failed"] += 1
                continue
            if each.digest is not None:
                result = {"digest": each.digest, "blob": keys.get(unit.id), "summary": output.summary}
                result_id = db.value("build.add_result", unit=unit.id, **result)
                for table, rows in output.rows.items():
                    db.copy(table, ({"result_id": result_id, **row} for row in rows))
            built = {"result": result_id, "inputs": unit.wanted, "seconds": each.seconds + parts_s}
            db.execute("build.succeed", unit=unit.id, geom=_outline(region, unit), **built)
            outcomes["kept" if each.digest is None else "built"] += 1
    return outcomes


def _fail(db: Database, region: RegionRecord, unit: Row, error: Exception) -> None:
    cause = str(error) if isinstance(error, UrbanlocError) else f"{type(error).__name__}: {error}"
    db.execute(
        "build.fail",
        unit=unit.id,
        geom=_outline(region, unit),
        error=storable(cause)[:2000],
        attempts=ATTEMPTS if isinstance(error, WorkerError) else 1,
        node=error.node if isinstance(error, WorkerError) else socket.gethostname(),
        killed_workers=isinstance(error, WorkerError),
    )


def _new_digest(module: ModuleType, task: Task, output: Output) -> int | None:
    content = hashlib.sha256(output.blob or b"")
    content.update(json.dumps([output.rows, output.summary], default=str).encode())
    digest = int.from_bytes(content.digest()[:8], signed=True)
    is_kept = digest == task.unit.digest or (
        task.unit.result_id and hasattr(module, "is_close") and module.is_close(task, output)
    )
    return None if is_kept else digest


def _outline(region: RegionRecord, unit: Row) -> bytes | None:
    if unit.level is None:
        return None
    box = shapely.box(*Tile(unit.level, unit.x, unit.y).bounds())
    return bytes(region.frame.outline(box).wkb)
