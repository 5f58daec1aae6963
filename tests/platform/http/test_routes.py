import csv
import io
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from tests.platform.http.serving import served
from urbanloc import Workspace
from urbanloc.platform.http.routes import sql


def ask(client, query, format="json", params=None):
    return client.post("/sql", params={"format": format}, json={"query": query, "params": params})


def test_regions_are_listed_and_described(service, new_region):
    region = new_region(bbox=(11.5, 48.1, 11.6, 48.2))
    assert region.name in [found["name"] for found in service.get("/regions").json()]
    assert service.get(f"/regions/{region.name}").json()["crs"] == "EPSG:32632"
    missing = service.get("/regions/atlantis")
    assert missing.status_code == 404 and "There is no region 'atlantis'" in missing.json()["detail"]


def test_sql_keeps_values_and_text_as_they_are(service):
    text = '=1+1, "Straße"\n\'; drop table region; --'
    query = "select %s as id, -1.5 as id, 'nan'::float, null::geometry, st_point(1, 2), date '2026-01-02'"
    table = ask(service, query, params=[text]).json()
    assert table["columns"][:2] == ["id", "id"] and table["types"][4] == "geometry"
    assert table["rows"] == [[text, -1.5, None, None, "POINT (1 2)", "2026-01-02"]]
    _, row = csv.reader(io.StringIO(ask(service, query, "csv", [text]).text))
    assert row[:2] == [f"'{text}", "-1.5"]
    assert ask(service, "select 1 as one where false").json() == {"columns": ["one"], "types": ["int4"], "rows": []}
    assert ask(service, "explain select 1").json()["columns"] == ["QUERY PLAN"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("delete from urbanloc.region", "only read"),
        ("select * from urbanloc.reader", "only read"),
        ("select pg_read_file('postgresql.conf')", "only read"),
        ("select 1; select 2", "multiple commands"),
        ("select 1\0 + 1", "query"),
        ("/* */ DO $$ begin perform 1; exception when query_canceled then null; end $$", "DO"),
        ("select (repeat('[', 3000) || repeat(']', 3000))::jsonb", "Cast it to text"),
        ("copy (select 1) to stdout", "COPY"),
        ("select 'CIRCULARSTRING(0 0, 1 1, 2 0)'::geometry", "ST_AsText"),
        ("select repeat(repeat('x', 1000), 40000)", "32,000,000 bytes"),
        ("select pg_advisory_lock(7)", "only read"),
        ("select generate_series(1, 1001)", "limit of 1,000 rows"),
        ("select repeat('x', 100000) from generate_series(1, 20)", "1,000,000 characters"),
    ],
)
def test_sql_refuses_and_never_cuts_an_answer_short(service, monkeypatch, query, cause):
    monkeypatch.setattr(sql, "MAX_ROWS", 1000)
    monkeypatch.setattr(sql, "MAX_CHARACTERS", 10**6)
    for format in ("json", "csv"):
        reply = ask(service, query, format)
        assert (reply.status_code, cause in reply.json()["detail"]) == (400, True), reply.text
    assert len(ask(service, "select generate_series(1, 1000)").json()["rows"]) == 1000


def test_a_query_that_is_sent_wrongly_is_told_how(service):
    assert "do not suit" in ask(service, "select %s", params={"one": 1}).json()["detail"]
    assert "Content-Type" in service.post("/sql", data={"query": "select 1"}).json()["detail"]


def test_the_timeout_is_for_the_whole_answer_and_a_query_cannot_lift_it(service, monkeypatch):
    monkeypatch.setattr(sql, "TIMEOUT_S", 0.5)
    query = (
        "select set_config('statement_timeout', '0', false), pg_sleep(case when n = 6000 then 60 else 0 end) "
        "from generate_series(1, 6000) n"
    )
    assert "statement timeout" in ask(service, query).json()["detail"]


def test_many_requests_at_once_share_the_connections(service, new_region):
    names = [new_region(bbox=(11.5, 48.1, 11.6, 48.2)).name for _ in range(3)] * 20
    with ThreadPoolExecutor(len(names)) as pool:
        assert list(pool.map(lambda name: service.get(f"/regions/{name}").json()["name"], names)) == names


def test_the_service_outlives_its_database(tmp_path, workspace):
    with served(partial(Workspace, tmp_path)) as client:
        assert client.get("/regions").json() == []
        pid_file = tmp_path / "postgres/data/postmaster.pid"
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
        while pid_file.exists():
            time.sleep(0.02)
        assert client.get("/healthz").json() == {"status": "ok"}
        assert ask(client, "select count(*) from objects").json()["rows"] == [[0]]


def test_without_a_replica_it_is_ready_for_all_but_photos(workspace):
    with served(localizers=SimpleNamespace(count=1, are_up=lambda: False)) as client:
        assert [client.get(f"/healthz{query}").status_code for query in ("", "?replicas=false")] == [503, 200]


def test_without_a_database_it_says_to_try_again(tmp_path):
    with served(partial(Workspace, database_url=f"postgresql://u:secret@/db?host={tmp_path}")) as client:
        health, regions = client.get("/healthz"), client.get("/regions")
    assert health.status_code == regions.status_code == 503 and regions.headers["Retry-After"]
    assert health.json()["detail"] == "The database does not answer." and "secret" not in regions.text
