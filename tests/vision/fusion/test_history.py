"""What fusion makes of drives on different days."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.changes import ChangingCity, measure
from tests.vision.fusion.street import Drive, StreetObject, furniture, located, observe
from urbanloc.vision.fusion import Points, fuse_detections

OLD = [Drive(day=day) for day in (0, 3, 6)]
HOUR = 1 / 24


def old(**changes):
    return StreetObject(43, 5, when=lambda drive, _: drive < len(OLD), **changes)


def new(x=43, y=5, **changes):
    return StreetObject(x, y, when=lambda drive, _: drive >= len(OLD), **changes)


def later(*days, **changes):
    return [Drive((0.8 * (-1) ** number, 0.6, 2), day=day, **changes) for number, day in enumerate(days)]


def news(objects):
    return sorted(kind for kind in ("appeared", "moved", "gone") for found in objects if found[kind]["happened"])


@pytest.mark.parametrize(
    ("drives", "expected"),
    [
        (later(300, 302), ["gone"]),
        (later(300), []),
        (later(300, 300 + HOUR / 6), []),
        (later(300, 300 + HOUR / 6, 300 + HOUR / 3), ["gone"]),
        (later(7, 8), []),
        (later(7, 8, 9), ["gone"]),
        (later(300, 302, 304, searched=False), []),
        (later(300, 302, 304, xs=np.arange(46.0, 90, 3)), []),
        (later(np.nan, np.nan), []),
    ],
    ids=[
        "two days", "one drive", "there and back", "three times in an hour", "overnight", "three nights",
        "not searched", "place not in sight", "no times",
    ],
)  # fmt: skip
def test_a_sign_has_gone_only_when_enough_newer_drives_plainly_miss_it(drives, expected):
    found = located([*furniture(), old()], OLD + drives)
    assert (len(found), news(found)) == (6, expected)


def test_no_number_of_old_sightings_keeps_it_there():
    sign = StreetObject(43, 5, when=lambda drive, _: drive < 12)
    found = located([*furniture(), sign], [Drive(day=day) for day in range(12)] + later(300, 302))
    (gone,) = found[found["gone"]["happened"]]
    assert np.array([gone["gone"]["before"], gone["gone"]["after"]]) / 86400 == pytest.approx([11, 300], abs=0.01)


def test_a_sign_that_is_seen_again_was_only_hidden():
    hidden = StreetObject(43, 5, when=lambda drive, _: drive not in (3, 4))
    found = located([*furniture(), hidden], OLD + later(300, 302, 304))
    assert (len(found), news(found)) == (6, [])


def test_drives_whose_detector_saw_none_of_the_old_objects_prove_nothing():
    before = [replace(item, when=lambda drive, _: drive < len(OLD)) for item in furniture()]
    found = located([*before, old(name="traffic_light")], OLD + later(300, 302))
    assert (len(found), news(found)) == (6, [])


@pytest.mark.parametrize(("depth", "days", "expected"), [(0.5, (300, 302, 304), []), (1.5, (300, 300.01), ["gone"])])
def test_points_tell_a_parked_lorry_from_an_empty_place(depth, days, expected):
    drives = [Drive(day=day, rigid=True) for day in (0, 3, 6, *days)]
    views, detections, _ = observe([*furniture(), old()], drives)
    view = np.flatnonzero(views.sequence >= len(OLD))
    on_the_line = views.centers[view] + depth * ((43, 5, 2.5) - views.centers[view])
    assert (
        news(fuse_detections(views, detections, Points(view, np.zeros((len(view), 2)), on_the_line)).objects)
        == expected
    )


@pytest.mark.parametrize("days", [(300,), (300, 302, 304)])
def test_a_moved_sign_is_one_object_with_all_its_sightings(days):
    fused = fuse_detections(*observe([*furniture(), old(), new(47, 3)], OLD + later(*days)))
    assert (len(fused.objects), news(fused.objects)) == (6, ["moved"])
    (moved,) = fused.objects[fused.objects["moved"]["happened"]]
    assert moved["position"] - moved["moved_from"] == pytest.approx([4, -2, 0], abs=0.4)
    assert (fused.assignment >= 0).all()


def test_a_sign_that_moved_twice_stands_at_its_last_place():
    stays = [StreetObject(43, y, when=lambda drive, _, i=i: drive // 3 == i) for i, y in enumerate((4, 7, 10))]
    found = located([*furniture(), *stays], [Drive(day=100 * (number // 3) + number) for number in range(9)])
    (moved,) = found[found["moved"]["happened"]]
    assert (len(found), moved["moved_from"][1], moved["position"][1]) == pytest.approx((6, 7, 10), abs=0.3)


def test_another_sign_nearby_is_a_loss_and_a_newcomer():
    assert news(located([*furniture(), old(), new(46, 7, label="yield")], OLD + later(300, 302))) == [
        "appeared",
        "gone",
    ]


def test_drift_and_another_detectors_class_are_no_change():
    drives = OLD + [Drive((2.5, -2, 5), day=day) for day in (300, 302, 304)]
    found = located([*furniture(), old(), new(name="advertisement")], drives)
    assert (len(found), news(found)) == (6, [])


def test_a_simulated_city_surveyed_twice():
    totals = pd.DataFrame(measure(ChangingCity(41, later_passes=4, share=0.06))).set_index("change")
    assert (totals.right >= 0.6 * totals.true).all(), totals
    assert totals.right.sum() >= 0.85 * (totals.right + totals["false"]).sum(), totals
