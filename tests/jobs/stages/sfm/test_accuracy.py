"""Control points, walls, exact fixes and their sigmas, on a generated town whose GPS is metres off."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio

from tests.jobs.stages.sfm.surveys import poses
from urbanloc.demo.drives import RIGS, survey
from urbanloc.demo.drives import drive as drive_along
from urbanloc.demo.files import write_survey
from urbanloc.demo.geodata import write_footprints, write_geodata
from urbanloc.demo.town import CRS, ORIGIN, Town
from urbanloc.errors import InputError

TOWN = Town(11, 1)
SHOTS = [
    replace(shot, fix=shot.fix + np.array([4e-5, 2e-5, 30]))
    for shot in survey(TOWN, [replace(RIGS["dashcam"], gps_m=2.0)], step_m=3)
    if shot.sequence == "dashcam-00"
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_survey(tmp_path_factory.mktemp("accuracy"), TOWN, SHOTS)


@pytest.fixture(scope="module")
def drive(new_region, files):
    region = new_region()
    region.ingest_photos(files.photos)
    region.configure(tile_m=32)
    return region


@pytest.fixture
def town(drive, in_process):
    yield drive
    for source in drive.sources():
        if source["kind"] != "photos":
            drive.remove_source(source["id"])


def errors(region):
    names, centers, _ = poses(region)
    truth = {shot.name: shot.center + ORIGIN for shot in SHOTS}
    assert len(names) == len(SHOTS)
    return centers - [truth[name] for name in names]


def horizontal(region):
    return np.hypot(*errors(region)[:, :2].T)


def sigmas(region, column="sigma_m"):
    return region.layer("cameras").sort_values("name")[column].to_numpy()


def tiles(workspace, region):
    return workspace.sql("select * from tiles where region = %s and stage = 'align' and posed > 0", [region.name])


def marked(name, first, side=1, typo=(0, 0, 0)):
    """The lines of a point beside the road, which three photos in a row show."""
    place = SHOTS[first + 2].center + np.array([3 * side, 1, 7]) @ SHOTS[first + 2].rotation
    for shot in SHOTS[first : first + 3]:
        ((x, y),) = shot.rig.camera.pixels((place - shot.center)[None] @ shot.rotation.T) - 0.5
        yield (
            "{:.3f} {:.3f} {:.3f} ".format(*place + ORIGIN + typo) + f"{x:.0f} {y:.0f} {shot.name.split('/')[1]} {name}"
        )


def gcp_list(folder, *points, header=CRS):
    (folder / "gcp_list.txt").write_text("\n".join([header, *(line for point in points for line in point)]) + "\n")
    return folder / "gcp_list.txt"


def test_control_places_every_tile_and_a_mistyped_point_is_left_out(workspace, town, tmp_path):
    last = len(SHOTS) - 3
    points = [marked("A", 0), marked("B", 3, -1), marked("C", last - 3), marked("D", last, -1)]
    points += [marked("typo", 2, typo=(0, 9, 0)), marked("CHK-1", 4), marked("E", last - 1), marked("CHK-2", 1, -1)]
    points += [marked("CHK-typo", 5, -1, typo=(90, 0, 0)), list(marked("lone", 1))[:1]]
    assert town.ingest_control(gcp_list(tmp_path, *points), check="E").counts["added"] == 10
    told = " ".join(finding.message for finding in town.build(only="poses").findings)
    found = town.layer("control_points").set_index("name")
    assert found.status.to_dict() == {
        **dict.fromkeys("ABCD", "used"),
        **dict.fromkeys(("CHK-1", "CHK-2", "E"), "checked"),
        **dict.fromkeys(("typo", "CHK-typo"), "rejected"),
        "lone": "not_located",
    }
    assert found.north_m["typo"] == pytest.approx(-9, abs=0.2)
    rmse = np.sqrt((found.query("status == 'checked'").horizontal_m ** 2).mean())
    assert rmse < 0.15
    assert f"Check points: 3. Their RMSE is {rmse:.2f} m horizontally" in told
    assert "The control point typo is left out" in told and "two posed photos: lone." in told
    distances = np.linalg.norm(errors(town), axis=1)
    assert distances.max() < 0.2 and (distances < 2 * sigmas(town)).all() and sigmas(town).max() < 0.4
    assert len(placed := tiles(workspace, town)) > 1 and set(placed.anchored_by) == {"control"}

    town.report(tmp_path / "report")
    assert f'<td class="n">3<td class="n">{rmse:.2f}' in (tmp_path / "report/report.html").read_text()
    assert len(gpd.read_file(tmp_path / "report/inventory.gpkg", layer="control_points")) == 10

    town.ingest_control(gcp_list(tmp_path, *[marked("A", 0), marked("CHK-1", 4)]))
    town.build(only="poses")
    town.ingest_control(gcp_list(tmp_path, *[marked("A", 0), marked("CHK-1", 4, typo=(1, 0, 0))]))
    assert [stage.stage for stage in town.plan("poses").stages if stage.to_run] == ["align"]


def test_a_refresh_of_control_is_held_and_rolled_back(town, tmp_path):
    town.ingest_control(gcp_list(tmp_path, marked("A", 0), marked("B", 3)))
    town.build(only="poses")
    before = town.layer("control_points").sort_values("name", ignore_index=True)
    gcp_list(tmp_path, marked("A", 0, typo=(3, 0, 0)), marked("B", 3, typo=(3, 0, 0)))
    assert "displace 2 of the 2 points" in town.refresh().held[0]
    town.refresh(accept=True)
    town.build(only="poses")
    assert np.median(errors(town)[:, 0]) > 2
    town.rollback()
    pd.testing.assert_frame_equal(town.layer("control_points").sort_values("name", ignore_index=True), before)


@pytest.mark.parametrize(
    ("header", "change"),
    [
        ("WGS84 UTM 32N", lambda line: line.replace(" ", "\t") + "\textra\r"),
        ("\ufeff# By RTK\n+proj=utm +zone=32 +datum=WGS84 +units=m", lambda line: line.replace(" ", "   ") + "\n"),
        ("Site 7;;\nepsg:32632;;;", lambda line: line.replace(".", ",", 3).replace(" ", ";")),
        (CRS, lambda line: line.replace(" ", ", ").replace(".jpg", ".JPG")),
    ],
)
def test_a_file_is_read_however_it_was_saved(town, tmp_path, header, change):
    town.ingest_control(gcp_list(tmp_path, marked("A", 0)))
    report = town.ingest_control(gcp_list(tmp_path, map(change, marked("A", 0)), header=header))
    assert (+report.counts, report.problems) == ({"unchanged": 1}, [])


def test_faults_in_a_file_are_named(town, tmp_path):
    first, second, third = marked("A", 0)
    odd = [first, second, "1" + third, first.replace("dashcam", "other")]
    problems = town.ingest_control(gcp_list(tmp_path, odd)).problems
    assert "line 5: the region has no photo" in problems[0] and "line 4: A has other coordinates" in problems[1]
    for header, lines, cause in [
        ("EPSG:32633", [first], "far from the"),
        ("EPSG:1", [first], "no known CRS"),
        ("", [first], "no CRS"),
        (CRS, [first.replace(".", "o", 1)], "line 2: .* is not a number"),
    ]:
        with pytest.raises(InputError, match=cause):
            town.ingest_control(gcp_list(tmp_path, lines, header=header))
    assert list(town.layer("control_points").marks) == [2]


def test_imperfect_footprints_anchor_the_map_and_wrong_ones_leave_it(workspace, town, tmp_path):
    town.build(only="poses")
    before = errors(town)
    assert np.median(horizontal(town)) > 2 and set(tiles(workspace, town).anchored_by) == {"gps"}
    town.ingest_buildings(write_footprints(tmp_path / "houses.gpkg", Town(5, 1), turn_deg=12))
    town.build(only="poses")
    assert np.abs(errors(town) - before).max() < 0.02

    town.ingest_buildings(write_footprints(tmp_path / "houses.gpkg", TOWN))
    town.build(only="poses")
    assert np.median(horizontal(town)) < 0.25
    assert (horizontal(town) < 2 * sigmas(town, "horizontal_sigma_m")).all()
    assert np.median(sigmas(town, "horizontal_sigma_m")) < 0.3 < 1 < sigmas(town).min()
    placed = tiles(workspace, town)
    assert set(placed.anchored_by) == {"buildings"}
    assert placed.moved_m.median() == pytest.approx(np.median(np.hypot(*before[:, :2].T)), abs=0.8)


def test_a_surface_model_anchors_the_map(workspace, town, files):
    write_geodata(files, TOWN)
    town.ingest_dsm(files.dsm)
    town.build(only="poses")
    assert set(tiles(workspace, town).anchored_by) == {"dsm"}
    assert np.median(horizontal(town)) < 0.3


def test_an_orthophoto_anchors_the_map_by_its_road_unless_it_is_of_another_place(
    workspace, region, tmp_path, in_process
):
    town = Town(11, (2, 1))
    shots = drive_along(town, [32j, 128 + 32j], replace(RIGS["dashcam"], gps_m=2.0), step_m=3)
    shots = [replace(shot, fix=shot.fix + np.array([4e-5, 2e-5, 0])) for shot in shots]
    write_geodata(files := write_survey(tmp_path, town, shots), town)

    def built():
        assert region.build(only="poses").complete
        offsets = poses(region)[1] - ORIGIN - [shot.center for shot in shots]
        return np.hypot(*offsets[:, :2].T), set(tiles(workspace, region).anchored_by)

    region.ingest_photos(files.photos)
    region.ingest_ortho(files.ortho)
    errors, anchors = built()
    assert anchors == {"ortho"} and np.median(errors) < 0.3
    assert (errors < 2 * sigmas(region, "horizontal_sigma_m")).all()

    with rasterio.open(files.ortho, "r+") as ortho:
        ortho.write(ortho.read()[:, :, ::-1])
    region.ingest_ortho(files.ortho)
    errors, anchors = built()
    assert anchors == {"gps"} and np.median(errors) > 2


def test_exact_fixes_of_an_antenna_behind_the_camera_are_held(workspace, region, tmp_path, in_process):
    shots = SHOTS[6:20]
    antennas = TOWN.geographic(np.array([shot.center + np.array([0.2, -0.5, -1]) @ shot.rotation for shot in shots]))
    rig = replace(RIGS["dashcam"], gps_m=0.02)
    exact = [replace(shot, fix=fix, rig=rig) for shot, fix in zip(shots, antennas, strict=True)]
    region.ingest_photos(write_survey(tmp_path, TOWN, exact).photos, lever_arm=(-1, 0.2, 0.5))
    region.build(only="poses")
    assert np.linalg.norm(poses(region)[1] - ORIGIN - [shot.center for shot in shots], axis=1).max() < 0.04
    assert sigmas(region).max() < 0.08
    assert set(tiles(workspace, region).anchored_by) == {"exact fixes"}
    region.ingest_photos(tmp_path / "photos", lever_arm=(-1, 0, 0))
    assert list(region.plan("poses").stages[2].stale) == ["lever arms changed"]
