"""What each kind of job does."""

from typing import TYPE_CHECKING

from urbanloc.jobs.queue import calls, confinement, local_files
from urbanloc.jobs.queue.records import Call, FailedUnit, JobReport
from urbanloc.platform.api import Workspace

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.build.run import BuildReport


def perform(workspace: Workspace, job: int, region_name: str, call: Call) -> JobReport:
    region, options = workspace.region(region_name), calls.arguments(call)
    local_files.check_witnesses(call)
    if call.confined:
        confinement.check_links(workspace._session, call)
    if call.method == "localize":
        from urbanloc.jobs.queue import batches

        return batches.localize(region, job, call)
    if call.method == "build":
        retry_failed = call.retry_failed or options.get("retry_failed", False)
        return summary(built=region.build(options.get("only", ()), retry_failed=retry_failed))
    if call.method == "refresh":
        done = workspace.refresh(region_name, retry_failed=call.retry_failed)
        return summary(done.read, done.built)
    return summary(getattr(region, call.method)(*call.paths, **options))


def summary(read: "IngestReport | None" = None, built: "BuildReport | None" = None) -> JobReport:
    report = JobReport(complete=all(each.complete for each in (read, built) if each))
    if read:
        report.counts, report.problems, report.warnings = dict(+read.counts), [*read.problems], [*read.warnings]
    if built:
        report.counts["units built"] = sum(stage.built + stage.kept for stage in built.stages)
        report.counts["units failed"] = sum(stage.failed for stage in built.stages)
        report.failures = [FailedUnit(**failure._asdict()) for failure in built.failures]
        for finding in built.findings:
            (report.problems if finding.is_problem else report.notes).append(finding.message)
    return report
