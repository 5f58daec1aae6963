"""Follows the tutorial and the recipes word for word, in one workspace, and checks what their pages promise."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
from PIL import Image

from tests.manual.pages import DOCS, ROOT, blocks, follow, run
from urbanloc import Workspace
from urbanloc.demo.score import score_objects, score_poses, score_register
from urbanloc.errors import InputError, QueryError


@dataclass
class Reader:
    workspace: Workspace
    folder: Path
    """Of the tutorial's files."""
    transcripts: dict[str, list[tuple[str, str]]]

    def saw(self, page, command):
        """What each of the page's blocks with that command in it printed."""
        return [printed for block, printed in self.transcripts[page] if command in block]


@pytest.fixture(scope="module")
def reader(workspace, tmp_path_factory):
    """A workspace apart, since the recipe's server runs every job that it finds."""
    desk = tmp_path_factory.mktemp("manual")
    folder = desk / "town-files"
    with pytest.MonkeyPatch.context() as patch, Workspace(desk / "home") as opened, ThreadPoolExecutor() as pool:
        patch.setenv("URBANLOC_HOME", str(opened.home))
        transcripts = {"tutorial": follow(DOCS / "tutorial.md", desk)}
        drone = pool.submit(follow, DOCS / "recipes/drone.md", folder)
        transcripts |= {name: follow(DOCS / f"recipes/{name}.md", folder) for name in ("register", "service")}
        yield Reader(opened, folder, transcripts | {"drone": drone.result()})


def run_python(page, reader, monkeypatch):
    """In this process, whose Ray is already up. Returns the names that the page's blocks define."""
    monkeypatch.chdir(reader.folder)
    names = {}
    for _, code in blocks(DOCS / page, "python"):
        exec(code, names)
    return names


def metres_from_truth(reader, found, x, y, z, crs):
    true = pd.read_csv(reader.folder / "truth/flight.csv", index_col="name").loc[found[0]]
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(found[x], found[y])
    return np.hypot(pyproj.Geod(ellps="WGS84").inv(lon, lat, true.lon, true.lat)[2], found[z] - true.alt.to_numpy())


def test_every_recipe_is_followed(reader):
    assert {page.stem for page in DOCS.glob("recipes/*.md")} == reader.transcripts.keys() - {"tutorial"}


def test_the_tutorial_maps_the_town(reader):
    first, second = reader.saw("tutorial", "urbanloc build")
    assert "instances" in first and "Everything is up to date" in second
    objects = gpd.read_file(reader.folder / "objects.gpkg")
    score = score_objects(objects, reader.folder / "truth/objects.csv")
    assert score.precision >= 0.9 and score.recall >= 0.8
    (table,), (counts,) = reader.saw("tutorial", "urbanloc sql"), reader.saw("tutorial", "value_counts")
    classes = {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+) ", table, re.MULTILINE)}
    assert classes == objects["class"].value_counts().to_dict()
    assert re.search(rf"sfm +{len(list(reader.folder.glob('photos/*/*.jpg')))}\n", counts)


def test_the_tutorial_places_new_photos_rightly_or_not_at_all(reader):
    (table,) = reader.saw("tutorial", "urbanloc localize")
    found = reader.workspace.sql("select * from localizations where region = 'town' and name like 'phone-%'")
    score = score_poses(found, reader.folder / "truth/walk.csv")
    assert score.right == score.localized >= 2
    assert len(re.findall(r"\.jpg +localized", table)) == score.localized
    assert len(re.findall(r"\.jpg +refused .* it ", table)) == score.total - score.localized


def test_the_analyst_finds_each_fault_of_the_register(reader):
    assert reader.saw("register", "ingest assets") == [f"{len(pd.read_csv(reader.folder / 'register.csv'))} added\n"]
    rows = gpd.read_file(reader.folder / "disagreements.gpkg")
    score = score_register(rows.to_crs(4326), reader.folder / "truth/register_faults.csv")
    assert (rows.crs, score.found, score.planted) == ("EPSG:32632", 4, 4)
    (table,) = reader.saw("register", "order by status")
    assert [line.split()[0] for line in table.splitlines()[2:]] == sorted(rows.status)


def test_the_analyst_reviews_an_object_and_sets_a_schedule(reader):
    assert reader.saw("register", "from sightings")[0].count(".jpg") == 3
    (review,) = reader.workspace.sql(
        "select reviewer, status from reviews join objects on objects.id = object_id"
    ).to_dict("records")
    assert (review["reviewer"], review["status"]) == ("A. Analyst", "confirmed")
    assert re.search(r"02:30:00\+0[12]:00", reader.saw("register", "schedule set")[0])


def test_the_engineer_follows_a_job_and_mends_another(reader):
    built, failed, mended = reader.saw("service", "jobs follow")
    assert re.search(r"job +build\nstatus +succeeded", built)
    assert re.search(r"(?s)status +failed.*delivery.tif: it .*jobs retry.*Exit code 1", failed)
    assert re.search(r"(?s)status +succeeded.*outcome +1 added", mended)
    assert set(reader.workspace.region("town").layer("raster_tiles").file) == {"delivery.tif"}
    assert 'urbanloc_jobs{kind="ingest",status="succeeded"} 3' in reader.saw("service", "/metrics")[0]


def test_the_engineer_restores_the_same_map(reader):
    query = "select id, class, status, geom from objects order by id"
    with Workspace(reader.folder / "restored") as restored:
        pd.testing.assert_frame_equal(restored.sql(query), reader.workspace.sql(query))
    assert not reader.workspace.jobs.has_runner()


def test_the_drone_operator_gets_true_geotags(reader):
    photos = sorted(path.name for path in reader.folder.glob("jammed/*.jpg"))
    header, *_ = (reader.folder / "geo.txt").read_text().splitlines()
    odm = pd.read_csv(reader.folder / "geo.txt", sep=" ", skiprows=1, header=None)
    pix4d = pd.read_csv(reader.folder / "pix4d.csv", header=None)
    assert list(odm[0]) == list(pix4d[0]) == photos != []
    assert metres_from_truth(reader, odm, 1, 2, 3, header).max() < 0.5
    assert metres_from_truth(reader, pix4d, 1, 2, 3, "EPSG:32632").max() < 0.5
    assert pd.read_csv(reader.folder / "geo.refused.csv").empty
    assert len(re.findall(r"localized +0\.\d+ +2\d\d\d\b", reader.saw("drone", "urbanloc sql")[0])) == len(photos)
    for name in photos:
        with Image.open(reader.folder / f"overlays/{name}.overlay.jpg") as overlay:
            assert np.asarray(overlay).std() > 10


@pytest.mark.parametrize("query", [query for _, query in blocks(DOCS / "sql.md", "sql")], ids=lambda query: query[:40])
def test_the_queries_of_the_reference_have_answers(reader, query):
    """But for changes, which take drives of other days."""
    assert reader.workspace.sql(query).empty == ("object_changes" in query)


def test_the_readme_maps_and_localizes(reader):
    """`serve` runs until it is stopped, on a fixed port. The engineer's recipe starts it on a free one."""
    lines = [line for _, code in blocks(ROOT / "README.md", "sh") for line in code.splitlines()]
    commands = [line for line in lines if line.startswith("urbanloc ") and not line.startswith("urbanloc serve")]
    (reader.folder / "new-photos").mkdir()
    shutil.copy(next(reader.folder.glob("photos/phone-*/*-0010.jpg")), reader.folder / "new-photos/new.jpg")
    printed = "".join(printed for _, printed in run(commands, reader.folder))
    assert re.search(r"traffic_sign +\d", printed) and re.search(r"new.jpg +localized", printed)
    inventory = gpd.read_file(reader.folder / "handover/inventory.gpkg", layer="objects")
    assert len(inventory) == reader.workspace.region("town").describe()["objects"]


def test_the_example_of_the_python_api(reader, monkeypatch):
    names = run_python("python.md", reader, monkeypatch)
    assert names["report"].complete
    assert set(names["signs"]["class"]) == {"traffic_sign"} and names["signs"].crs == "EPSG:4326"


def test_the_example_of_lazy_reads(reader, monkeypatch):
    names = run_python("exports.md", reader, monkeypatch)
    assert 0 < names["high_m2"] < names["mosaic"].array.size
    expected = reader.workspace.region("town").layer("objects").groupby("class").sigma_m.mean()
    assert names["mean_sigmas"].to_dict() == pytest.approx(expected.to_dict())


def test_the_example_of_a_generated_town(reader, monkeypatch, in_process):
    names = run_python("demo.md", reader, monkeypatch)
    assert names["score"].posed == names["score"].total and names["score"].fitted_rmse_m < 0.15


@pytest.mark.parametrize("suffix", ["csv", "geojson", "gpkg", "parquet"])
def test_an_export_has_only_the_rows_that_are_picked(reader, tmp_path, suffix):
    town, path = reader.workspace.region("town"), tmp_path / f"some.{suffix}"
    count = town.export("objects", path, where="class like 'traffic%' -- signs and lights")
    written = (gpd.read_parquet if suffix == "parquet" else gpd.read_file)(path)
    assert count == len(written) == town.layer("objects")["class"].str.startswith("traffic").sum() > 0
    with pytest.raises(QueryError, match="division by zero"):
        town.export("objects", path, where="1 / (id - id) = 0")


def test_a_condition_reads_no_more_than_a_query_may(reader, tmp_path):
    town = reader.workspace.region("town")
    with pytest.raises(QueryError, match="permission denied"):
        town.export("objects", tmp_path / "a.csv", where="id in (select id from urbanloc.object)")
    with pytest.raises(InputError, match="not one"):
        town.export("points", tmp_path / "a.laz", where="true")


def test_the_towns_files_replace_none_of_the_users(reader, cli):
    assert "is not empty" in cli("demo", "--files", reader.folder, code=1).stderr
