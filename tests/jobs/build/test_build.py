"""One mechanism is the first build, the refresh, the retry and the resume."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from tests.ingest.photos.make import street
from tests.jobs.stages.sfm.surveys import assert_same_poses
from urbanloc import Workspace
from urbanloc.demo.drives import straight_street
from urbanloc.demo.files import write_survey
from urbanloc.demo.town import Town
from urbanloc.errors import BusyError, InputError
from urbanloc.jobs.build.execute import Assignment, execute
from urbanloc.jobs.build.run import exclusively

SETTINGS = {"tile_m": 32, "max_keypoints": 600, "max_image_px": 400, "detector": "none"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    town = Town(21, 1)
    return write_survey(tmp_path_factory.mktemp("street"), town, straight_street(town, frames=20, step_m=2.5))


@pytest.fixture(scope="module")
def filled(new_region, files):
    def make(photos=files.photos):
        region = new_region()
        region.ingest_photos(photos)
        region.configure(**SETTINGS)
        return region

    return make


@pytest.fixture(scope="module")
def undisturbed(filled, files):
    region = filled()
    region.ingest_detections(files.detections)
    assert region.build().complete
    return region


def stale(report):
    return {stage.stage: stage.stale for stage in report.stages if stage.stale}


def test_a_dry_run_says_what_is_stale_and_changes_nothing(filled, cli):
    region = filled()
    for _ in range(2):
        plan = json.loads(cli("build", region.name, "--dry-run", "--only", "poses", "--json").stdout)
        assert [stage["stage"] for stage in plan] == ["features", "match", "reconstruct", "align"]
        assert plan[0] == {"stage": "features", "up_to_date": 0, "stale": {"new": 20}}
    assert region.layer("tiles").empty


def test_a_second_build_runs_nothing_and_starts_no_ray(undisturbed):
    script = (
        "import sys, urbanloc\n"
        "report = urbanloc.Workspace().region(sys.argv[1]).build()\n"
        "print(sum(stage.to_run for stage in report.stages), sorted({'ray', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, undisturbed.name], text=True) == "0 []\n"


def test_a_setting_makes_stale_only_the_stage_that_reads_it(undisturbed):
    undisturbed.configure(max_keypoints=700)
    assert stale(undisturbed.plan()) == {"features": {"max_keypoints changed": 20}}
    undisturbed.configure(**SETTINGS)
    assert stale(undisturbed.plan()) == {}


def test_an_unknown_product_is_refused(undisturbed):
    with pytest.raises(InputError, match="no product 'pose'"):
        undisturbed.build(only="pose")


def test_adding_photos_gives_the_same_map_as_building_them_all(filled, files, undisturbed, tmp_path, in_process):
    photos = shutil.copytree(files.photos, tmp_path / "photos")
    for path in sorted(photos.rglob("*.jpg"))[:6]:
        path.unlink()
    region = filled(photos)
    region.build("objects")
    shutil.copytree(files.photos, photos, dirs_exist_ok=True)
    region.refresh()
    features = region.build("objects").stages[0]
    assert (features.built, features.up_to_date) == (6, 14)
    assert_same_poses(region, undisturbed)


def test_a_change_within_tolerance_keeps_the_rows_and_spreads_no_further(filled, files, stores, in_process):
    region = filled()
    region.ingest_detections(files.detections)
    region.build("objects")
    before = region.layer("cameras")
    stores.db.connection.execute("update image set x = x + 0.001 where id = %s", [int(before.id[3])])
    stages = {stage.stage: stage for stage in region.build("objects").stages}
    assert stages["reconstruct"].built > 0
    assert (stages["align"].built, stages["align"].kept > 0) == (0, True)
    assert region.layer("cameras").equals(before)


def test_a_failed_unit_is_reported_and_retried_and_stops_nothing_else(filled, stores, undisturbed):
    region = filled()
    first = region.layer("cameras").iloc[0]
    (key,) = stores.db.connection.execute("select blob from image where id = %s", [int(first.id)]).fetchone()
    blob = stores.blobs.location + "/" + key
    shutil.move(blob, blob + ".away")
    report = region.build("objects")
    assert not report.complete
    assert [(failure.stage, failure.unit) for failure in report.failures] == [("features", first["name"])]
    assert region.describe()["posed"] == 19

    shutil.move(blob + ".away", blob)
    assert stale(region.plan())["features"] == {"failed last time": 1}
    assert region.build("objects").complete
    assert_same_poses(region, undisturbed)


def test_an_image_that_keeps_killing_its_worker_is_set_aside(region, tmp_path, monkeypatch):
    region.ingest_photos(street(tmp_path / "photos", 3))
    first, deaths = region.layer("cameras").iloc[0], tmp_path / "deaths"
    fatal = int(first.id)

    def deadly(stores, assignment):
        if any(unit.image_id == fatal for unit in stores.db.rows("build.units", ids=assignment.unit_ids)):
            with deaths.open("a") as file:
                file.write(".")
            os._exit(1)
        return execute(stores, assignment)

    with monkeypatch.context() as patch:
        patch.setattr("urbanloc.jobs.build.stage_run.execute", deadly)
        report = region.build(only="poses")
        (failure,) = report.failures
        assert failure[:2] + failure[3:] == ("features", first["name"], 3, socket.gethostname(), True)
        assert (report.stages[0].built, report.stages[0].failed) == (2, 1)
        again = region.build(only="poses")
    assert (stale(again), again.failures, deaths.read_text()) == ({"features": {"set aside": 1}}, [failure], "...")
    assert region.build(only="poses", retry_failed=True).failures == []


def test_a_tile_that_fails_keeps_its_last_good_result(filled, stores, in_process):
    region = filled()
    region.build("objects")
    before = region.layer("cameras")
    query = "select blob from result join unit on result_id = result.id where region_id = %s and stage = 'match'"
    stores.blobs.delete([key for (key,) in stores.db.connection.execute(query, [region._record.id])])
    stores.db.connection.execute("update image set accuracy_m = 9 where region_id = %s", [region._record.id])
    assert {failure.stage for failure in region.build("objects").failures} == {"match", "reconstruct"}
    assert region.layer("cameras").geom.equals(before.geom)
    assert set(region.layer("tiles").query("stage == 'reconstruct'").status) == {"failed"}


def test_a_tile_that_has_never_been_built_shows_where_it_failed(region, tmp_path, in_process, monkeypatch):
    region.ingest_photos(street(tmp_path / "photos", 2))
    monkeypatch.setattr("urbanloc.jobs.stages.match.compute", lambda _: 1 / 0)
    region.build("poses")
    failed = region.layer("tiles").query("status == 'failed'")
    assert failed.union_all().contains(region.layer("cameras").geom).all()


def test_a_model_that_cannot_be_loaded_fails_once(filled, tmp_path):
    region = filled()
    region.configure(features="aliked", aliked_weights=str(tmp_path / "absent.pth"))
    (failure,) = region.build("objects").failures
    assert "Cannot load ALIKED" in failure.cause


def test_removing_a_source_takes_its_poses_and_blobs_away(filled, stores, in_process):
    region = filled()
    region.build("objects")
    region.remove_source(region.sources()[0]["id"])
    region.build("objects")
    assert region.layer("cameras").empty
    assert region.layer("tiles").empty
    stores.collect(region._record)
    assert not any(stores.blobs.keys(region._record.prefix))


def test_one_build_at_a_time(undisturbed, stores):
    with Workspace() as other, exclusively(stores.db, undisturbed._record), pytest.raises(BusyError):
        other.region(undisturbed.name).build()


def test_a_worker_of_an_earlier_build_cannot_commit(undisturbed, stores):
    record = undisturbed._record
    query = "select unit.id, lease from unit join region on region.id = region_id where name = %s and stage = 'align'"
    unit, lease = stores.db.connection.execute(query, [record.name]).fetchone()
    assignment = Assignment(record, lease, "align", [unit])
    stores.db.connection.execute("update unit set built_from = null where id = %s", [unit])
    with pytest.raises(BusyError):
        execute(stores, replace(assignment, build_id=lease - 1))
    assert execute(stores, assignment) == {"kept": 1}


def as_on_a_terminal():
    """A shell's background jobs, as tests may be, pass on an ignored Ctrl-C to their children."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_then_kill_then_build_on_one_cpu_gives_the_undisturbed_map(filled, files, undisturbed, stores, cli):
    region = filled()
    region.ingest_detections(files.detections)
    finished = "select count(*) from unit where region_id = %s and stage = %s and result_id is not null"
    for stage, stop, code in (("features", signal.SIGINT, 130), ("match", signal.SIGKILL, -9)):
        command = [sys.executable, "-m", "urbanloc", "build", region.name, "--only=objects"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=as_on_a_terminal) as build:
            while not stores.db.connection.execute(finished, [region._record.id, stage]).fetchone()[0]:
                assert build.poll() is None
                time.sleep(0.01)
            (os.killpg if stop == signal.SIGINT else os.kill)(build.pid, stop)
            assert "Traceback" not in build.communicate(timeout=60)[1]
        assert build.returncode == code
        assert region.describe()["posed"] == 0

    assert "Posed all 20 photos" in cli("build", region.name, "--only=objects", URBANLOC_CPUS="1").stdout
    assert_same_poses(region, undisturbed)
    objects, expected = (each.layer("objects").to_crs(32632) for each in (region, undisturbed))
    assert list(objects.sightings) == list(expected.sightings) != []
    assert objects.distance(expected).max() < 0.02
