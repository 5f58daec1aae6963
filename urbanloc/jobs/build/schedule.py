"""Plans each stage once those before it are done, and runs the stages that do not depend on each other together."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass

from urbanloc.errors import ModelError
from urbanloc.jobs.build.pace import Pace
from urbanloc.jobs.build.plan import StageReport, plan_stage
from urbanloc.jobs.build.stage_run import Crew, StageRun
from urbanloc.jobs.stages.stage import Stage
from urbanloc.storage import history
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord


@dataclass(frozen=True)
class Schedule:
    db: Database
    crew: Crew
    pace: Pace
    region: RegionRecord
    build_id: int
    checkpoint: int | None

    def run(self, stages: Sequence[Stage]) -> list[tuple[StageReport, str | None]]:
        """Returns each stage's report, with the reason if its model could not be loaded.

        Only this thread plans. Stages overlap once the workers have started, since this process does brief work itself.
        """
        runs: dict[str, StageRun] = {}
        faults: dict[str, str | None] = {}
        running: dict[Future[str | None], str] = {}
        threads = ThreadPoolExecutor(len(stages), "stage")
        try:
            while len(faults) < len(stages):
                for stage in stages:
                    if stage.name not in runs and faults.keys() >= set(stage.after):
                        runs[stage.name] = self._plan(stage)
                        if not runs[stage.name].report.to_run:
                            faults[stage.name] = None
                for name in runs.keys() - faults.keys() - set(running.values()) if self.crew.workers.is_started else ():
                    running[threads.submit(self._run_aside, runs[name])] = name
                if running:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        faults[running.pop(future)] = future.result()
                elif first := next((each.name for each in stages if each.name in runs.keys() - faults.keys()), None):
                    faults[first] = _run(runs[first], self.db)
        finally:
            threads.shutdown(wait=False)  # After an error or Ctrl-C, the others end when the workers are released.
        return [(runs[stage.name].report, faults[stage.name]) for stage in stages]

    def _plan(self, stage: Stage) -> StageRun:
        report = plan_stage(self.db, self.region, stage, adopt=True)
        run = StageRun(self.db, self.crew, self.pace, self.region, self.build_id, stage, report)
        self.pace.expect(stage, run.photos)
        return run

    def _run_aside(self, run: StageRun) -> str | None:
        with closing(Database(self.db.url)) as db, history.recording(db, self.checkpoint):
            return _run(run, db)


def _run(run: StageRun, db: Database) -> str | None:
    started, report = time.perf_counter(), run.report
    try:
        run.finish(db)
    except ModelError as error:
        report.failed = report.to_run - report.built - report.kept
        return str(error)
    finally:
        report.seconds += time.perf_counter() - started
    return None
