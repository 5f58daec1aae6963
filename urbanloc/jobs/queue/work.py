"""What each kind of job does."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

from urbanloc.jobs.queue import calls, confinement, local_files
from urbanloc.jobs.queue.records import Call, FailedUnit, JobReport
from urbanloc.jobs.requests import Request
from urbanloc.jobs.requests.build import Build, Refresh
from urbanloc.jobs.requests.localize import Localize
from urbanloc.jobs.session import Session

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.build.run import BuildReport


def perform(session: Session, job: int, region: str, call: Call) -> JobReport:
    request = calls.to_request(region, call)
    local_files.check_witnesses(call)
    with confinement.confining(session, request) if call.confined else nullcontext():
        return _run(session, job, request, call)


def _run(session: Session, job: int, request: Request, call: Call) -> JobReport:
    if isinstance(request, Localize):
        from urbanloc.jobs.queue import batches

        return batches.localize(session, request, job, call.copied_to)
    done = request.run(session)
    if isinstance(request, Refresh):
        return summary(done.read, done.built)
    return summary(built=done) if isinstance(request, Build) else summary(done)


def summary(read: "IngestReport | None" = None, built: "BuildReport | None" = None) -> JobReport:
    report = JobReport(complete=all(each.complete for each in (read, built) if each))
    if read:
        report.counts, report.problems, report.warnings = dict(+read.counts), [*read.problems], [*read.warnings]
        report.held = [*read.held]
    if built:
        report.held = report.held or ([built.held] if built.held else [])
        report.counts["units built"] = sum(stage.built + stage.kept for stage in built.stages)
        report.counts["units failed"] = sum(stage.failed for stage in built.stages)
        report.failures = [FailedUnit(**failure._asdict()) for failure in built.failures]
        for finding in built.findings:
            (report.problems if finding.is_problem else report.notes).append(finding.message)
    return report
