"""Runs the tasks on a source's files. A local file that a worker cannot see reaches it through the store."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyproj

from urbanloc.errors import SetupError
from urbanloc.geo.placement import Placement
from urbanloc.ingest.files import SourceFile
from urbanloc.ingest.rasters.tiling import TileRow
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import Stored, UnreadableError
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores

BRIEF_TASKS, BRIEF_BYTES = 4, 16 * 2**20


@dataclass(frozen=True)
class Task(ABC):
    """Work on one file, or on a part of it."""

    region: RegionRecord
    file: SourceFile
    placement: Placement

    @abstractmethod
    def __call__(self, stores: Stores) -> list[TileRow]: ...


@dataclass(frozen=True)
class _TaskRequest:
    task: Task
    inputs: Mapping[Stored, Stored]
    """Where the worker is to find each file that the task reads."""
    geoid: Stored | None

    @classmethod
    def of(cls, task: Task) -> Self:
        geoid = Stored.at(task.placement.geoid) if task.placement.geoid else None
        return cls(task, {file: file for file in (*(part.stored for part in task.file.parts), geoid) if file}, geoid)


def run_tasks(run: Ingestion, tasks: Sequence[Task]) -> Iterator[tuple[Task, list[TileRow] | Exception]]:
    """Workers try each file where it is, so nothing is copied on one machine, or on a disk that all mount."""
    unseen = []
    size = sum(part.stored.size for file in {task.file for task in tasks} for part in file.parts)
    is_brief = len(tasks) == 1 or (len(tasks) <= BRIEF_TASKS and size <= BRIEF_BYTES)
    for order, result in (
        run.workers.map(_carry_out, map(_TaskRequest.of, tasks), len(tasks), is_brief=is_brief) if tasks else ()
    ):
        if result is None:
            unseen.append(order)
        else:
            yield order.task, result
    if not unseen:
        return
    copies: dict[Stored, Stored] = {}
    refused: list[tuple[Task, UnreadableError]] = []

    def staged() -> Iterator[_TaskRequest]:
        for order in unseen:
            try:
                for file in order.inputs.keys() - copies.keys():
                    copies[file] = file if file.is_remote else _stage(run, file)
                yield replace(order, inputs={file: copies[file] for file in order.inputs})
            except UnreadableError as error:
                refused.append((order.task, error))

    for order, result in run.workers.map(_carry_out, staged(), len(unseen)):
        if result is None:
            raise SetupError(
                f"A worker cannot see {run.stores.store_location}. Set URBANLOC_STORE to an s3:// address."
            )
        yield order.task, result
    yield from refused
    run.stores.blobs.delete([_key(run, file) for file in copies if not file.is_remote])


def _key(run: Ingestion, file: Stored) -> str:
    # GDAL finds a file's companions by name, in its folder.
    folder = uuid.uuid5(uuid.NAMESPACE_URL, f"{run.source_id} {Path(file.url).parent}").hex
    return f"{run.region.prefix}/staged/{folder}/{file.name}"


def _stage(run: Ingestion, file: Stored) -> Stored:
    run.stores.announce(key := _key(run, file))  # So that what a killed run leaves is collected.
    with file.open() as stream:
        run.stores.blobs.write(key, stream)
    return Stored.at(f"{run.stores.store_location.rstrip('/')}/{key}")


def _carry_out(stores: Stores, order: _TaskRequest) -> list[TileRow] | None:
    """None if a local file is not there, or is another than the driver saw."""
    if not all(file.is_remote or Stored.at(file.url).stamp == file.stamp for file in order.inputs.values()):
        return None
    task = replace(order.task, file=order.task.file.moved(order.inputs))
    if order.geoid:
        task = replace(task, placement=replace(task.placement, geoid=str(order.inputs[order.geoid].cached())))
    try:
        return task(stores)
    except pyproj.exceptions.ProjError as error:
        raise UnreadableError(f"a worker cannot convert it ({error}). Every node needs PROJ's grids.") from None
