"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from urbanloc.errors import InputError
from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.output import progress_bars, tell

if TYPE_CHECKING:
    from urbanloc.jobs.queue.records import Job
    from urbanloc.jobs.requests import Request
    from urbanloc.platform.api.workspace import Workspace

PARTIAL_SUCCESS = 3
NO_RUNNER = "Nothing is there to run jobs. Start `urbanloc serve` or `urbanloc jobs run`."

RegionName = Annotated[str, typer.Argument(metavar="REGION", help="The region's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Detach = Annotated[bool, typer.Option("--detach", help="Queue it as a job, and print the job's id.")]
Confirmed = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


@contextmanager
def workspace() -> Iterator["Workspace"]:
    from urbanloc.platform.api.workspace import Workspace

    with progress_bars() as progress, Workspace(progress=progress) as opened:
        yield opened


def run(request: "Request", detach: bool = False, as_json: bool = False) -> Any:
    """Run a request, or with `detach`, queue it and end the command."""
    with workspace() as opened:
        if detach:
            from urbanloc.jobs.queue.client import JobQueue

            announce(JobQueue(opened._session).add(request), as_json)
        return request.run(opened._session)


def announce(job: "Job", as_json: bool) -> NoReturn:
    print(to_json(job.model_dump()) if as_json else job.id)
    tell(f"Queued job {job.id}. Follow it with `urbanloc jobs follow {job.id}`.")
    if job.lacks_runner:
        tell(NO_RUNNER, "yellow")
    raise typer.Exit


def confirm(question: str, yes: bool) -> None:
    try:
        if not yes:
            typer.confirm(question, abort=True, err=True)
    except typer.Abort:
        raise InputError("Nothing was deleted. In a script, add --yes.") from None
