"""What is checked and stored at submission, with no runner."""

import json
import math
from datetime import date

import psycopg
import pytest
import typer

from urbanloc.errors import BusyError, InputError, NotFoundError
from urbanloc.ingest.run import READERS
from urbanloc.jobs.queue import calls, local_files
from urbanloc.platform.cli import program


def test_a_job_that_nothing_will_run_says_so(cli, jobs, region, register):
    queued = cli("ingest", "assets", region.name, register, "--within", 3, "--detach")
    job = jobs.get(int(queued.stdout))
    assert (job.status, job.waiting_for, job.call.options["within_m"]) == ("queued", "a runner", 3)
    listed = cli("jobs")
    assert "a runner" in listed.stdout
    assert "urbanloc jobs run" in queued.stderr and "urbanloc jobs run" in listed.stderr
    assert json.loads(cli("build", region.name, "--only", "poses", "--detach", "--json").stdout)["kind"] == "build"


def test_every_kind_of_ingest_can_be_detached():
    kinds = typer.main.get_command(program()).commands["ingest"].commands
    detachable = {kind for kind, command in kinds.items() if "detach" in [each.name for each in command.params]}
    assert detachable == set(READERS)


def test_arguments_come_back_as_they_were_given(jobs, region, register, monkeypatch):
    monkeypatch.chdir(register.parent)
    job = jobs.submit(region.ingest_dsm, register.name, nodata=math.nan, captured_on=date(2024, 5, 1), geoid=".")
    options = calls.to_request(job.region, job.call).model_dump(exclude_unset=True, exclude={"region", "paths"})
    assert math.isnan(options.pop("nodata"))
    assert options == {"captured_on": date(2024, 5, 1), "geoid": str(register.parent)}
    assert job.call.paths == [str(register)]


def test_mistakes_are_refused_at_once(jobs, new_region, placed, register):
    for cause, method, paths, options in [
        ("no file or folder", placed.ingest_photos, [register.with_name("gone")], {}),
        ("Name the files", placed.ingest_ortho, [], {}),
        ("nodata", placed.ingest_ortho, [register], {"nodata": "none"}),
        ("colour", placed.ingest_ortho, [register], {"colour": 1}),
        ("no credentials in it", placed.ingest_ortho, ["s3://key:secret@bucket/a"], {}),
        ("UTF-8", placed.ingest_ortho, ["\udcff.tif"], {}),
        ("UTF-8", placed.ingest_assets, [register], {"layer": "\udcff"}),
        ("no product", placed.build, [["poems"]], {}),
        ("cannot localize", placed.localize, [register], {}),
        ("jobs results", placed.localize, [register], {"output": "poses.csv"}),
        ("methods of a region", placed.remove, [], {}),
    ]:
        with pytest.raises(InputError, match=cause):
            jobs.submit(method, *paths, **options)
    with pytest.raises(NotFoundError, match="no region"):
        jobs.submit(new_region().build)
    assert jobs.list() == []


def test_the_token_is_not_stored(jobs, placed, stores, monkeypatch):
    monkeypatch.setenv("MAPILLARY_TOKEN", "MLY|made-up")
    jobs.submit(placed.ingest_mapillary, creators="someone")
    (stored,) = stores.db.connection.execute("select job::text || t::text from job, procrastinate_jobs t").fetchone()
    assert "someone" in stored and "made-up" not in stored


def test_a_runner_elsewhere_refuses_files_that_it_cannot_see(jobs, region, register, perform, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "laptop")
        job = jobs.submit(region.ingest_assets, register.parent)
    assert perform(job).counts == {"added": 2}
    register.unlink()  # As where the folder is a mount point with nothing on it.
    with pytest.raises(InputError, match=r"cannot see .*register.csv, which is on laptop"):
        perform(job)


def test_a_running_build_lists_the_units_that_have_failed_so_far(jobs, placed, stores):
    job = jobs.submit(placed.build, only="poses").id
    stores.db.connection.execute("update job set status = 'running'")
    assert jobs.get(job).report is None
    for stage in ("align", "objects"):
        stores.db.connection.execute(
            "insert into unit (region_id, stage, key, wanted, error, node) values (%s, %s, '8/1/2', '{}', 'No.', 'n')",
            [placed._record.id, stage],
        )
    (failure,) = jobs.get(job).report.failures
    assert (failure.stage, failure.unit, failure.cause, failure.node) == ("align", "8/1/2", "No.", "n")


def test_only_unfinished_jobs_are_cancelled_and_only_finished_ones_retried(jobs, placed, workspace):
    job = jobs.submit(placed.build).id
    with pytest.raises(BusyError, match="queued"):
        jobs.retry(job)
    assert jobs.cancel(job).finished
    with pytest.raises(BusyError, match="cancelled"):
        jobs.cancel(job)
    assert jobs.retry(job).call.retry_failed
    assert jobs.counts() == {("build", "queued"): 1}
    assert workspace.sql("select status, region from jobs").values.tolist() == [["queued", placed.name]]
    with pytest.raises(NotFoundError):
        jobs.get(10**30)


def test_the_queue_keeps_out_of_public_and_changes_only_with_a_migration(stores):
    from urbanloc.storage import queue_schema

    schemas = stores.db.connection.execute(
        "select relnamespace::regnamespace::text from pg_class where relname like 'procrastinate%' union "
        "select pronamespace::regnamespace::text from pg_proc where proname like 'procrastinate%'"
    )
    assert schemas.fetchall() == [("urbanloc",)]
    assert queue_schema.scripts()[-1].name.startswith("03.04.00_50"), "add a migration, which applies the new scripts"


def test_a_refresh_is_left_to_the_runner_that_has_its_files(jobs, placed, register, stores, monkeypatch):
    def is_passed_on():
        (ticket,) = stores.db.connection.execute("select ticket from job").fetchone()
        return local_files.has_better_runner(stores.db, ticket)

    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "office")
        placed.ingest_assets(register)
    jobs.submit(placed.refresh)
    with stores.db.transaction() as transaction:
        stores.db.connection.execute("insert into procrastinate_workers (node) values ('office')")
        assert not is_passed_on()
        register.unlink()
        assert is_passed_on()
        raise psycopg.Rollback(transaction)
    assert not is_passed_on()
