import json
import signal
import subprocess
import sys

import psycopg
import pytest

from tests.ingest.photos.make import street


def test_help_imports_nothing_heavy(cli):
    imported = {line.split()[-1] for line in cli("--help", PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "psycopg", "pydantic", "ray", "torch"}


def test_from_ingest_to_removal(cli, tmp_path):
    name = "St. Mary's"
    (street(tmp_path, 3) / "[red]bad\x1b.jpg").write_text("not a photo")
    partial = cli("ingest", "photos", name, tmp_path, code=3)
    assert partial.stdout == "3 added, 1 skipped\n"
    assert f"Created the region {name}" in partial.stderr
    assert "[red]bad\ufffd.jpg: it is not a JPEG" in partial.stderr
    cli("region", "set", name, "tile-m=64")
    shown = json.loads(cli("region", "show", name, "--json").stdout)
    assert (shown["images"], shown["crs"], shown["settings"]["tile_m"]) == (3, "EPSG:32632", 64)
    assert name in cli("region", "list").stdout
    (source,) = json.loads(cli("source", "list", name, "--json").stdout)
    assert source["location"] == str(tmp_path)
    assert "--yes" in cli("source", "remove", name, source["id"], code=1).stderr
    assert "--yes" in cli("region", "remove", name, code=1).stderr
    cli("region", "remove", name, "--yes")
    assert "There is no region" in cli("source", "list", name, code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (("region", "add", "a", "--bbox", "11,5;48,1"), {}, "bbox: give numbers with commas"),
        (("region", "show", "../a"), {}, "cannot name a region"),
        (("sql", "drop view cameras"), {}, "can only read"),
        (("sql", "select 1"), {"URBANLOC_CPUS": "many"}, "cpus"),
    ],
)
def test_an_error_is_one_message_and_exit_code_1(cli, arguments, environment, cause):
    done = cli(*arguments, code=1, **environment)
    assert done.stdout == ""
    assert done.stderr.startswith("Error: ")
    assert cause in done.stderr


def test_sql_as_a_table_as_csv_and_as_json(cli):
    query = "select 1 as id, -2.5 as id, '=A1' as text, 'nan'::float8 as x, st_point(11.5, 48.1, 4326) as geom"
    assert cli("sql", query).stdout.splitlines()[2].split()[:3] == ["1", "-2.5", "=A1"]
    assert cli("sql", "--csv", query).stdout == "id,id,text,x,geom\n1,-2.5,'=A1,nan,POINT (11.5 48.1)\n"
    expected = {"id": 1, "id_2": -2.5, "text": "=A1", "x": None, "geom": "POINT (11.5 48.1)"}
    assert json.loads(cli("sql", "--json", query).stdout) == [expected]


def test_db_offers_a_loopback_port_that_needs_the_password_and_only_reads(cli):
    command = [sys.executable, "-m", "urbanloc", "db", "--port", "0"]

    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=interruptible) as process:
        try:
            url = process.stdout.readline().strip()
            with psycopg.connect(url, autocommit=True) as reader:
                assert reader.info.host == "127.0.0.1"
                assert len(reader.execute("select repeat('x', 1000000)").fetchone()[0]) == 10**6
                reader.execute("set default_transaction_read_only = off")
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    reader.execute("create table mine ()")
                assert "Cannot listen on port" in cli("db", "--port", reader.info.port, code=1).stderr
                with pytest.raises(psycopg.OperationalError, match="password"):
                    psycopg.connect(url, password="guess")
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 0
        finally:
            process.kill()
