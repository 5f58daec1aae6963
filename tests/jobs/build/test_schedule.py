"""Stages overlap, and tiles are handed out by size."""

import threading
from functools import partial

import pytest

from tests.ingest.photos.make import street
from tests.jobs.build.test_build import SETTINGS, files  # noqa: F401
from urbanloc.errors import SetupError
from urbanloc.jobs.build import run, stage_run
from urbanloc.jobs.stages import reconstruct
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Output
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.vision.sfm import partitioning

RESULTS = """
    select stage, key, digest from unit join result on result.id = result_id
    where region_id = %s and stage in ('match', 'reconstruct') order by 1, 2
"""


@pytest.fixture
def two_chains(region, tmp_path, in_process, viewer, monkeypatch):
    """A region whose build is `features`, then `match`, and beside them `blur`. Returns the events of their calls."""
    region.ingest_photos(street(tmp_path / "photos", 2))
    monkeypatch.setattr(run, "stages_for", lambda _: [s for s in STAGES if s.name in ("features", "match", "blur")])
    monkeypatch.setattr("urbanloc.jobs.build.execute._compute", lambda _, tasks: [Output() for _ in tasks])
    monkeypatch.setattr(WorkerPool, "is_started", True)
    events, run_here = [], WorkerPool.map

    def with_hook(hook):
        def hooked(pool, function, items, count, **_):
            name = (items := list(items))[0].stage
            events.append(f"{name} began")
            hook(name)
            yield from run_here(pool, function, items, count)
            events.append(f"{name} ended")

        monkeypatch.setattr(WorkerPool, "map", hooked)
        return events

    return with_hook


def test_a_stage_waits_only_for_those_that_it_reads(region, two_chains):
    matching = threading.Event()
    events = two_chains(lambda name: {"match": matching.set, "blur": partial(matching.wait, 20)}.get(name, bool)())
    report = region.build()
    assert [(stage.stage, stage.built) for stage in report.stages] == [("features", 2), ("match", 1), ("blur", 2)]
    assert events.index("features ended") < events.index("match began") < events.index("blur ended")


def test_a_fatal_error_in_one_stage_ends_the_build(region, two_chains, stores):
    def fail(name):
        if name == "match":
            raise SetupError("no CPUs")

    two_chains(fail)
    with pytest.raises(SetupError, match="no CPUs"):
        region.build()
    query = "select count(published_id) from unit where region_id = %s"
    assert stores.db.connection.execute(query, [region._record.id]).fetchone() == (0,)


def test_a_crowded_tile_goes_first_in_parts_which_give_the_same_result(region, files, stores, in_process, monkeypatch):  # noqa: F811
    def build_again():
        mine = [region._record.id]
        forget = "update unit set built_from = null, result_id = null where region_id = %s and stage ~ 'match|recon'"
        stores.db.connection.execute(forget, mine)
        handed.clear()
        return region.build("poses"), stores.db.connection.execute(RESULTS, mine).fetchall()

    handed, execute = [], stage_run.execute
    monkeypatch.setattr(stage_run, "execute", lambda stores, job: handed.append(job) or execute(stores, job))
    monkeypatch.setattr(run, "stages_for", lambda _: STAGES[:3])
    monkeypatch.setattr(partitioning.partition, "__defaults__", (15,))
    region.ingest_photos(files.photos)
    region.configure(**SETTINGS)
    _, whole = build_again()
    photos = "select id, (summary ->> 'images')::int from tiles where region = %s and stage = 'match'"
    sizes = dict(stores.db.connection.execute(photos, [region.name]).fetchall())
    order = [sizes[job.unit_ids[0]] for job in handed if job.stage == "match"]
    assert order == sorted(order, reverse=True) and order[0] > order[1]

    monkeypatch.setattr(stage_run, "CROWDED_PHOTOS", order[1])
    monkeypatch.setattr(stage_run, "PART_PHOTOS", order[0] / 3)
    report, in_parts = build_again()
    assert (report.failures, in_parts) == ([], whole)
    jobs = [(job.part and job.part.number, len(job.computed)) for job in handed if job.stage == "reconstruct"]
    assert jobs == [(0, 0), (1, 0), (2, 0), *[(None, 0)] * (len(order) - 1), (None, 3)]

    monkeypatch.setattr(reconstruct, "compute_part", lambda *_: 1 / 0)
    monkeypatch.setattr(reconstruct, "compute", lambda _: Output())
    report, _ = build_again()
    assert (report.stages[2].failed, report.stages[2].built, len(report.failures)) == (1, len(order) - 1, 1)
