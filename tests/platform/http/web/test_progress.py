import pytest
import shapely

from urbanloc.jobs.build import progress
from urbanloc.jobs.build.run import exclusively


def test_progress_by_square(service, town, lamp, plan_units, stores, sql, monkeypatch):
    def read():
        return service.get(f"/regions/{town.name}/progress").json()

    def totals():
        return [sum(square[name] for square in read()["squares"]) for name in ("done", "failed", "total")]

    assert read().items() >= {"is_running": False, "built_at": None, "stage": None, "squares": []}.items()
    plan_units("align", done=2, failed=1, waiting=5)
    with exclusively(stores.db, town._record):
        assert (read()["is_running"], read()["stage"], totals()) == (True, "align", [2, 1, 8])
    (failed,) = (square for square in read()["squares"] if square["failed"])
    corners = town._record.frame.from_lonlat(*zip(*failed["corners"], strict=True))
    assert shapely.Polygon(zip(*corners, strict=True)).area == pytest.approx(256**2, rel=1e-3)
    assert failed["error"].startswith("align: ")

    monkeypatch.setattr(progress, "MAX_SQUARES", 4)
    assert len(read()["squares"]) <= 4 and totals() == [2, 1, 8]

    sql(
        "insert into unit (region_id, stage, key, image_id, wanted) select region_id, 'features', id, id, '{}' "
        "from image where region_id = %s",
        [town._record.id],
    )
    assert (read()["stage"], totals()) == ("features", [0, 1, 7]), "photos count in the square where they were taken"
    assert all(square["corners"] for square in read()["squares"])
