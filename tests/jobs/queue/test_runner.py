"""Real runners and child processes, and what happens when each of them dies."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from tests.ingest.photos.make import street
from tests.jobs.queue.conftest import eventually, held
from urbanloc import Workspace
from urbanloc.errors import InputError
from urbanloc.jobs.queue import children as pool
from urbanloc.jobs.queue import runner
from urbanloc.platform.cluster import launcher
from urbanloc.platform.cluster.ray_cluster import RayCluster
from urbanloc.storage.database import Database


@pytest.fixture(autouse=True)
def briskly(monkeypatch):
    monkeypatch.setattr(runner, "TICK_SECONDS", 0.1)
    monkeypatch.setattr(runner, "BACKOFF_SECONDS", (0,) * 4)


def process_of(jobs, job, attempt=1):
    """The child that makes this attempt, once it has started its work."""
    eventually(lambda: (now := jobs.get(job.id)).attempts == attempt and now.status == "running" and now.progress)
    (child,) = children()
    return child


def children():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (RayCluster.job_process in process.cmdline())
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_regions_jobs_take_turns_and_outlive_their_processes(jobs, placed, register, cli, monkeypatch):
    monkeypatch.setattr(runner, "MAX_ATTEMPTS", 2)
    doomed, second = jobs.submit(placed.build), jobs.submit(placed.build)
    bad = jobs.submit(placed.ingest_assets, register, class_column="absent")
    with held(placed), jobs.runner(at_once=2):
        process_of(jobs, doomed).kill()
        child = process_of(jobs, doomed, attempt=2)
        assert jobs.get(second.id).waiting_for == f"job {doomed.id}"
        child.kill()
        assert (jobs.wait(doomed.id).status, jobs.get(doomed.id).error) == (
            "failed",
            "Its process was killed by signal 9.",
        )
        child = process_of(jobs, second)
    assert has_ended(child)
    stopped = jobs.get(second.id)
    assert (stopped.status, stopped.attempts, stopped.waiting_for) == ("queued", 0, "a runner")

    with jobs.runner():
        assert "absent" in cli("jobs", "follow", bad.id, code=1).stdout
    second, bad = jobs.get(second.id), jobs.get(bad.id)
    assert second.status == "succeeded" and second.finished_at <= bad.started_at
    assert bad.attempts == 1, "bad input is not tried again"


def test_a_child_waits_ready_serves_job_after_job_and_is_replaced_when_idle(jobs, placed, register, monkeypatch):
    with jobs.runner():
        (first,) = eventually(children)
        for options, status in (({}, "succeeded"), ({"class_column": "absent"}, "failed"), ({}, "succeeded")):
            assert jobs.wait(jobs.submit(placed.ingest_assets, register, **options).id).status == status
        assert children() == [first]

        monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
        (second,) = eventually(lambda: has_ended(first) and children())
        second.kill()
        (third,) = eventually(lambda: has_ended(second) and children())
        assert jobs.wait(jobs.submit(placed.build).id).attempts == 1
    assert has_ended(third) and not children()


def test_local_files_are_refused_at_once_if_a_runner_is_elsewhere(placed, register, stores, monkeypatch):
    with Workspace(database_url=stores.db.url) as opened, opened.jobs.runner():
        ingest = opened.region(placed.name).ingest_assets
        assert opened.jobs.wait(opened.jobs.submit(ingest, register).id).status == "succeeded"
        monkeypatch.setattr("socket.gethostname", lambda: "laptop")
        with pytest.raises(InputError, match=r"register.csv is on laptop. Ingest without --detach"):
            opened.jobs.submit(ingest, register)
        opened._session.settings.allowed_sources = [str(register.parent)]
        assert opened.jobs.wait(opened.jobs.submit(ingest, register).id).status == "succeeded"


def test_a_killed_runner_and_a_restarted_database_lose_no_job(tmp_path):
    with Workspace(tmp_path) as opened, closing(Database(opened.jobs._db.url)) as holder:
        region = opened.add_region("town", bbox=(11.49, 48.09, 11.51, 48.11))
        assert holder.value("build.try_lock", region=region._record.id)
        jobs, job = opened.jobs, opened.jobs.submit(region.build)
        command = [sys.executable, "-m", "urbanloc", "jobs", "run"]
        with subprocess.Popen(command, env=os.environ | {"URBANLOC_HOME": str(tmp_path)}) as first:
            try:
                child = process_of(jobs, job)
            finally:
                first.kill()
        eventually(lambda: has_ended(child))
        holder.connection.execute("update procrastinate_workers set last_heartbeat = now() - interval '1 minute'")
        assert jobs.get(job.id).waiting_for == "a runner"

        with jobs.runner():
            child = process_of(jobs, job, attempt=2)
            server = psutil.Process(int((tmp_path / "postgres/data/postmaster.pid").read_text().split()[0]))
            server.send_signal(signal.SIGQUIT)
            eventually(lambda: has_ended(server) and has_ended(child))
            with Workspace(tmp_path) as again:
                done = again.jobs.wait(job.id)
    assert (done.status, done.attempts) == ("succeeded", 3)


@contextmanager
def commits_blocked(url):
    """Workers then wait as they store a result. Yields a function that says whether one does."""
    with closing(Database(url)) as db:
        db.connection.execute(
            "select pg_advisory_lock(7);"
            "create function block() returns trigger language plpgsql"
            "  as 'begin perform pg_advisory_xact_lock_shared(7); return new; end';"
            "create trigger block before insert on result for each row execute function block()"
        )
        try:
            yield lambda: db.connection.execute("select from pg_locks where objid = 7 and not granted").rowcount
        finally:
            db.connection.execute("select pg_advisory_unlock(7)")
            db.connection.execute("drop function block cascade")


def test_cancel_frees_the_actors_and_a_retry_reports_each_failed_unit(jobs, placed, stores, tmp_path, in_process, cli):
    import ray

    placed.ingest_photos(street(tmp_path, 2))
    placed.configure(detector="none")
    spoilt = stores.blobs.put(placed._record.prefix, b"no longer a photo")
    statement = "update image set blob = %s where name = '01.jpg' and region_id = %s"
    stores.db.connection.execute(statement, [spoilt, placed._record.id])
    launcher.start_ray()
    with jobs.runner():
        with commits_blocked(stores.db.url) as is_blocked:
            job = jobs.submit(placed.build, only="poses")
            child = process_of(jobs, job)
            eventually(is_blocked)
            assert ray.available_resources().get("CPU", 0) < ray.cluster_resources()["CPU"], "it joined this Ray"
            assert jobs.cancel(job.id).status == "cancelled"
            eventually(lambda: has_ended(child))
            eventually(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])
        jobs.retry(job.id)
        shown = cli("jobs", "follow", job.id, code=3).stdout
    done = jobs.get(job.id)
    (failure,) = done.report.failures
    assert (done.status, failure.stage, failure.unit, failure.node) == ("partial", "features", "01.jpg", done.node)
    assert failure.attempts >= 1 and failure.cause in shown
    assert done.progress[0].model_dump() == {"stage": "features", "done": 2, "total": 2}
