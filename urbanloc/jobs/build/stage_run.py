"""Hands one stage's stale units to the workers: the largest first, and a crowded tile in parts."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from itertools import chain, takewhile
from typing import NamedTuple

from urbanloc.errors import BusyError, SetupError
from urbanloc.jobs.build.execute import Assignment, ComputedPart, execute, record_failure
from urbanloc.jobs.build.pace import Pace
from urbanloc.jobs.build.plan import StageReport
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.stage import Part, Stage
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.work import Workers, batched

MIN_ROUNDS = 2
"""Each worker gets at least so many batches, so that one that is done early can take another's."""
BRIEF_UNITS = 12
"""A change in one tile makes nine stale."""
CROWDED_PHOTOS = 800
"""A tile with more is reconstructed in overlapping parts anyway."""
PART_PHOTOS = 250
"""With its overlaps and the halo, one of those parts has about so many photos to itself."""


class Crew(NamedTuple):
    workers: Workers
    size: int


class StageRun:
    def __init__(
        self,
        db: Database,
        crew: Crew,
        pace: Pace,
        region: RegionRecord,
        build_id: int,
        stage: Stage,
        report: StageReport,
    ) -> None:
        self.report, self._crew, self._pace, self._stage = report, crew, pace, stage
        self._job = Assignment(region, build_id, stage.name, [])
        self._where = {"region": region.id, "stage": stage.name}
        self._sizes: dict[int, int] = {}  # The photos in each stale tile, the largest first.
        if report.to_run and stage.scope == "tile" and stage.reach_m is not None:
            self._sizes = dict(db.rows("build.stale_tiles", with_pixels=not stage.is_light, **self._where))
        self._parts: dict[int, dict[int, ComputedPart]] = defaultdict(dict)
        self._failed_in_part: set[int] = set()
        self._photos_done = 0.0

    @property
    def photos(self) -> int:
        """Those of its stale units. A unit that has none counts as one."""
        return sum(self._sizes.values()) or self.report.to_run

    def finish(self, db: Database) -> None:
        self._tell()
        crowded = {
            unit: photos for unit, photos in self._sizes.items() if self._stage.has_parts and photos > CROWDED_PHOTOS
        }
        counts = {unit: math.ceil(photos / PART_PHOTOS) for unit, photos in crowded.items()}
        parts = [
            self._assign([unit], part=Part(index, count)) for unit, count in counts.items() for index in range(count)
        ]
        whole = self.report.to_run - len(crowded)
        rounds = max(MIN_ROUNDS, math.ceil(whole / (self._crew.size * self._stage.batch)))
        size = max(1, math.ceil(whole / (self._crew.size * rounds)))
        with closing(self._stale(db)) as stale:
            batches = batched((unit for unit in stale if unit not in crowded), size)
            self._map(db, chain(parts, map(self._assign, batches)), len(parts) + math.ceil(whole / size))
        joins = [
            self._assign([unit], computed=tuple(computed[index] for index in range(counts[unit])))
            for unit, computed in self._parts.items()
            if unit not in self._failed_in_part
        ]
        if joins:
            self._map(db, joins, len(joins))

    def _stale(self, db: Database) -> Generator[int, None, None]:
        yield from self._sizes or (row.id for row in db.stream("build.stale", **self._where))

    def _assign(
        self, units: list[int], part: Part | None = None, computed: tuple[ComputedPart, ...] = ()
    ) -> Assignment:
        return replace(self._job, unit_ids=units, part=part, computed=computed)

    def _map(self, db: Database, assignments: Iterable[Assignment], count: int) -> None:
        stage, report = self._stage, self.report
        suspects: list[int] = []
        fatal: list[Exception] = []
        # After a fatal error, the work under way finishes and no more is handed out.
        wanted = takewhile(lambda _: not fatal, assignments)
        gpu = stage.uses_gpu(parse_settings(self._job.region.settings))
        is_brief = stage.is_light and report.to_run <= BRIEF_UNITS
        results = self._crew.workers.map(execute, wanted, count, gpu=gpu, is_brief=is_brief, in_threads=True)
        for assignment, result in results:
            units = assignment.unit_ids
            if isinstance(result, BusyError | SetupError):
                fatal.append(result)
            elif isinstance(result, ComputedPart):
                self._parts[units[0]][result.number] = result
            elif isinstance(result, Exception):
                suspects += self._fail(db, assignment, result)
            else:
                report.built += result["built"]
                report.kept += result["kept"]
                report.failed += result["failed"]
            if not assignment.computed:
                share = 1 / assignment.part.total if assignment.part else 1
                self._photos_done += share * sum(self._sizes.get(unit, 1) for unit in units)
            self._tell()
        if fatal:
            raise fatal[0]
        if suspects:  # One by one, so that a unit that kills its worker fails alone.
            self._map(db, (self._assign([unit]) for unit in suspects), len(suspects))

    def _fail(self, db: Database, assignment: Assignment, error: Exception) -> list[int]:
        """Returns the units that may be innocent."""
        units = [unit for unit in assignment.unit_ids if unit not in self._failed_in_part]
        if assignment.part:
            self._failed_in_part.update(units)
        unfinished = [row.id for row in db.rows("build.still_stale", ids=units)]
        self.report.built += len(units) - len(unfinished)
        if len(units) > 1:
            return unfinished
        record_failure(db, assignment, unfinished, error)
        self.report.failed += len(unfinished)
        return []

    def _tell(self) -> None:
        report = self.report
        self._pace.advance(self._stage, report.built + report.kept + report.failed, report.to_run, self._photos_done)
