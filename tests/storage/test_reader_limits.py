"""What a user of SQL cannot do: on the embedded server, and on servers that deploy/database.sql has prepared."""

import os
import subprocess
import tracemalloc
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from urbanloc import Workspace
from urbanloc.errors import QueryError
from urbanloc.storage import embedded, programs, readonly
from urbanloc.storage.database import query

SCRIPT = Path(__file__).parents[2] / "deploy/database.sql"
HARMFUL_CALLS = [
    "select pg_advisory_lock(hashtext('urbanloc.build'), 1)",
    "select PG_TRY_ADVISORY_XACT_LOCK_SHARED(7)",
    "select (7::bigint).pg_advisory_lock",
    "select pg_logical_emit_message(false, 'a', 'b')",
    "select query_to_xml('select pg_logical_' || 'emit_message(false, ''a'', ''b'')', true, true, '')",
    "select lo_from_bytea(0, 'data')",
    "select pg_notify('a', 'b')",
    "select txid_current()",
    "select pg_cancel_backend(0)",
]


def run_script(url, database):
    psql = programs.installed("postgis", embedded.PACKAGES) / "bin/psql"
    command = [psql, "--no-psqlrc", "-v", f"database={database}", "--file", SCRIPT, url]
    return subprocess.run(command, env=os.environ | {"DATABASE_PASSWORD": "it's"}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def server(workspace, tmp_path_factory):
    """Its superuser is not called urbanloc, which leaves that name to the script."""
    started = embedded.EmbeddedServer(tmp_path_factory.mktemp("server"), idle_seconds=0.2)
    with psycopg.connect(started.url, autocommit=True) as first:
        first.execute("create role boss login superuser password 'secret'")
        first.execute("create role admin login createdb createrole password 'secret'")
    url = make_conninfo(started.url, user="boss", password="secret")
    with psycopg.connect(url, autocommit=True) as boss:
        boss.execute("alter role urbanloc rename to first")
    yield url
    started.close()


def opened_as_owner(server, database, home):
    return Workspace(home, database_url=make_conninfo(server, user="urbanloc", password="it's", dbname=database))


@pytest.fixture(scope="module")
def managed(server, tmp_path_factory):
    """Its administrator is no superuser. Hosts such as RDS let one create PostGIS, which here takes the superuser."""
    admin = make_conninfo(server, user="admin")
    assert 'permission denied to create extension "postgis"' in run_script(admin, "managed").stderr
    with psycopg.connect(server, dbname="managed", autocommit=True) as boss:
        boss.execute("create extension postgis; create extension vector")
    done = run_script(admin, "managed")
    assert done.returncode == 0 and "temp_file_limit" in done.stderr and "WAL" in done.stderr, done.stderr
    with opened_as_owner(server, "managed", tmp_path_factory.mktemp("managed")) as opened:
        yield opened


@pytest.fixture(scope="module")
def own(server, managed, tmp_path_factory):
    done = run_script(server, "own")
    assert (done.returncode, "WARNING" in done.stderr) == (0, False), done.stderr
    with opened_as_owner(server, "own", tmp_path_factory.mktemp("own")) as opened:
        yield opened


@pytest.mark.parametrize("kind", ["workspace", "own", "managed"])
def test_a_query_can_take_no_lock_and_write_nothing(request, kind, tmp_path):
    opened = request.getfixturevalue(kind)
    for statement in HARMFUL_CALLS:
        with pytest.raises(QueryError, match="only read"):
            opened.sql(statement)
    with pytest.raises(QueryError):
        opened.sql("explain analyze create temporary table mine as select 1")
    region = opened.add_region("picked", crs="EPSG:25832")
    with pytest.raises(QueryError, match="pg_advisory_lock"):
        region.export("objects", tmp_path / "a.csv", where="(select pg_advisory_lock(7)::text) = ''")
    region.remove()


@pytest.mark.parametrize("kind", ["workspace", "own"])
def test_the_login_is_limited_too_and_cannot_lift_its_limits(request, kind):
    opened = request.getfixturevalue(kind)
    with psycopg.connect(opened.read_only_url(), autocommit=True) as reader:
        reader.execute("set default_transaction_read_only = off")
        lifts = ["set temp_file_limit = -1", "alter role current_user reset temp_file_limit"]
        for statement in [*HARMFUL_CALLS, *lifts, "create temporary table mine ()"]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                reader.execute(statement)
        assert reader.execute("show temp_file_limit").fetchone() == ("2GB",)
        assert (
            reader.execute(query("reader.callable").format(functions=query("reader.harmful_functions"))).rowcount == 0
        )
        assert reader.execute("select rolconnlimit from pg_roles where rolname = current_user").fetchone() == (40,)


def test_a_large_sort_stops_at_the_limit_that_an_administrator_chose(server, own):
    with psycopg.connect(server, autocommit=True) as boss:
        role = own.sql("select current_user::text").iloc[0, 0]
        boss.execute(f"alter role {role} set temp_file_limit = '1MB'; alter role {role} set work_mem = '1MB'")
        own.read_only_url()
        with pytest.raises(QueryError, match=r"too large.*temp_file_limit"):
            own.sql("select n from (select generate_series(1, 1000000)) numbers (n) order by n % 7")
        boss.execute(f"alter role {role} reset all")


def test_a_build_ends_a_login_that_holds_its_lock(managed, in_process):
    region = managed.add_region("town", crs="EPSG:25832")
    with psycopg.connect(managed.read_only_url(), autocommit=True) as reader:
        reader.execute("select pg_advisory_lock(hashtext('urbanloc.build'), %s)", [region._record.id])
        assert not region.build().failures


@pytest.mark.parametrize(
    "statement",
    [
        "select repeat(repeat('x', 1000), 30000)",
        "select repeat(repeat('x', 1000), 30000)::integer",
        "select repeat(repeat('x', 1000), case when n > 300 then 30 else 0 end) from generate_series(1, 1300) n",
        "select array_fill(1e100000, array[300])",
    ],
)
def test_a_large_value_or_message_is_refused_before_it_has_arrived(stores, statement):
    limits = readonly.Limits(batch_bytes=10**6)
    with pytest.raises(QueryError, match="1,000,000 bytes"), readonly.ask(stores.db, statement, None, limits) as answer:
        list(answer.rows)


def test_wide_rows_stream_in_small_batches(workspace):
    tracemalloc.start()
    with workspace.stream("select repeat(repeat('x', 1000), 500) from generate_series(1, 100)") as answer:
        assert sum(len(text) for (text,) in answer.rows) == 50_000_000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000_000


def test_an_answer_that_is_kept_whole_has_a_limit(workspace, monkeypatch):
    monkeypatch.setattr(readonly, "KEPT_BYTES", 10**7)
    with pytest.raises(QueryError, match="row by row"):
        workspace.sql("select generate_series(1, 10000000000)")
