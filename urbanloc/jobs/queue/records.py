"""Jobs and schedules, as the Python API returns them and the HTTP API sends them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from urbanloc.storage.work import OVERALL

Status = Literal["queued", "running", "succeeded", "partial", "failed", "cancelled"]


class Call(BaseModel):
    """A request as it is stored, with what its submission noted."""

    method: str
    paths: list[str] = []
    options: dict[str, Any] = {}
    copied_to: str | None = None
    """Where in the store the photos to localize were copied, each under its whole path."""
    submitted_on: str | None = None
    witnesses: list[str] = []
    """Files that were there at submission. A runner that lacks one does not see the submitter's disk."""
    confined: bool = False
    """It came over HTTP, so its files must not lead to others."""
    retry_failed: bool = False


class StageProgress(BaseModel):
    stage: str
    done: int
    total: int | None


class FailedUnit(BaseModel):
    stage: str
    unit: str
    cause: str
    attempts: int
    node: str | None
    is_set_aside: bool
    """It killed its worker time after time, so only a retry of the job takes it up again."""


class JobReport(BaseModel):
    complete: bool
    counts: dict[str, int] = {}
    problems: list[str] = []
    """Files and sources that were skipped, and faults that a build found in the data."""
    held: list[str] = []
    """What a refresh would have changed, and did not. The option `accept` lets it through."""
    warnings: list[str] = []
    notes: list[str] = []
    failures: list[FailedUnit] = []


class Job(BaseModel):
    id: int
    region: str
    kind: Literal["ingest", "build", "refresh", "localize"]
    status: Status
    waiting_for: str | None
    """`a runner` if nothing is there to run it, `job N`, `its turn` or `its next attempt`."""
    attempts: int
    node: str | None
    error: str | None
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: list[StageProgress]
    call: Call
    report: JobReport | None = None
    """Left out of lists."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds_left(self) -> int | None:
        """An estimate, while a long build is running."""
        overall = next((each for each in self.progress if each.stage == OVERALL), None)
        return overall.total - overall.done if overall and overall.total and self.status == "running" else None

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def lacks_runner(self) -> bool:
        return self.waiting_for == "a runner"


class Schedule(BaseModel):
    region: str
    cron: str
    time_zone: str
    next_run: datetime
    refreshed_at: datetime | None
    """When the region's last successful refresh ended."""
