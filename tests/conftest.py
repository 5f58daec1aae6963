"""One PostgreSQL and one Ray for the whole run. Each test works in a region of its own."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.s3 import early_s3, s3  # noqa: F401
from urbanloc import Workspace
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage.work import attempt

REPOSITORY = Path(__file__).parent.parent
_region_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("URBANLOC_DATABASE_URL", "URBANLOC_STORE", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setenv("URBANLOC_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("URBANLOC_IDLE_SECONDS", "2")
        with Workspace() as opened:
            yield opened


@pytest.fixture(scope="session")
def stores(workspace):
    return workspace._session.stores


@pytest.fixture(scope="session")
def new_region(workspace):
    """Makes a handle on a region that does not exist yet, or with arguments for `add_region`, creates one."""

    def make(**arguments):
        name = f"region{next(_region_numbers)}"
        return workspace.add_region(name, **arguments) if arguments else workspace.region(name)

    return make


@pytest.fixture
def region(new_region):
    return new_region()


@pytest.fixture(scope="session")
def data():
    """Public data sets, which are not part of the project."""
    folder = Path(os.environ.get("URBANLOC_TEST_DATA", REPOSITORY.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip(f"no public test data in {folder}; set URBANLOC_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def cli(workspace):
    """Runs the command in a process of its own. One that has work to do starts its own Ray, which takes seconds."""

    def run(*arguments, code=0, **environment):
        command = [sys.executable, "-m", "urbanloc", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, input="")
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def in_process(monkeypatch):
    """Runs workers' functions here, which spares a test that is not about Ray the seconds that actors take to start."""

    def run_here(pool, function, items, count, **_):
        return ((item, attempt(function, pool._stores, item)) for item in items)

    monkeypatch.setattr(WorkerPool, "map", run_here)
