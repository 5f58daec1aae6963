import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.jobs.localize.options import ResultOptions
from urbanloc.platform.cli.common import NO_RUNNER, PARTIAL_SUCCESS, AsJson, announce, workspace
from urbanloc.platform.cli.outcomes import finish_localize
from urbanloc.platform.cli.output import print_records, print_table, printable, tell
from urbanloc.platform.cli.parameters import taking

if TYPE_CHECKING:
    from urbanloc.jobs.queue.records import Job

command = typer.Typer()

JobId = Annotated[int, typer.Argument(metavar="JOB", help="The job's id.")]


@command.command("list")
def list_jobs(
    region: Annotated[str | None, typer.Option(help="Only this region's.")] = None,
    status: Annotated[str | None, typer.Option(help="Only those with this status, such as failed.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="The most jobs to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, the newest first."""
    with workspace() as opened:
        found = opened.jobs.list(region, status, limit)
    print_records([job.model_dump() if as_json else _line(job) for job in found], as_json, "There are no jobs.")
    if any(job.lacks_runner for job in found):
        tell(NO_RUNNER, "yellow")


@command.callback(invoke_without_command=True)
def jobs_or_list(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_jobs(as_json=as_json)


@command.command()
def show(job: JobId, as_json: AsJson = False) -> None:
    """Show a job's progress by stage, and the attempts, node and error of each failed unit."""
    with workspace() as opened:
        found = opened.jobs.get(job)
    _describe(found, as_json)
    if found.lacks_runner:
        tell(NO_RUNNER, "yellow")


@command.command()
def follow(job: JobId, as_json: AsJson = False) -> None:
    """Watch a job until it ends, and exit as it did. Interrupting this leaves the job running."""
    told, shown = None, set()
    with workspace() as opened:
        for now in opened.jobs.follow(job):
            if not now.finished and told != (told := _state(now)):
                tell(f"Job {job}: {told}" + (f". {NO_RUNNER}" if now.lacks_runner else ""), "dim")
            for stage in now.progress:
                if (counts := (stage.stage, stage.done, stage.total)) not in shown:
                    opened._session.progress(*counts)
            shown = {(stage.stage, stage.done, stage.total) for stage in now.progress}
    _describe(now, as_json)
    if now.status != "succeeded":
        tell(f"`urbanloc jobs retry {job}` queues it again.", "dim")
    raise typer.Exit({"succeeded": 0, "partial": PARTIAL_SUCCESS}.get(now.status, 1))


@command.command()
def cancel(job: JobId) -> None:
    """Stop a job, or take it out of the queue. What it has finished is kept."""
    with workspace() as opened:
        opened.jobs.cancel(job)
    tell(f"Cancelled job {job}.")


@command.command()
def retry(job: JobId, as_json: AsJson = False) -> None:
    """Queue a failed, partial or cancelled job again. A build also retries the photos that failed before."""
    with workspace() as opened:
        announce(opened.jobs.retry(job), as_json)


@command.command("results")
@taking(ResultOptions)
def results(job: JobId, as_json: AsJson = False, **options: Any) -> None:
    """Print or write the results of a localization, as `localize` does."""
    with workspace() as opened:
        found = opened.jobs.results(job, **options)
    finish_localize(found, as_json, options.get("output"))


@command.command()
def run(
    at_once: Annotated[int, typer.Option(min=1, max=64, help="How many regions to work on at a time.")] = 1,
) -> None:
    """Run jobs and fire schedules until interrupted, as `serve` does, but without HTTP."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), workspace() as opened, opened.jobs.runner(at_once):
        tell("Running jobs and schedules. Ctrl-C stops, and queues the jobs under way again.")
        while True:
            signal.pause()


def _state(job: "Job") -> str:
    waiting = f", waiting for {job.waiting_for}" if job.waiting_for else ""
    return job.status + waiting + (f" ({job.error})" if job.error and not job.finished else "")


def _line(job: "Job") -> dict[str, Any]:
    from urbanloc.jobs.build.pace import as_duration

    stage = job.progress[-1] if job.progress and job.status != "succeeded" else None
    return {
        "id": job.id,
        "region": job.region,
        "job": job.call.method.replace("_", " "),
        "status": job.status,
        "waiting for": job.waiting_for,
        "stage": stage and f"{stage.stage} {stage.done}/{stage.total or '?'}",
        "time left": job.seconds_left and as_duration(job.seconds_left),
        "attempts": job.attempts,
        "submitted": job.submitted_at,
        "error": job.error,
    }


def _describe(job: "Job", as_json: bool) -> None:
    if as_json:
        print(to_json(job.model_dump()))
        return
    facts = _line(job) | {"stage": None, "attempts": str(job.attempts), "paths": job.call.paths, "node": job.node}
    facts |= {"started": job.started_at, "finished": job.finished_at}
    if report := job.report:
        facts["outcome"] = ", ".join(f"{count} {outcome}" for outcome, count in report.counts.items() if count)
    print_table(("id", str(facts.pop("id"))), ((name, value) for name, value in facts.items() if value))
    if job.progress:
        print()
        print_table(("stage", "done", "total"), ((stage.stage, stage.done, stage.total) for stage in job.progress))
    if report and report.failures:
        print()
        rows = ((f.stage, f.unit, f.attempts, f.node, "yes" * f.is_set_aside, f.cause) for f in report.failures)
        print_table(("stage", "failed unit", "attempts", "node", "set aside", "error"), rows)
    if report:
        for prefix, messages in (("", report.notes), ("Warning: ", report.warnings), ("Problem: ", report.problems)):
            for message in messages:
                print(printable(prefix + message))
