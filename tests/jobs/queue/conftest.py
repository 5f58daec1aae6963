import time
from contextlib import closing, contextmanager

import pytest

from tests.platform.http.serving import service  # noqa: F401
from urbanloc.jobs.build.run import exclusively
from urbanloc.jobs.queue import work
from urbanloc.storage.database import Database

REGISTER = "id,lon,lat,class\n1,11.5,48.1,bench\n2,11.5001,48.1,pole\n"


@pytest.fixture(autouse=True)
def jobs(workspace, stores):
    """The queue is shared, and a runner would take up whatever another test left in it."""

    def clear():
        stores.db.connection.execute("delete from schedule; delete from job; delete from procrastinate_jobs")

    clear()
    yield workspace.jobs
    clear()


@pytest.fixture
def register(tmp_path):
    """The cheapest thing to ingest."""
    (path := tmp_path / "data" / "register.csv").parent.mkdir()
    path.write_text(REGISTER)
    return path


@pytest.fixture
def placed(new_region):
    return new_region(bbox=(11.49, 48.09, 11.51, 48.11))


@pytest.fixture
def perform(workspace, in_process):
    """Does a job's work here, for a test that is not about runners."""
    return lambda job: work.perform(workspace._session, job.id, job.region, workspace.jobs.get(job.id).call)


@contextmanager
def held(region):
    """As by a build on the command line, so that a job's process waits for as long as the test needs."""
    with closing(Database(region._session.stores.db.url)) as db, exclusively(db, region._record):
        yield


def eventually(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value
