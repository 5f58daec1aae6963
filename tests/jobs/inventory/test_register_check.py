"""What the check of a register may conclude, and from what evidence."""

import geopandas as gpd
import numpy as np
import pytest
import shapely

from tests.ingest.mapillary.service import JUNE_2024_MS, detection
from tests.ingest.rasters.samples import write_raster
from urbanloc.ingest.inventory import pairs as stored_pairs
from urbanloc.vision.camera import Camera
from urbanloc.vision.pairing import Assets, pair
from urbanloc.vision.register_shift import estimate_shifts
from urbanloc.vision.sightlines import View, trace_sightlines

LAMP = "street_light"


def check(entries, objects, sigma):
    """The status and the object of each paired entry, and the shifts."""
    entries, objects = (Assets(np.array(each, float), *np.full((2, len(each)), LAMP)) for each in (entries, objects))
    sigma, ones = np.full(len(objects.places), float(sigma)), np.ones(len(entries.places))
    shifts = estimate_shifts(entries.places, *entries[:2], *objects[:2], sigma)
    pairs = pair(entries, objects, 2 * ones, 10 * ones, sigma, shifts)
    return {entry: (status, found) for entry, found, status in zip(*pairs, strict=True)}, shifts.offsets


@pytest.mark.parametrize(
    ("metres", "sigma", "status"),
    [(1, 0.5, "matched"), (8, 0.5, "displaced"), (8, 13, "uncertain"), (1, 13, "uncertain")],
)
def test_a_poor_sigma_makes_a_pair_uncertain(metres, sigma, status):
    assert check([(0, 0)], [(metres, 0)], sigma)[0] == {0: (status, 0)}


@pytest.mark.parametrize("sigma", [0.3, 13])
def test_each_street_has_its_own_shift(sigma):
    random = np.random.default_rng(0)
    street = np.column_stack([np.cumsum(random.uniform(6, 16, 14)), np.tile([-5, 5], 7)])
    entries, truth = np.vstack([street, street + np.array([0, 300])]), np.repeat([(7, 2), (-3, 0)], 14, axis=0)
    objects = entries + truth + random.normal(0, 0.25, entries.shape)
    objects[5] += (0, -4)
    pairs, shifts = check(entries, objects[1:], sigma)
    assert pairs == {entry: ("displaced" if entry == 5 else "matched", entry - 1) for entry in range(1, 28)}
    assert shifts == pytest.approx(truth, abs=0.3)


def test_a_shift_is_found_where_few_entries_are_detected():
    entries = np.random.default_rng(2).uniform((0, -6), (150, 6), (36, 2))
    assert np.nanmedian(check(entries, entries[::4] + np.array([1, 3]), 13)[1], axis=0) == pytest.approx(
        [1, 3], abs=0.1
    )


@pytest.mark.parametrize(
    ("listed", "found", "statuses"),
    [("manhole", "catch_basin", ["uncertain"]), ("manhole", "bench", ["other_class"]), ("traffic_sign", "pole", [])],
)
def test_another_class_in_an_entrys_place(listed, found, statuses):
    entries, objects = (Assets(np.zeros((1, 2)), *np.full((2, 1), name)) for name in (listed, found))
    assert pair(entries, objects, *np.array([[2], [10], [0.3]])).status.tolist() == statuses


def test_no_shift_is_taken_from_chance_or_from_even_spacing():
    entries, objects = np.random.default_rng(1).uniform((0, -6), (20_000, 6), (2, 2000, 2))
    assert np.isfinite(check(entries, objects, 13)[1]).mean() < 0.05
    lamps = np.column_stack([20.0 * np.arange(12), np.zeros(12)])
    pairs, shifts = check(lamps, lamps + np.array([9, 0]), 13)
    assert np.isnan(shifts).all() and {status for status, _ in pairs.values()} == {"uncertain"}


def test_points_in_front_of_a_place_hide_it_but_the_road_and_the_wall_behind_do_not():
    camera, north = Camera.from_colmap("SIMPLE_PINHOLE", [900, 600, 400], 1200, 800), [[1, 0, 0], [0, 0, -1], [0, 1, 0]]
    van = [(x, 6, z) for x in np.arange(0.5, 3, 0.4) for z in np.arange(-1.4, 0.5, 0.4)]
    road = [(x, y, -1.8) for x in np.arange(-4, 4, 0.3) for y in np.arange(3, 12, 0.3)]
    wall = [(x, 12.5, z) for x in range(-6, 6) for z in range(-2, 3)]
    points, nothing = np.array(van + road + wall), np.zeros(0)
    view = View(camera, np.array(north, float), np.zeros(3), ["bench", "manhole"], points, nothing, nothing)
    places, classes = [(3, 12), (-3, 12), (-2, 9), (-2, 25), (0, -9), (0, 9)], 2 * ["bench"] + 3 * ["manhole"] + [LAMP]
    lines = np.sort(trace_sightlines([view], np.array(places, float), np.array(classes)))
    assert lines["is_large"].tolist() == [True, True, True, False, False]
    assert lines["is_blocked"][:3].tolist() == [True, False, False]


@pytest.fixture
def drive(service, town, lonlat, in_process):
    """Northward over 120 m, with one stray box, and otherwise only those given for each step."""

    def drive(days=0, detections=None):
        detections = {0: [detection("object--trash-can", (0.1, 0.6, 0.12, 0.63))]} | (detections or {})
        for step in range(30):
            (lon, lat), time = lonlat(0, 4 * step), JUNE_2024_MS + 86_400_000 * days + 1000 * step
            service.add(lon=lon, lat=lat, captured_at=time, sequence=f"day{days}", detections=detections.get(step, []))
        town.ingest_mapillary(images=False)
        assert town.build("objects").complete

    return drive


def column(region, name):
    return region.layer("asset_matches").dropna(subset="asset_id").set_index("asset_id")[name].to_dict()


def test_what_a_building_or_a_surface_hides_is_not_missing(town, drive, put_object, register, lonlat, tmp_path):
    standing = [(number, LAMP, -3, 30 + 20 * number) for number in range(5)]
    for _, *lamp in standing:
        put_object(*lamp)
    town.ingest_assets(register(("yard", LAMP, 12, 60), ("garden", LAMP, -12, 60), ("open", LAMP, 3, 100), *standing))
    drive()
    assert [column(town, "status")[name] for name in ("yard", "garden", "open")] == ["missing"] * 3
    house = shapely.box(*lonlat(4, 20), *lonlat(8, 70))
    gpd.GeoDataFrame({"height": [9]}, geometry=[house], crs=4326).to_file(tmp_path / "house.gpkg")
    frame, heights = town._record.frame, np.tile(500 + 0.05 * np.arange(160, 0, -1, dtype=np.float32)[:, None], 80)
    heights[90:140, 32:36] += 9
    x, y = map(float, frame.from_lonlat(*lonlat(-40, 160)))
    write_raster(tmp_path / "dsm.tif", heights, x, y, crs=town._record.crs)
    town.ingest_dsm(tmp_path / "dsm.tif"), town.ingest_buildings(tmp_path / "house.gpkg")
    town.build("objects")
    statuses, reasons = column(town, "status"), column(town, "reason")
    assert [statuses[name] for name in ("yard", "garden", "open")] == ["not_looked_at", "not_looked_at", "missing"]
    assert "hidden" in reasons["yard"] and "hidden" in reasons["garden"]


def test_missing_needs_a_detector_that_finds_the_class_there(town, drive, put_object, register, stores):
    drive()
    town.ingest_assets(register(("bench", "bench", -3, 60), *((f"L{n}", LAMP, 4, 30 + 11 * n) for n in range(8))))
    assert set(column(town, "status").values()) == {"unverified"}
    lamps = [put_object(LAMP, 4, 30 + 11 * number) for number in range(7)]
    assert (column(town, "status")["L7"], column(town, "status")["bench"]) == ("missing", "unverified")
    for lamp in lamps[1:]:
        town.reject(lamp)
    assert column(town, "reason")["L7"].startswith("only 1 of 7 other entries")


def test_boxes_that_made_no_object_keep_an_entry_from_being_missing(town, drive, put_object, register):
    put_object(LAMP, -5, 20)
    town.ingest_assets(register(("glimpsed", LAMP, 0, 100), ("absent", LAMP, 6, 60)))
    ahead = [detection("object--street-light", (0.49, 0.2, 0.51, 0.23))]  # Parallel rays, which cannot be triangulated.
    drive(detections={20: ahead, 21: ahead})
    assert column(town, "status") == {"glimpsed": "unverified", "absent": "missing"}


def test_an_asset_that_the_latest_drive_did_not_see(town, drive, put_object, register, stores):
    lamp, _ = put_object(LAMP, 4, 60), put_object(LAMP, 30, 60)
    stores.db.connection.execute("update object set last_seen = '2024-06-01' where region_id = %s", [town._record.id])
    town.ingest_assets(register(("near", LAMP, 4, 60), ("out of sight", LAMP, 30, 60)))
    drive()
    assert set(column(town, "status").values()) == {"matched"}
    drive(days=365)
    assert column(town, "status") == {"near": "not_seen_again", "out of sight": "matched"}
    assert column(town, "looked_at")["near"].year == 2025
    town.confirm(lamp)
    assert column(town, "status")["near"] == "matched"


def test_only_what_is_near_a_change_is_paired_again(new_region, register, monkeypatch):
    region, entries = new_region(crs="EPSG:32632"), [(number, LAMP, 20 * number, 0) for number in range(300)]
    region.ingest_assets(register(*entries))
    paired = []
    monkeypatch.setattr(stored_pairs, "_store_shifts", lambda db, own, offsets: paired.extend(own))
    entries[150] = (150, LAMP, 3001, 0)
    region.ingest_assets(register(*entries))
    assert "150#1" in {entry.uid for entry in paired} and len(paired) < 25
