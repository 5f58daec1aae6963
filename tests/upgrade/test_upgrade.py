"""Format version 1 keeps working: a change that fails here needs a migration, and never a new fixture.

The tests of one workspace run in the order of a user's first day after an upgrade, so localizing precedes any build.
"""

import hashlib
import json
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pyproj import Geod

from urbanloc.vision.aerial.verification import IN_PART

PATIENCE_S = 600


def metres_apart(here, there):
    return np.hypot(Geod(ellps="WGS84").inv(here.lon, here.lat, there.lon, there.lat)[2], here.alt - there.alt)


def test_the_released_migrations_are_unchanged():
    released = json.loads(Path(__file__).with_name("migrations.json").read_text())
    scripts = [file for file in (files("urbanloc") / "storage/migrations").iterdir() if file.name.endswith(".sql")]
    first = [file for file in scripts if int(file.name[:4]) <= 17]
    assert {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in first} == released


def test_every_view_shows_the_same_rows(upgraded):
    for view, released in upgraded.released_rows.items():
        opened = [{column: row[column] for column in released[0]} for row in upgraded.opened_rows[view]]
        assert opened == released, view


def test_settings_sources_and_the_schedule_are_kept(upgraded):
    workspace = upgraded.workspace
    settings = workspace.region("town").settings
    assert (settings.detector, settings.max_keypoints, settings.segmenter_views) == ("none", 500, 48)
    kinds = {region.name: {source["kind"] for source in region.sources()} for region in workspace.regions()}
    assert kinds == {
        "avenue": {"mapillary", "assets", "lidar"},
        "town": {"photos", "detections", "ortho", "dsm", "buildings", "assets"},
    }
    (schedule,) = workspace.schedules.list()
    assert (schedule.region, schedule.cron, schedule.time_zone) == ("avenue", "30 2 1 1 *", "Europe/Berlin")


def cropped_to_the_map(flight, folder):
    """The stored orthophoto covers under half of the photo, and so could a poster."""
    Image.open(flight / "000.jpg").crop((130, 120, 630, 520)).save(folder / "000.jpg", quality=95)
    pd.read_csv(flight / "cameras.csv").assign(camera_params="700 270 180").to_csv(folder / "cameras.csv", index=False)
    return folder


@pytest.mark.parametrize(("method", "photos"), [("street", "walk"), ("ortho", "flight"), ("lod", "flight")])
def test_the_stored_products_localize(upgraded, method, photos, tmp_path):
    town = upgraded.workspace.region("town")
    folder = cropped_to_the_map(upgraded.files / photos, tmp_path) if method == "ortho" else upgraded.files / photos
    (found,) = town.localize(folder, method=method, ignore_gps=method != "lod").itertuples()
    assert (found.status, found.method) == ("localized", method), found.reason
    assert metres_apart(found, pd.read_csv(upgraded.files / f"truth/{photos}.csv").iloc[0]) < 3


def test_queued_jobs_and_the_schedule_run(upgraded):
    workspace = upgraded.workspace
    queued = {row["kind"]: row["id"] for row in upgraded.released_rows["jobs"] if row["status"] == "queued"}
    assert queued.keys() == {"ingest", "build", "refresh"} | ({"localize"} if upgraded.origin == "workspace" else set())
    entries = "select asset_id from asset_matches where region = 'town' and asset_id is not null"
    known_entries = len(workspace.sql(entries))

    # An old finished job may be deleted meanwhile, so only the others are looked at.
    jobs = f"select kind, region, status, error from jobs where id >= {min(queued.values())} order by id"
    deadline = time.monotonic() + PATIENCE_S
    with workspace.jobs.runner(at_once=2):
        while len(ran := workspace.sql(jobs)) == len(queued) or ran.status.isin(["queued", "running"]).any():
            assert time.monotonic() < deadline and ran.error.isna().all(), ran.to_string()
            time.sleep(0.2)

    assert set(ran.status) == {"succeeded"}, [(job.error, job.report) for job in workspace.jobs.list()]
    assert ran[["kind", "region"]].to_numpy()[len(queued) :].tolist() == [["refresh", "avenue"]]
    assert len(workspace.sql(entries)) == known_entries + 2
    assert workspace.region("avenue").layer("cameras").name.sort_values().tolist() == ["1000", "1001", "1002", "1003"]
    (supplement,) = (each for each in workspace.region("town").sources() if "supplement" in each["location"])
    assert (supplement["options"]["within_m"], supplement["options"]["rename"]) == (1.5, {"Lantern": "street_light"})
    if "localize" in queued:
        (found,) = workspace.jobs.results(queued["localize"]).itertuples()
        assert (found.name, found.method, found.reason) == ("000.jpg", "ortho", IN_PART)
        assert [job.call.options["within"] for job in workspace.jobs.list() if job.id == queued["localize"]] == [50]


def test_new_photos_keep_ids_and_reviews(upgraded, in_process):
    workspace, town = upgraded.workspace, upgraded.workspace.region("town")
    assert town.ingest_photos(upgraded.files / "later/photos").counts["added"] == 2
    assert town.ingest_detections(upgraded.files / "later/detections.json").complete
    assert town.build().complete

    cameras = town.layer("cameras").set_index("id")
    released = {row["id"]: row["name"] for row in upgraded.released_rows["cameras"] if row["region"] == "town"}
    assert cameras.name[list(released)].to_dict() == released
    assert list(cameras.pose_source) == ["sfm"] * (len(released) + 2)

    # Eight photos show too few walls to overrule fixes that are good to 0.3 m.
    tiles = workspace.sql("select * from tiles where region = 'town' and stage = 'align' and posed > 0")
    assert set(tiles.anchored_by) == {"gps"}
    place = "st_x(geom) as lon, st_y(geom) as lat, st_z(geom) as alt"
    objects = workspace.sql(f"select id, class, label, status, {place} from objects").set_index("id")
    for old in upgraded.released_rows["objects"]:
        new = objects.loc[old["id"]]
        assert (new["class"], new.label, new.status) == (old["class"], old["label"], old["status"])
        assert metres_apart(new, pd.Series(old["geom"]["coordinates"], ["lon", "lat", "alt"])) < 2

    kept = ["id", "object_id", "action", "reviewer", "note", "in_force"]
    reviews = pd.DataFrame(upgraded.released_rows["reviews"])
    now = workspace.sql("select * from reviews order by id")
    pd.testing.assert_frame_equal(now[kept].fillna({"note": ""}), reviews[kept].fillna({"note": ""}), check_dtype=False)
    (rejected,) = reviews.query("action == 'reject' and in_force").itertuples()
    (moved,) = reviews.query("action == 'move'").itertuples()
    assert rejected.object_id not in objects.index
    assert objects.loc[moved.object_id, ["lon", "lat"]].tolist() == pytest.approx(
        [moved.to_lon, moved.to_lat], abs=1e-8
    )
