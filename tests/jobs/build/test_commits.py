"""Results are committed by the batch, and a fault of a GPU is none of a unit's."""

from types import SimpleNamespace

import pytest

from tests.ingest.photos.make import street
from urbanloc.jobs.build import execute, run, stage_run
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Output

PHOTOS = 16


@pytest.fixture
def build(region, tmp_path, in_process, monkeypatch):
    """Builds the stage `features` alone, as one batch, with the given function of a photo's number."""
    region.ingest_photos(street(tmp_path / "photos", PHOTOS))
    ids = sorted(region.layer("cameras").id)
    monkeypatch.setattr(stage_run, "MIN_ROUNDS", 1)
    monkeypatch.setattr(run, "threads", SimpleNamespace(count=lambda: 1))
    monkeypatch.setattr(run, "stages_for", lambda _: STAGES[:1])

    def with_function(compute):
        monkeypatch.setattr(
            "urbanloc.jobs.stages.features.compute", lambda task: compute(ids.index(task.unit.image_id))
        )
        return region.build("poses")

    return with_function


def commits(stores, region):
    """How many results each transaction wrote."""
    query = (
        "select count(*) from result join unit on unit.id = unit_id where region_id = %s "
        "group by result.xmin::text order by 1 desc"
    )
    return [count for (count,) in stores.db.connection.execute(query, [region._record.id])]


def test_a_batch_is_one_announcement_and_one_commit(build, region, stores, monkeypatch):
    announcements, announce = [], stores.blobs._announce
    monkeypatch.setattr(stores.blobs, "_announce", lambda *keys: (announcements.append(keys), announce(*keys)))
    assert build(lambda number: Output(bytes([number // 2]))).stages[0].built == PHOTOS
    assert (commits(stores, region), list(map(len, announcements))) == ([PHOTOS], [PHOTOS])
    assert [stores.blobs.get(key) for key in announcements[0]] == [bytes([number // 2]) for number in range(PHOTOS)]
    loose = stores.db.connection.execute("select from loose_blob where key = any(%s)", [list(announcements[0])])
    assert loose.fetchall() == []


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: Output(summary={"refused by jsonb": float("nan")})])
def test_a_unit_that_fails_or_cannot_be_stored_fails_alone(build, region, stores, fault):
    report = build(lambda number: fault() if number == 5 else Output(bytes([number])))
    assert (report.stages[0].built, report.stages[0].failed, len(report.failures)) == (PHOTOS - 1, 1, 1)
    assert sum(commits(stores, region)) == PHOTOS - 1


def test_a_large_batch_is_committed_in_parts_which_outlast_an_interruption(build, region, stores, monkeypatch):
    def interrupted(number):
        if number == 11:
            raise KeyboardInterrupt
        return Output(bytes([number]))

    monkeypatch.setattr(execute, "COMMIT_BYTES", 5)
    with pytest.raises(KeyboardInterrupt):
        build(interrupted)
    assert commits(stores, region) == [5, 5]
    assert build(lambda number: Output(bytes([number]))).stages[0].built == PHOTOS - 10


def test_a_stage_asks_for_a_gpu_only_if_it_runs_a_model():
    def on_gpu(**settings):
        return {stage.name for stage in STAGES if stage.uses_gpu(parse_settings(settings))}

    learned = on_gpu(features="aliked", matcher="lightglue")
    assert learned - on_gpu(features="sift") == {"features", "match"}
    assert {"detect", "verify"} <= learned - on_gpu(detector="none")
