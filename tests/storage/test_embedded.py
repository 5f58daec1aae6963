import fcntl
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.jobs.refresh.street import CRS, SIGNS, Street
from urbanloc import Workspace
from urbanloc.errors import SetupError
from urbanloc.storage import programs

SQL = [sys.executable, "-m", "urbanloc", "sql", "--csv", "select count(*) from cameras"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_stopped(home):
    with (home / "postgres/keeper.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def server_of(home):
    return psutil.Process(int((home / "postgres/data/postmaster.pid").read_text().split()[0]))


@pytest.fixture(autouse=True)
def quick_to_stop(workspace, monkeypatch):
    monkeypatch.setenv("URBANLOC_IDLE_SECONDS", "0.2")


@pytest.fixture(scope="module")
def home(workspace, tmp_path_factory):
    """In a private folder, under a path longer than a socket's. Its very first command was killed."""
    home = tmp_path_factory.mktemp("private") / ("it's a long name, ü% " * 7).strip()
    home.parent.chmod(0o700)
    environment = os.environ | {"URBANLOC_HOME": str(home), "URBANLOC_IDLE_SECONDS": "0.2"}
    with subprocess.Popen(SQL, env=environment) as first:
        wait_for((home / "postgres/data.new/PG_VERSION").exists)
        first.kill()
    others = [subprocess.Popen(SQL, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    with Workspace(home) as opened:
        opened.add_region("kept")
        assert [other.communicate()[0] for other in others] == ["count\n0\n"] * 2
    return home


def names(workspace):
    return [region.name for region in workspace.regions()]


def test_it_runs_while_a_client_is_open_then_stops_and_starts_again(home):
    with Workspace(home) as opened:
        server = server_of(home)
        time.sleep(0.8)
        assert names(opened) == ["kept"]
        assert server.is_running()
    wait_for(lambda: is_stopped(home))
    assert not (home / "postgres/data/postmaster.pid").exists()
    with Workspace(home) as opened:
        assert names(opened) == ["kept"]


def test_it_is_private_and_not_run_by_root(home):
    with Workspace(home) as opened:
        server = server_of(home)
        assert server.uids().effective != 0
        assert opened.sql("show listen_addresses").iloc[0, 0] == ""
        assert (home / "postgres").stat().st_mode & 0o077 == 0
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(opened.read_only_url(), user="urbanloc", password="guess")


def test_it_recovers_from_a_crash(home):
    with Workspace(home):
        server = server_of(home)
        for process in (server.parent(), server):
            process.kill()
    wait_for(lambda: is_stopped(home))
    with Workspace(home) as opened:
        assert names(opened) == ["kept"]


def test_a_copy_of_a_workspace_in_use_has_a_server_of_its_own(home, tmp_path):
    with Workspace(home) as original:
        shutil.copytree(home, tmp_path / "copy")
        (tmp_path / "copy/postgres/data").chmod(0o755)
        with Workspace(tmp_path / "copy") as copy:
            copy.add_region("new")
            assert (names(original), names(copy)) == (["kept"], ["kept", "new"])
            server = server_of(tmp_path / "copy")
            shutil.rmtree(tmp_path / "copy", ignore_errors=True)  # The server notices, and tidies up too.
    server.wait(60)


@as_root
def test_an_ordinary_user_runs_it_and_root_leaves_the_workspace_theirs():
    user = pwd.getpwnam("daemon")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user.pw_uid, user.pw_gid)
        home = Path(folder, "workspace")
        variables = {"HOME": folder, "URBANLOC_HOME": str(home), "URBANLOC_CACHE": str(programs.cache_folder())}

        def run(command):
            identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, **identity)

        if run(["env", sys.executable, "-c", "import urbanloc"]).returncode:
            pytest.skip("this Python or this checkout is private to root")
        done = run(SQL)
        assert done.stdout == "count\n0\n", done.stderr
        wait_for(lambda: is_stopped(home))
        with Workspace(home):
            assert server_of(home).uids().effective == user.pw_uid
        wait_for(lambda: is_stopped(home))
        assert {path.stat().st_uid for path in home.rglob("*")} == {user.pw_uid}


def test_a_server_that_cannot_start_says_why(tmp_path):
    (tmp_path / "postgres/data").mkdir(parents=True)
    with pytest.raises(SetupError, match=r"did not start.*postgresql\.conf.*server\.log"):
        Workspace(tmp_path)


def test_a_home_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=r"file.*URBANLOC_HOME"):
        Workspace(tmp_path / "file")


def test_a_build_starts_a_killed_server_again(home, tmp_path, in_process, monkeypatch):
    monkeypatch.setattr("urbanloc.jobs.outage.PAUSE_SECONDS", 0)
    monkeypatch.setattr("urbanloc.jobs.outage.PATIENCE_SECONDS", 30)
    (street := Street(tmp_path)).drive(1), street.write_register()
    killed = []

    def kill_once(stage, done, _):
        if stage == "features" and done and not killed:
            killed.append(server := server_of(home))
            server.kill()
            wait_for(lambda: is_stopped(home))

    with Workspace(home, progress=kill_once) as opened:
        url = opened.read_only_url()
        street.ingest(town := opened.add_region("town", crs=CRS))
        assert not town.build().failures
        assert killed != [] and len(town.layer("objects")) == SIGNS
        assert opened.read_only_url() == url, "workers find the new server where the old one was"
        town.remove()


def test_no_process_of_the_server_can_take_the_machines_memory(home):
    with Workspace(home) as opened:
        if sys.platform == "linux":
            limits = Path(f"/proc/{server_of(home).pid}/limits").read_text()
            allowed = int(limits.partition("Max data size")[2].split()[0])
            assert allowed == max(2**31, psutil.virtual_memory().total // 16)
        assert names(opened) == ["kept"]
