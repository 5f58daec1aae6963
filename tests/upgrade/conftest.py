"""What the release left on a user's disk, opened by today's code. `make_fixture.py` says what it holds."""

import json
import re
import shutil
import tarfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

from tests.ingest.mapillary.service import LAT, LON, TOKEN, Service
from urbanloc import Workspace

MADE_IN = "/tmp/urbanloc-format-1"
MAPILLARY_IMAGES = 3


@dataclass
class Upgraded:
    origin: str
    """`workspace` or `backup`."""
    workspace: Workspace
    files: Path
    released_rows: dict[str, list[dict]]
    opened_rows: dict[str, list[dict]]
    """The same views, straight after the upgrade."""


@pytest.fixture(scope="module")
def mapillary():
    """Serves what the release fetched, and one new image."""
    service = Service()
    for _ in range(MAPILLARY_IMAGES + 1):
        service.add()
    service.features.append((LON, LAT, {"id": 55, "value": "object--bench"}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAPILLARY_TOKEN", TOKEN)
        patch.setenv("URBANLOC_MAPILLARY_GRAPH_URL", service.url)
        patch.setenv("URBANLOC_MAPILLARY_TILES_URL", service.url)
        yield service
    service.close()


@pytest.fixture(scope="module", params=["workspace", "backup"])
def upgraded(request, tmp_path_factory, mapillary):
    root, origin = tmp_path_factory.mktemp("release"), request.param
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    if origin == "backup":
        shutil.rmtree(root / "workspace")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as opened:
        for name in ("URBANLOC_DATABASE_URL", "URBANLOC_STORE", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setenv("URBANLOC_IDLE_SECONDS", "2")
        workspace = opened.enter_context(Workspace(root / "workspace"))
        if origin == "backup":
            assert workspace.restore(root / "backup").complete
        released = parse((root / f"{origin}.json").read_text())
        rows = {view: read_view(workspace, view) for view in released}
        relocate(workspace, root)
        yield Upgraded(origin, workspace, root / "files", released, rows)


def parse(text):
    """The last digits of a distance that a view computes depend on the machine."""
    return json.loads(text, parse_float=lambda digits: float(f"{float(digits):.12g}"))


def read_view(workspace, view):
    return [parse(row) for row in workspace.sql(f"select to_jsonb(v)::text as row from {view} v order by id")["row"]]


def relocate(workspace, root):
    """Points every stored path at the unpacked archive, whichever table holds it now, and fires no trigger."""
    password = (workspace.home / "postgres/password").read_text()
    find_columns = """
        select table_name, column_name, data_type
        from information_schema.columns join information_schema.tables using (table_schema, table_name)
        where table_schema = 'urbanloc' and table_type = 'BASE TABLE'
          and data_type in ('text', 'jsonb') and is_generated = 'NEVER'
    """
    replace = sql.SQL(
        "update urbanloc.{table} set {column} = regexp_replace({column}::text, %(old)s, %(new)s, 'g')::{type} "
        "where {column}::text ~ %(old)s"
    )
    # An upload's path holds the path that its files came from, which must stay.
    paths = {"old": f'(^|"){re.escape(MADE_IN)}', "new": rf"\1{root}"}
    with psycopg.connect(workspace.read_only_url(), user="urbanloc", password=password) as owner:
        owner.execute("set session_replication_role = replica")
        for table, column, kind in owner.execute(find_columns).fetchall():
            names = {"table": sql.Identifier(table), "column": sql.Identifier(column), "type": sql.Identifier(kind)}
            owner.execute(replace.format(**names), paths)
