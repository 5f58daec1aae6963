"""A refresh that would spoil the map is held, and an ordinary night's is not."""

import json
import shutil

import geopandas as gpd
import pytest
import shapely

from tests.ingest.rasters.samples import NORTH, UTM, WEST, texture, write_raster
from tests.jobs.refresh.street import SIGNS, state
from urbanloc.jobs.queue import work


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


def cut_register(street):
    cut(street.register, street.register.read_text().index("S6,") - 8)


def cut_last_entries(street):
    cut(street.register, street.register.read_text().index("S25,") - 7)


def cut_between_entries(street):
    cut(street.register, street.register.read_text().index("S9,"))


def shift_register(street):
    street.write_register(shifted=range(1, 26, 3))


def lose_cameras(street):
    (street.photos / "day1/cameras.csv").unlink()


def cut_cameras(street):
    table = street.photos / "day1/cameras.csv"
    cut(table, table.read_text().index("11.jpg") + 23)


def empty_labels(street):
    file = street.labels / "day1.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"annotations": []}))


@pytest.mark.parametrize(
    ("accident", "summary"),
    [
        (
            cut_register,
            "register.csv ends in the middle of a line, so reading it would remove 20 and displace 1 of the 26",
        ),
        (cut_last_entries, "ends in the middle of a line"),
        (cut_between_entries, "would remove 17 of the 26 entries"),
        (shift_register, "would displace 9 of the 26 entries"),
        (lose_cameras, "day1/cameras.csv is missing, so reading it would remove 12 of the 12 photos' positions"),
        (cut_cameras, "day1/cameras.csv ends in the middle of a line"),
        (empty_labels, "day1.json: reading it would remove"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_an_accident_is_held_night_after_night_until_it_is_accepted(workspace, town, street, accident, summary):
    before = state(town)
    accident(street)
    for _ in range(2):
        report = workspace.refresh(town.name)
        assert summary in report.read.held[0] and not report.read.complete and not report.successful
        assert state(town) == before
    assert summary in town.layer("builds").sort_values("id").held.iloc[-1]
    assert not workspace.refresh(town.name, accept=True).read.held
    assert state(town) != before and not any(source["held"] for source in town.sources())


def test_a_mended_file_ends_the_hold(workspace, town, street):
    cut_register(street)
    assert town.refresh().held
    street.write_register(27)
    assert town.refresh().counts["added"] == 1 and not any(source["held"] for source in town.sources())


def test_a_file_that_is_still_being_written_is_not_a_change(town, street):
    before, lines = state(town), street.register.read_text().splitlines(keepends=True)
    with street.register.open("w") as file:
        file.writelines(lines[:-2])
        file.flush()
        assert "register.csv is still being written" in town.refresh().held[0]
    assert state(town) == before


def test_ordinary_nights_are_never_held(workspace, town, street):
    nights = [
        lambda: street.drive(2, start=1.5),
        lambda: street.write_register(shifted=[3, 4, 20]),
        lambda: street.write_register(24, shifted=[3]),
        lambda: street.write_register(24, shifted=[3, 5], ending=""),
        lambda: street.register.write_text(street.register.read_text().replace("S", "new-")),
        lambda: street.drive(3, folder="day2", start=2.5),
        lambda: shutil.rmtree(street.photos / "day1"),
    ]
    for night in nights:
        night()
        report = workspace.refresh(town.name)
        assert report.successful and report.read.complete, report.read.problems
    assert len(town.layer("objects")) == SIGNS


def test_a_mass_loss_of_objects_is_held_by_every_build_until_one_accepts_it(workspace, town, street):
    objects = state(town)["objects"]
    table = street.photos / "day1/cameras.csv"
    table.write_text(table.read_text().replace(",2,90,0,0,", ",2,1.571,0,0,"))  # Its headings are now in radians.
    report = workspace.refresh(town.name)
    assert "of the 8 objects on the map" in report.built.held and not report.built.complete and not report.successful
    assert town.build().held and town.build("poses").held and state(town)["objects"] == objects
    assert not town.build(accept=True).held
    left = {int(row[0]) for row in objects} - {*town.layer("objects").id}
    assert len(left) > SIGNS / 2 and left <= {*town.layer("object_changes").object_id}
    last = town.layer("builds").sort_values("id").iloc[-1]
    assert (last.status, last.objects_removed) == ("published", len(left))


def test_the_command_the_job_and_the_metrics_say_so(workspace, town, street, cli, service):
    cut_register(street)
    assert "remove 20 and displace 1" in cli("refresh", town.name, code=3).stderr
    job = workspace.jobs.submit(town.refresh)
    workspace.jobs.cancel(job.id)
    report = work.perform(workspace._session, job.id, town.name, job.call)
    assert not report.complete and "remove 20" in report.held[0]
    metric = f'urbanloc_refresh_held{{region="{town.name}"}}'
    assert f"{metric} 1.0" in service.get("/metrics").text
    assert "20 removed" in cli("source", "refresh", town.name, "--accept", code=0).stdout
    assert f"{metric} 0.0" in service.get("/metrics").text


def test_buildings_and_rasters_are_held_too(new_region, tmp_path, in_process):
    def write_plots(count):
        plots = [shapely.box(WEST + 10 * n, NORTH - 8, WEST + 10 * n + 6, NORTH) for n in range(count)]
        gpd.GeoDataFrame({"height": [4.0] * count}, geometry=plots, crs=UTM).to_file(tmp_path / "plots.geojson")

    region = new_region(crs=UTM)
    write_plots(20)
    region.ingest_buildings(tmp_path / "plots.geojson")
    region.ingest_ortho(write_raster(tmp_path / "ortho.tif", texture(40, 40)))
    write_plots(18)
    write_raster(tmp_path / "ortho.tif", texture(40, 44))
    assert region.refresh().complete
    write_plots(5)
    write_raster(tmp_path / "ortho.tif", texture(40, 44), WEST + 3000, NORTH)
    tiles = region.layer("raster_tiles").id.tolist()
    assert len(held := region.refresh().held) == 2 and "remove 13 of the 18 buildings" in held[1]
    assert len(region.layer("buildings")) == 18 and region.layer("raster_tiles").id.tolist() == tiles
