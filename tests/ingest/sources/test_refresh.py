import itertools
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import sql

from tests.ingest.photos.make import save, street
from tests.ingest.rasters.samples import NORTH, WEST, level, write_raster
from tests.ingest.sources.make import KINDS, LAT, LON, content, ingest, write_coco
from tests.platform.cluster.site import wait_for
from urbanloc import Workspace
from urbanloc.errors import InputError, UnavailableError
from urbanloc.ingest.sources import SourceReader
from urbanloc.ingest.stored import Stored, UnreadableError
from urbanloc.storage.database import Database, connect

_REFRESH = """
import sys, urbanloc
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).startswith(sys.argv[2]) and print(args[0]))
with urbanloc.Workspace() as workspace:
    report = workspace.region(sys.argv[1]).refresh()
heavy = {"ray", "torch", "rasterio", "pyogrio", "scipy"} & set(sys.modules)
print(report.counts["unchanged"], len(report.problems), heavy)
"""


@pytest.fixture
def opened(monkeypatch):
    names, real = set(), Stored.open
    monkeypatch.setattr(Stored, "open", lambda file: names.add(file.name) or real(file))
    return names


def test_with_nothing_new_it_reads_no_file_loads_no_reader_and_leaves_nothing_to_plan(town, sources, stores):
    (sources / "photos/broken.jpg").write_bytes(b"not a photo")
    counts = sum((report.counts for report in ingest(town, sources)), Counter())
    changes = sql.SQL("delete from input_change where region_id = %(region)s returning 1").format()
    assert stores.db.rows(changes, region=town._record.id)
    done = subprocess.run([sys.executable, "-c", _REFRESH, town.name, sources], capture_output=True, text=True)
    assert done.stdout.strip() == f"{counts['added']} 1 set()", done.stderr
    ingest(town, sources, ["photos", "detections", "ortho", "buildings", "assets"])
    assert not stores.db.rows(changes, region=town._record.id)


def test_it_reads_only_what_changed_and_what_rests_on_that(town, sources, opened):
    ingest(town, sources)
    write_coco(sources / "detections/later.json", "new.jpg")
    assert "new.jpg" in town.refresh().problems[0]
    save(sources / "photos/new.jpg", at=(LON, LAT))
    (sources / "assets/poles.csv").write_text(f"id,class,lon,lat\nP1,pole,{LON},{LAT}\n")
    (sources / "assets/lamps.csv").unlink()
    opened.clear()
    assert town.refresh().counts["added"] == 3
    assert opened == {"new.jpg", "cameras.csv", "0.json", "1.json", "later.json", "poles.csv"}
    assert [row.ref for row in content(town)["assets"]] == ["B1", "L1", "P1"]

    (sources / "dsm/b.prj").unlink()
    shutil.copy(sources / "ortho/b.prj", sources / "dsm/b.prj")
    write_raster(sources / "dsm/new.tif", level(35), WEST + 100, NORTH)
    opened.clear()
    assert town.refresh().counts["added"] == 1
    assert "plots.shp" in opened and not opened & {"model.gml", "a.laz", "new.jpg", "0.json", "poles.csv"}

    (folder,) = (source for source in town.sources() if source["location"].endswith("/assets"))
    town.remove_source(folder["id"])
    assert not content(town)["assets"]


def test_a_missing_or_empty_mount_point_deletes_nothing(town, sources, expected):
    ingest(town, sources)
    read_at = [source["read_at"] for source in town.sources()]
    away = sources.rename(sources.with_name("away"))
    for cause in ("There is no file or folder", "holds no"):
        assert [cause in problem for problem in town.refresh().problems] == [True] * len(KINDS)
        assert content(town) == expected and [source["read_at"] for source in town.sources()] == read_at
        for kind in KINDS:
            (sources / kind).mkdir(parents=True, exist_ok=True)
    shutil.rmtree(sources)
    away.rename(sources)
    assert (report := town.refresh()).complete and set(+report.counts) == {"unchanged"}


def test_a_listing_that_fails_half_way_deletes_nothing(town, sources, monkeypatch):
    for kind in KINDS:
        first = min(path for path in (sources / kind).iterdir() if path.suffix not in (".pgw", ".csv"))
        (inner := sources / kind / "inner").mkdir()
        if kind != "photos":
            (shutil.copy if kind == "lidar" else shutil.move)(first, inner)
    save(sources / "photos/inner/a.jpg", at=(LON, LAT))
    ingest(town, sources)
    before, read_at, scandir = content(town), town.sources()[0]["read_at"], os.scandir

    def failing(path):
        if str(path).endswith("/inner"):
            raise OSError(5, "Input/output error", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    assert sum("Input/output error" in problem for problem in town.refresh().problems) == len(KINDS)
    assert content(town) == before and town.sources()[0]["read_at"] == read_at


def test_a_file_that_could_not_be_read_is_tried_again(town, sources, monkeypatch):
    read = Stored.read

    def failing(file, limit):
        if file.name == "01.jpg":
            raise UnreadableError("it cannot be read (Stale file handle)")
        return read(file, limit)

    with monkeypatch.context() as patch:
        patch.setattr(Stored, "read", failing)
        assert not town.ingest_photos(sources / "photos").complete
    assert town.refresh().counts == {"unchanged": 2, "added": 1}


def test_an_ingest_that_fails_leaves_earlier_sources_and_their_options_alone(town, sources):
    (sources / "assets/benches.zip").unlink()
    town.ingest_assets(lamps := sources / "assets/lamps.csv")
    town.ingest_buildings(sources / "buildings/plots.shp")
    before = content(town), town.sources()
    for path in (lamps, lamps.parent):
        with pytest.raises(InputError, match="no column 'typo'"):
            town.ingest_assets(path, id_column="typo")
    (sources / "buildings/plots.dbf").unlink()
    with pytest.raises(InputError, match=r"its \.dbf"):
        town.ingest_buildings(sources / "buildings/plots.shp", default_height=3)
    assert (content(town), town.sources()) == before


class Killed(BaseException):
    pass


def cut_off(patch, statements, is_killed):
    """PostgreSQL drops the connection after so many statements. A killed process then sends no others."""
    execute, numbers = Database.execute, itertools.count()

    def counted(db, *arguments, **parameters):
        if (number := next(numbers)) == statements:
            with connect(db.url) as other:
                other.execute("select pg_terminate_backend(%s, 10000)", [db.connection.info.backend_pid])
        if is_killed and number >= statements:
            db.close()
            raise Killed
        return execute(db, *arguments, **parameters)

    patch.setattr(Database, "execute", counted)


def test_an_ingest_that_is_cut_off_again_and_again_loses_and_doubles_nothing(town, sources, expected):
    for kind in KINDS:
        for cuts, statements in enumerate(itertools.count(2, 4)):
            with pytest.MonkeyPatch.context() as patch:
                cut_off(patch, statements, is_killed=cuts % 2)
                try:
                    ingest(town, sources, [kind])
                except (Killed, UnavailableError):
                    continue
            assert cuts >= 2
            break
    assert content(town) == expected and len(town.sources()) == len(KINDS) + 4


def test_two_readings_of_one_source_take_turns(region, tmp_path, in_process):
    photos, waits = street(tmp_path / "photos", 3), "select from pg_locks where locktype = 'advisory' and not granted"
    with Workspace() as other, ThreadPoolExecutor(1) as thread:
        second = []

        def meanwhile(*_):
            if not second:
                second.append(thread.submit(region.ingest_photos, photos))
                wait_for(lambda: other._session.stores.db.connection.execute(waits).rowcount, "it to wait", 60)

        other._session.progress = meanwhile
        assert other.region(region.name).ingest_photos(photos).counts["added"] == 3
        assert +second[0].result().counts == {"unchanged": 3}


def test_single_photos_ingested_at_once_are_all_remembered(region, tmp_path, monkeypatch):
    street(tmp_path, 4)
    region.ingest_photos(tmp_path / "00.jpg")
    read = SourceReader.read

    def overtaken(reader, source):
        monkeypatch.undo()
        region.ingest_photos(tmp_path / "01.jpg")
        read(reader, source)

    monkeypatch.setattr(SourceReader, "read", overtaken)
    region.ingest_photos(tmp_path / "02.jpg")
    assert region.sources()[0]["options"]["only"] == ["00.jpg", "01.jpg", "02.jpg"]


_INGEST = """
import sys, urbanloc
with urbanloc.Workspace() as workspace:
    for kind, path in [("detections", "0.json"), ("buildings", "model.gml"), ("assets", "lamps.csv")]:
        getattr(workspace.region(sys.argv[1]), f"ingest_{kind}")(f"{sys.argv[2]}/{kind}/{path}")
print({"cv2", "httpx", "numba", "pandas", "pyarrow", "rasterio", "scipy.spatial"} & set(sys.modules))
"""


def test_readers_of_text_load_no_library_that_they_do_not_use(town, originals):
    ingest(town, originals, ["photos"])
    done = subprocess.run([sys.executable, "-c", _INGEST, town.name, originals], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
