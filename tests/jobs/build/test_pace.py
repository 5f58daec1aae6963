from datetime import UTC, datetime

from urbanloc.jobs.build import pace
from urbanloc.jobs.queue.records import Job
from urbanloc.jobs.stages.pipeline import STAGES, stages_for
from urbanloc.storage.work import OVERALL


def test_a_long_build_tells_the_time_left_in_all_its_stages(monkeypatch):
    """Each photo takes ten times a stage's usual cost, so the first estimate is already right."""
    told, passed_on, now, stages = [], [], [0.0], stages_for(["poses"])
    monkeypatch.setattr(pace.log, "info", lambda message, *values: told.append(message % values))
    progress = pace.Pace(stages, lambda *step: passed_on.append(step), lambda: now[0])
    for stage in stages:
        progress.expect(stage, 1000)
        for done in range(10, 1001, 10):
            now[0] += round(100 * pace.COST_S[stage.name])
            progress.advance(stage, done, 1000, done)
    progress.end()
    overall = [(done, total) for label, done, total in passed_on if label == OVERALL]
    assert overall[0][0] in range(pace.ESTIMATE_SECONDS, 30) and overall[-1] == (round(now[0]),) * 2
    assert all(abs(total - now[0]) <= 2 for _, total in overall)
    assert passed_on[:2] == [("features", 10, 1000), ("features", 20, 1000)]
    assert told[0].startswith("After 60 s, the build is about 3% done, with about 32 min left. It is in features: 150")
    assert pace.COST_S.keys() == {stage.name for stage in STAGES}
    assert len(told) <= now[0] / pace.LOG_SECONDS


def test_a_running_job_has_the_time_left():
    steps = [{"stage": OVERALL, "done": 20, "total": 50}, {"stage": "match", "done": 1, "total": 9}]
    fields = dict.fromkeys(Job.model_fields) | {"id": 1, "region": "town", "kind": "build", "attempts": 1}
    fields |= {"submitted_at": datetime.now(UTC), "progress": steps, "call": {"method": "build"}}
    left = [Job(**fields | {"status": status}).model_dump()["seconds_left"] for status in ("running", "failed")]
    assert left == [30, None]
