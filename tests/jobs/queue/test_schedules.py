import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.ingest.photos.make import street
from tests.jobs.queue.conftest import held
from urbanloc.errors import BusyError, InputError, NotFoundError
from urbanloc.jobs.queue.cron import next_run
from urbanloc.jobs.queue.upkeep import fire_schedules
from urbanloc.storage.database import Database


def firings(cron, zone, start, hours):
    """As a runner that looks every ten minutes fires them, on the zone's clock."""
    now = datetime.fromisoformat(start).astimezone(UTC)
    due, fired = next_run(cron, zone, now), []
    for _ in range(6 * hours):
        if (now := now + timedelta(minutes=10)) >= due:
            fired.append(now.astimezone(ZoneInfo(zone)).strftime("%d %H:%M%z"))
            due = next_run(cron, zone, now)
    return fired


@pytest.mark.parametrize(
    ("cron", "zone", "start", "hours", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2027-03-27T12:00Z", 48, ["28 03:30+0200", "29 02:30+0200"]),
        ("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", 48, ["31 02:30+0200", "01 02:30+0100"]),
        ("30 2 * * *", "Europe/Berlin", "2027-10-31T02:10+01:00", 30, ["01 02:30+0100"]),
        ("30 1 * * *", "America/New_York", "2027-11-06T18:00Z", 48, ["07 01:30-0400", "08 01:30-0500"]),
        ("@daily", "America/Santiago", "2027-09-04T16:00Z", 48, ["05 01:00-0300", "06 00:00-0300"]),
        ("10 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00Z", 48, ["03 02:40+1100", "04 02:10+1100"]),
        ("0 * * * *", "Europe/Berlin", "2027-03-28T01:10+01:00", 2, ["28 03:00+0200", "28 04:00+0200"]),
        ("0 * * * *", "Europe/Berlin", "2027-10-31T01:10+02:00", 3, ["31 02:00+0200", "31 03:00+0100"]),
    ],
)
def test_a_time_fires_once_when_the_clocks_change(cron, zone, start, hours, expected):
    assert firings(cron, zone, start, hours) == expected


def test_it_fires_once_after_downtime_however_many_runners_look(workspace, jobs, placed, stores):
    first = workspace.schedules.set(placed.name, "30 2 * * *", "Asia/Tokyo").next_run
    fire_schedules(stores.db, first - timedelta(seconds=1))
    assert jobs.list() == []

    def look(_):
        with closing(Database(stores.db.url)) as db:
            fire_schedules(db, first + timedelta(days=9, hours=1))

    with ThreadPoolExecutor(6) as runners:
        list(runners.map(look, range(6)))
    (job,) = jobs.list()
    assert (job.kind, job.region) == ("refresh", placed.name)
    assert workspace.schedules.get(placed.name).next_run == first + timedelta(days=10)

    fire_schedules(stores.db, first + timedelta(days=10))
    assert len(jobs.list()) == 1, "refreshes do not pile up behind one that waits"
    jobs.cancel(job.id)
    look(None)
    assert len(jobs.list()) == 1
    fire_schedules(stores.db, first + timedelta(days=11))
    assert len(jobs.list()) == 2


@pytest.mark.parametrize(
    ("cron", "zone"),
    [
        *((cron, "UTC") for cron in ("", "nightly", "61 * * * *", "0 0 30 2 *", "* * * * * *", "*/0 * * * *")),
        *((cron, "UTC") for cron in ("@reboot", "R 2 * * *")),
        *(("0 2 * * *", zone) for zone in ("Berlin", "", "Europe", "../UTC", "localtime")),
    ],
)
def test_a_schedule_that_cannot_be_kept_is_refused(workspace, placed, cron, zone):
    with pytest.raises(InputError):
        workspace.schedules.set(placed.name, cron, zone)


def test_the_command_shows_the_next_run_on_the_zones_clock(cli, workspace, placed):
    done = cli("schedule", "set", placed.name, "30 2 * * *", "--time-zone", "Asia/Tokyo", "--json")
    assert json.loads(done.stdout)[0]["next_run"].endswith("T02:30:00+09:00")
    assert "Nothing is there to run" in done.stderr
    workspace.schedules.remove(placed.name)
    with pytest.raises(NotFoundError, match="no schedule"):
        workspace.schedules.remove(placed.name)


def test_an_unreachable_source_loses_nothing_and_spoils_the_refresh(workspace, placed, tmp_path, in_process):
    placed.ingest_photos(folder := street(tmp_path / "drive", 2))
    placed.configure(detector="none")
    folder.rename(away := tmp_path / "away")
    report = workspace.refresh(placed.name)
    assert not report.successful and str(folder) in report.read.problems[0]
    assert report.built.stages[0].built == len(placed.layer("cameras")) == 2
    assert workspace.schedules.last_refreshes()[placed.name] is None

    away.rename(folder)
    (folder / "damaged.jpg").write_text("not a photo")
    assert workspace.refresh(placed.name).successful
    assert workspace.schedules.last_refreshes()[placed.name]

    read = placed.sources()
    with held(placed), pytest.raises(BusyError):
        workspace.refresh(placed.name)
    assert placed.sources() == read
