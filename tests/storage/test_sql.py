import geopandas as gpd
import pytest

from tests.ingest.photos.make import street
from urbanloc import Workspace
from urbanloc.errors import QueryError


def test_an_answer_with_a_geometry_is_a_geodataframe(workspace, region, tmp_path):
    region.ingest_photos(street(tmp_path, 3))
    found = workspace.sql("select name, geom, captured_at from cameras where region = %s order by 1;", [region.name])
    assert isinstance(found, gpd.GeoDataFrame)
    assert found.crs.to_epsg() == 4326
    assert found.geom.x.tolist() == pytest.approx([11.5, 11.5001, 11.5002])
    assert str(found.captured_at[2]) == "2024-05-01 10:00:02+00:00"


@pytest.mark.parametrize(
    "statement", ["select 1 -- note", "explain select 1", "show timezone", "values (1)", "select 1 where 'a' like '%'"]
)
def test_any_single_statement_that_reads_is_answered(workspace, statement):
    assert len(workspace.sql(statement)) == 1


@pytest.mark.parametrize(
    "statement",
    [
        "delete from urbanloc.region",
        "update objects set class = 'bench'",
        "drop view cameras cascade",
        "create table mine as select 1",
        "select 1 into mine",
        "with gone as (delete from urbanloc.region returning 1) select * from gone",
        "select 1; commit; delete from urbanloc.region",
        "select * from urbanloc.reader",
        "copy (select 1) to stdout",
    ],
)
def test_nothing_can_be_changed_and_only_views_can_be_read(workspace, new_region, statement):
    region = new_region(crs="EPSG:25832")
    with pytest.raises(QueryError):
        workspace.sql(statement)
    assert region.layer("cameras").empty


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("selec 1", '"selec"'),
        ("select * from object", "The views are: .*objects"),
        ("select colour from objects", '"colour" does not exist'),
        ("select '\udcff'", "UTF-8"),
    ],
)
def test_a_mistake_is_explained_in_the_users_own_words(workspace, statement, cause):
    with pytest.raises(QueryError, match=cause) as caught:
        workspace.sql(statement)
    assert "DECLARE" not in str(caught.value)


def test_a_slow_query_is_stopped(workspace, monkeypatch):
    monkeypatch.setenv("URBANLOC_SQL_TIMEOUT_S", "0.2")
    with Workspace() as impatient, pytest.raises(QueryError, match="timeout"):
        impatient.sql("select pg_sleep(30)")


def test_a_long_answer_streams(workspace):
    with workspace.stream("select generate_series(1, 10000000000)") as answer:
        assert next(answer.rows) == (1,)


def test_every_view_is_commented_and_ready_for_qgis(workspace, stores):
    views = stores.db.rows("schema.views")
    assert {"cameras", "objects", "sightings", "tiles"} <= {view.name for view in views}
    typed = workspace.sql(
        "select f_table_name::text as name from geometry_columns where srid = 4326 and type <> 'GEOMETRY'"
    )
    for view in views:
        with workspace.stream(f"select * from {view.name} limit 0") as answer:
            assert answer.types[0] in ("int4", "int8"), view.name
            assert {"id", "region", "geom"} <= set(answer.columns), view.name
        assert workspace.sql(f"select count(*) = count(distinct id) as ok from {view.name}").ok[0], view.name
        assert view.description, view.name
        assert view.name in typed.name.tolist()
