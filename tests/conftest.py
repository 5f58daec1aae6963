"""One PostgreSQL and one Ray for the whole run. Each test works in a region of its own."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from tests.s3 import early_s3, s3  # noqa: F401
from urbanloc import Workspace
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage.database import Database
from urbanloc.storage.work import attempt

REPOSITORY = Path(__file__).parent.parent
DATA = Path(os.environ.get("URBANLOC_TEST_DATA", REPOSITORY.parent / "shared/data"))
_region_numbers = itertools.count(1)
_FETCH_FROM_HUB = """
from huggingface_hub import try_to_load_from_cache
from urbanloc.vision.models.weights import DINOV2, OWL_VIT, SIGLIP
DINOV2.file(), OWL_VIT.file(), SIGLIP.file()
files = ("config.json", "vocab.json")
if not all(try_to_load_from_cache(OWL_VIT.name, file, revision=OWL_VIT.revision) for file in files):
    OWL_VIT.pretrained("AutoConfig"), OWL_VIT.pretrained("AutoProcessor")
if not try_to_load_from_cache(SIGLIP.name, "tokenizer.json", revision=SIGLIP.revision):
    SIGLIP.pretrained("AutoConfig"), SIGLIP.pretrained("PreTrainedTokenizerFast")
"""


def pytest_configure():
    """The Hub's models are fetched first, so that no test downloads weights. The others come with the test data."""
    if "HF_HUB_OFFLINE" not in os.environ:
        subprocess.run([sys.executable, "-c", _FETCH_FROM_HUB], cwd=REPOSITORY, check=False)
    os.environ["HF_HUB_OFFLINE"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):
        constants.HF_HUB_OFFLINE = True
    if (DATA / "weights").is_dir():
        os.environ.setdefault("URBANLOC_MODELS", str(DATA / "weights"))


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
def new_database(stores):
    """On the shared server, but owned by an ordinary role, as on a server that someone else runs."""

    def run(statement):
        stores.db.connection.execute(statement)

    names = []
    run("create database with_extensions")
    blank = Database(make_conninfo(stores.db.url, dbname="with_extensions"))
    blank.connection.execute("create extension postgis; create extension vector")
    blank.close()

    def create():
        names.append(name := f"restored{len(names)}")
        run(f"create role {name} login createrole password 'a secret'")
        run(f"create database {name} owner {name} template with_extensions")
        return make_conninfo(stores.db.url, user=name, password="a secret", dbname=name)

    return create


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


@pytest.fixture
def viewer(workspace):
    """The headers of a viewer's token. While it exists, every build runs the stage `blur`."""
    yield {"Authorization": f"Bearer {workspace.tokens.add('viewer')}"}
    workspace.tokens.revoke("viewer")


@pytest.fixture(scope="session")
def data():
    """Public data sets, which are not part of the project."""
    if not DATA.is_dir():
        pytest.skip(f"no public test data in {DATA}; set URBANLOC_TEST_DATA")
    return DATA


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
        with pool.stores_here() as stores:
            for item in items:
                with pool._working_here:
                    outcome = attempt(function, stores, item)
                yield item, outcome

    monkeypatch.setattr(WorkerPool, "map", run_here)
