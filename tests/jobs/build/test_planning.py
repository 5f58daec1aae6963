"""A stage is planned again whenever what it reads has changed, and only then."""

import re

import pytest
from psycopg import sql

from tests.ingest.photos.make import street
from urbanloc.jobs.build import plan
from urbanloc.jobs.build.plan import plan_parameters, plan_query
from urbanloc.jobs.stages.pipeline import STAGES


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.name)
def test_every_table_that_a_plan_reads_is_watched_or_holds_results(stage, stores, new_region):
    parameters = plan_parameters(new_region(crs="EPSG:32632")._record, stage)
    with stores.db.transaction():
        stores.db.execute(sql.SQL("explain {}").format(plan_query(stage)), **parameters)
        tables = stores.db.connection.execute(
            """
            select relname,
                exists (select from pg_trigger where tgrelid = relation and tgname = 'note_update')
                or exists (select from pg_attribute where attrelid = relation and attname = 'result_id' and attnotnull)
            from pg_locks join pg_class on pg_class.oid = relation
            where pid = pg_backend_pid() and relkind = 'r' and relnamespace = 'urbanloc'::regnamespace
            """
        ).fetchall()
    assert tables
    # A source's kind never changes, and its rows are watched.
    assert {name for name, is_covered in tables if not is_covered} <= {"unit", "result", "source"}


def test_only_a_change_has_a_stage_planned_again(region, stores, tmp_path, monkeypatch, in_process):
    planned = []
    monkeypatch.setattr(plan, "plan_query", lambda stage: planned.append(stage.name) or plan_query(stage))

    def planned_by_a_build():
        planned.clear()
        report = region.build(only="poses")
        return planned, report.stages[0].up_to_date

    region.ingest_photos(street(tmp_path / "photos", 3))
    everything = ["features", "match", "reconstruct", "align"]
    assert planned_by_a_build() == (everything, 0)
    assert planned_by_a_build() == ([], 3)
    mine = [region._record.id]
    stores.db.connection.execute("update unit set built_from = null where region_id = %s and stage = 'match'", mine)
    assert planned_by_a_build() == ([], 3)  # The same matches came of it.
    stores.db.connection.execute(
        "update unit set built_from = null, result_id = null where region_id = %s and stage = 'match'", mine
    )
    assert planned_by_a_build() == (["reconstruct", "align"], 3)
    stores.db.connection.execute("delete from image where id = (select max(id) from image where region_id = %s)", mine)
    assert any(re.search("images.* changed", reason) for reason in region.plan().stages[1].stale)
    assert planned_by_a_build() == (everything, 2)
