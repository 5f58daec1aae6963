from urbanloc.jobs.build import pace


def test_a_long_build_tells_its_stage_and_the_time_left_once_a_minute(monkeypatch):
    told, passed_on, seconds = [], [], iter([0, 0, 30, 600, 630, 1200, 1230, 9000])
    monkeypatch.setattr(pace.log, "info", lambda message, *values: told.append(message % values))
    progress = pace.Pace(["features", "match", "align"], lambda *step: passed_on.append(step), lambda: next(seconds))
    steps = [("features", done, 2) for done in (0, 1, 2)] + [("match", done, 100) for done in (0, 5, 6, 100)]
    for step in steps:
        progress(*step)
    assert passed_on == steps
    assert told == [
        "After 20 min, the build is in stage 2 of 3, match: 5 of 100 done, and about 3.0 h left in this stage."
    ]
