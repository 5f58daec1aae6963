"""A server that an administrator runs, with urbanloc's owner as an ordinary role."""

import itertools
import socket
from importlib.resources import files

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.ingest.photos.make import street
from urbanloc import Workspace
from urbanloc.errors import QueryError, SetupError
from urbanloc.storage import schema
from urbanloc.storage.embedded import EmbeddedServer

_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(workspace, tmp_path_factory):
    started = EmbeddedServer(tmp_path_factory.mktemp("server"), idle_seconds=0.2)
    with psycopg.connect(started.url, autocommit=True) as admin:
        admin.execute("create extension postgis; create extension vector")
    yield started
    started.close()


@pytest.fixture
def new_database(server):
    """Returns its owner's URL, and runs `then` in it as the administrator."""

    def create(rights="", options="template postgres", then="select"):
        name = f"city{next(_numbers)}"
        administer(server, f"create role {name} login password 'secret' {rights}")
        administer(server, f"create database {name} owner {name} {options}")
        administer(server, then.format(name=name), dbname=name)
        return make_conninfo(server.url, user=name, password="secret", dbname=name)

    return create


def administer(server, statement, dbname="template1"):
    with psycopg.connect(server.url, dbname=dbname, autocommit=True) as admin:
        admin.execute(statement)


def user_of(workspace):
    return workspace.sql("select current_user::text").iloc[0, 0]


def test_an_owner_who_may_create_roles(new_database, tmp_path):
    url = new_database("createrole", then="revoke connect on database {name} from public")
    with Workspace(tmp_path / "home", database_url=url) as opened:
        opened.region("a").ingest_photos(street(tmp_path / "photos", 2))
        assert user_of(opened).startswith("urbanloc_reader")
        with psycopg.connect(opened.read_only_url()) as reader:
            assert reader.execute("select count(*) from cameras").fetchone() == (2,)
    assert not (tmp_path / "home/postgres").exists()


def test_an_owner_who_may_not_still_only_reads_until_given_the_right(server, new_database, tmp_path):
    with Workspace(tmp_path, database_url=new_database()) as opened:
        opened.add_region("a")
        for statement in ("delete from urbanloc.region", "commit; delete from urbanloc.region"):
            with pytest.raises(QueryError):
                opened.sql(statement)
        assert len(opened.regions()) == 1
        with pytest.raises(SetupError, match="CREATEROLE"):
            opened.read_only_url()
        administer(server, f"alter role {user_of(opened)} createrole")
        assert "urbanloc_reader" in opened.read_only_url()
        assert opened.sql("select * from objects").empty


def test_a_server_that_does_not_admit_the_reader(server, new_database, tmp_path):
    url = new_database("createrole")
    with Workspace(tmp_path, database_url=url) as opened:
        administer(server, f"alter role {user_of(opened)} nologin")
        owner = user_of(opened)
        assert owner.startswith("city")
    superuser = make_conninfo(server.url, dbname=owner)
    with Workspace(tmp_path, database_url=superuser) as opened, pytest.raises(SetupError, match=r"pg_hba\.conf"):
        opened.sql("select 1")


@pytest.mark.parametrize(
    ("options", "advice"),
    [("", "CREATE EXTENSION postgis"), ("template template0 encoding 'SQL_ASCII' locale 'C'", "ENCODING 'UTF8'")],
)
def test_a_database_that_is_not_ready_says_what_it_needs(new_database, tmp_path, options, advice):
    with pytest.raises(SetupError, match=advice):
        Workspace(tmp_path, database_url=new_database(options=options))


def test_a_failed_migration_leaves_the_users_own_tables_and_nothing_else(server, new_database, tmp_path):
    url = new_database(then="create table objects as select 7 as mine; grant select on objects to {name}")
    with pytest.raises(SetupError, match='"objects" already exists'):
        Workspace(tmp_path, database_url=url)
    with psycopg.connect(url) as owner:
        assert owner.execute("select mine, to_regnamespace('urbanloc') from objects").fetchall() == [(7, None)]


def test_an_older_database_is_upgraded_and_a_newer_one_refused(new_database, tmp_path, monkeypatch):
    url = new_database("createrole")
    with monkeypatch.context() as older:
        older.setattr(schema, "_is_script", lambda name: name.startswith("0001"))
        with Workspace(tmp_path, database_url=url) as opened:
            opened.add_region("old")
    with Workspace(tmp_path, database_url=url) as opened:
        assert opened.region("old").layer("objects").empty
    with psycopg.connect(url) as owner:
        owner.execute("insert into urbanloc.migration (number) values (9999)")
    with pytest.raises(SetupError, match="newer urbanloc"):
        Workspace(tmp_path, database_url=url)


def test_no_two_migrations_share_a_number():
    numbers = [file.name[:4] for file in (files("urbanloc.storage") / "migrations").iterdir()]
    assert len(set(numbers)) == len(numbers)


def test_connection_errors_keep_the_password_to_themselves(server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable = f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/city"
        for url in (unreachable, make_conninfo(server.url, password="hunter2"), "postgres me hunter2"):
            with pytest.raises(SetupError) as caught:
                Workspace(tmp_path, database_url=url)
            assert "hunter2" not in str(caught.value)
