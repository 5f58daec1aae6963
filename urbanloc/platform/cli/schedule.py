from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from urbanloc.platform.cli.common import NO_RUNNER, AsJson, RegionName, workspace
from urbanloc.platform.cli.output import print_records, tell

if TYPE_CHECKING:
    from urbanloc.jobs.queue.records import Schedule
    from urbanloc.platform.api.workspace import Workspace

command = typer.Typer()


@command.callback(invoke_without_command=True)
def schedules_or_list(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_schedules(as_json)


@command.command("set")
def set_schedule(
    region: RegionName,
    cron: Annotated[str, typer.Argument(help="Minute, hour, day, month and weekday, in quotes: '30 2 * * *'.")],
    time_zone: Annotated[
        str, typer.Option("--time-zone", "--tz", help="The time zone, such as Europe/Berlin.")
    ] = "UTC",
    as_json: AsJson = False,
) -> None:
    """Refresh a region on a schedule, in place of any that it had."""
    with workspace() as opened:
        _print(opened, [opened.schedules.set(region, cron, time_zone)], as_json)


@command.command("list")
def list_schedules(as_json: AsJson = False) -> None:
    """List the schedules, each with its next run and its region's last successful refresh."""
    with workspace() as opened:
        _print(opened, opened.schedules.list(), as_json)


@command.command()
def remove(region: RegionName) -> None:
    """Stop refreshing a region."""
    with workspace() as opened:
        opened.schedules.remove(region)
    tell(f"Removed the schedule of {region}.")


def _print(opened: "Workspace", found: list["Schedule"], as_json: bool) -> None:
    print_records([_in_its_zone(schedule) for schedule in found], as_json, "There are no schedules.")
    if found and not opened.jobs.has_runner():
        tell(NO_RUNNER, "yellow")


def _in_its_zone(schedule: "Schedule") -> dict[str, Any]:
    zone = ZoneInfo(schedule.time_zone)
    times = {"next_run": schedule.next_run, "refreshed_at": schedule.refreshed_at}
    return schedule.model_dump() | {name: moment and moment.astimezone(zone) for name, moment in times.items()}
