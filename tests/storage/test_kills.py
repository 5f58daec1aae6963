"""kill -9 at a chosen step of a command. Kills of builds and of the job runner are tested with those."""

import os
import subprocess
import sys

import pytest

from tests.jobs.refresh.street import CRS, SIGNS, Street, state
from tests.storage.test_embedded import wait_for
from urbanloc import Workspace
from urbanloc.errors import InputError

KILLED = """
import os, pkgutil, sys
from urbanloc import Workspace
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage.work import attempt

WorkerPool.map = lambda pool, function, items, count, **_: ((i, attempt(function, pool._stores, i)) for i in items)
holder, name, argument, action = sys.argv[1:]
original = getattr(holder := pkgutil.resolve_name(holder), name)

def kill_after(*arguments, **options):
    result = original(*arguments, **options)
    if any(argument in str(each) for each in arguments):
        os.kill(os.getpid(), 9)
    return result

workspace = Workspace()
town = workspace.region("town")
setattr(holder, name, kill_after)
exec(action)
"""


def kill(workspace, action, after, argument=""):
    """Runs `action` in a process that is killed once `after` has returned from a call with `argument`."""
    (scratch := workspace.home.with_name("scratch")).mkdir(exist_ok=True)
    url = workspace._session.stores.db.url
    variables = {"URBANLOC_HOME": str(workspace.home), "URBANLOC_DATABASE_URL": url, "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", KILLED, *f"urbanloc.{after}".rsplit(".", 1), argument, action]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == -9, done.stderr
    wait_for(lambda: not list(scratch.glob("urbanloc-*")))


@pytest.fixture(scope="module")
def site(new_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    (street := Street(folder)).drive(1), street.write_register()
    with Workspace(folder / "home", database_url=new_database()) as opened:
        yield opened, street


@pytest.fixture
def town(site, in_process):
    opened, street = site
    if not opened.regions():
        street.ingest(region := opened.add_region("town", crs=CRS))
        region.build()
        region.confirm(region.layer("objects").id[0])
    return opened.region("town")


def test_ingest_and_publishing(site, town):
    (opened, street), before = site, state(town)
    street.drive(2, signs=range(SIGNS + 1))
    ingest = f"town.ingest_photos({str(street.photos)!r})"
    kill(opened, ingest, "storage.blobs.BlobStore.write")
    assert state(town)["objects"] == before["objects"]
    street.ingest(town)
    cameras = town.layer("cameras")
    assert len(cameras) == cameras.name.nunique() == 2 * len(before["cameras"])

    ids, before = set(town.layer("objects").id), state(town)
    kill(opened, "town.build()", "storage.database.Database.execute", "build.flip")
    assert state(town) | {"tiles": before["tiles"]} == before  # That view shows a build's progress.
    wait_for(lambda: not opened._session.stores.db.row("web_map.build", region=town._record.id).is_running)
    assert not town.build().failures
    assert ids < set(town.layer("objects").id) and len(town.layer("reviews")) == 1


def test_export(site, town, tmp_path):
    town.export("cameras", path := tmp_path / "map.gpkg")
    before = path.read_bytes()
    kill(site[0], f"town.export('objects', {str(path)!r})", "jobs.export.tables.export_geopackage")
    wait_for(lambda: list(tmp_path.iterdir()) == [path])
    assert path.read_bytes() == before


def test_backup_and_restore(site, town, new_database, tmp_path):
    opened, place = site[0], str(tmp_path / "backups")
    kill(opened, f"workspace.backup({place!r})", "storage.backup._copy")
    kill(opened, f"workspace.backup({place!r})", "storage.blobs.BlobStore.write", "database.sql.gz")
    with Workspace(tmp_path / "home", database_url=new_database()) as empty:
        with pytest.raises(InputError, match="no finished backup"):
            empty.restore(place)
        assert opened.backup(place).complete

        restore = f"workspace.restore({place!r}, reuse_store=True)"
        kill(empty, restore, "storage.backup._copy")
        kill(empty, restore, "storage.dumps.query", "backup.after_loading")
        assert empty.regions() == []
        kill(empty, restore, "storage.dumps.load")
        assert state(empty.region("town")) == state(town)
        assert empty.sql("select count(*) from reviews").iloc[0, 0] == 1
        assert empty.backup(tmp_path / "again").complete
