"""`--detach`: a command queues its work as a job, in place of doing it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NoReturn, ParamSpec, TypeVar

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.output import tell

if TYPE_CHECKING:
    from urbanloc.jobs.queue.records import Job
    from urbanloc.platform.api import Workspace

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

Detach = Annotated[bool, typer.Option("--detach", help="Queue it as a job, and print the job's id.")]
NO_RUNNER = "Nothing is there to run jobs. Start `urbanloc serve` or `urbanloc jobs run`."


def unless_detached(
    opened: "Workspace", detach: bool, as_json: bool, method: Callable[Arguments, Value]
) -> Callable[Arguments, Value]:
    """The method, or with `detach`, a stand-in that queues the call and ends the command."""

    def submit(*paths: Arguments.args, **options: Arguments.kwargs) -> NoReturn:
        announce(opened.jobs.submit(method, *paths, **options), as_json)

    return submit if detach else method


def announce(job: "Job", as_json: bool) -> NoReturn:
    print(to_json(job.model_dump()) if as_json else job.id)
    tell(f"Queued job {job.id}. Follow it with `urbanloc jobs follow {job.id}`.")
    if job.lacks_runner:
        tell(NO_RUNNER, "yellow")
    raise typer.Exit
