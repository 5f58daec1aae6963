"""Has the released commit make `format-1.tar.xz`: a workspace, its backup, their source files and their rows.

The archive is what users have on their disks, so it is never made again to suit newer code. This script records how
it was made, and its imports are those of the release:

    git worktree add ../release 6f0ce5f
    PYTHONPATH=../release python tests/upgrade/make_fixture.py
"""

import fcntl
import hashlib
import json
import lzma
import os
import shutil
import subprocess
import tarfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from PIL import Image
from tests.inventory.service import BBOX, LAT, LON, TOKEN, Service
from tests.rasters.samples import lattice, write_cloud, write_raster

import urbanloc
from urbanloc import Workspace
from urbanloc.demo.drives import RIGS, straight_street
from urbanloc.demo.files import write_survey
from urbanloc.demo.flights import write_flight
from urbanloc.demo.geodata import HEIGHTS, write_geodata
from urbanloc.demo.town import CRS, ORIGIN, Town
from urbanloc.demo.walks import Snapshot, write_walk
from urbanloc.storage import embedded, programs

RELEASE = "6f0ce5f"
PACKAGE = Path(urbanloc.__file__).parent
ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
ROOT = Path("/tmp/urbanloc-format-1")
"""The database remembers its sources by their absolute paths, so the tests replace this prefix."""
FILES = ROOT / "files"
TOWN = Town(seed=2, size=2)
MAPILLARY_IMAGES = 3
FILE_TIME = 1_750_000_000
"""A whole second, which an archive keeps exactly."""


def write_files():
    shots = straight_street(TOWN, frames=11, rig=replace(RIGS["dashcam"], gps_m=0.3), step_m=2.5)[3:]
    for name, part in {"first": shots[:5], "second": shots[5:6], "later": shots[6:]}.items():
        files = write_survey(FILES / name, TOWN, part)
        shutil.rmtree(FILES / name / "truth")
    write_geodata(files, TOWN)
    files.buildings.rename(FILES / "buildings.city.json")
    write_one_tile(files.ortho, pixel=0.25, compress="jpeg")
    write_one_tile(files.dsm, pixel=1.0, compress="zstd")
    write_one_tile(files.ground, pixel=2.0, compress="zstd")

    near = [each for each in TOWN.objects if each.center[0] < 64 and abs(each.center[1] - 32) < 10]
    east, north, _ = (np.array([each.center for each in near]) + ORIGIN).T
    kinds = [each.class_name.replace("street_light", "Lantern") for each in near]
    register = pd.DataFrame({"Number": range(len(near)), "Art": kinds, "x": east, "y": north, "Owner": "Straßenamt"})
    register[:-2].to_csv(FILES / "register.csv", index=False)
    register[-2:].to_csv(FILES / "supplement.csv", index=False)

    x, y = lattice(*TOWN.frame.from_lonlat(LON, LAT), 12, 12, 0.5)
    write_cloud(FILES / "cloud.laz", x, y, 518.0, crs=None)

    write_flight(FILES, TOWN, 1)
    center, attitude = np.array([11.0, 28.5, TOWN.ground(11.0, 28.5) + 1.6]), [84.0, 5.0, 1.0]
    rotation = TOWN.frame.rotations(*TOWN.geographic(center).T[:2], np.array([attitude]))[0]
    query = Snapshot("walk.jpg", RIGS["phone"], center, rotation, attitude, False, np.empty((0, 12)))
    write_walk(FILES / "walk", FILES / "truth/walk.csv", TOWN, [query])
    for path in FILES.rglob("*.jpg"):
        with Image.open(path) as photo:
            photo.copy().save(path, quality=70, exif=photo.getexif())
    for path in FILES.rglob("*"):
        os.utime(path, (FILE_TIME, FILE_TIME))


def write_one_tile(path, pixel, compress):
    """Replaces a raster by its 128 m inside the town's margin, which keeps the archive small."""
    west, south, side = *ORIGIN[:2], round(128 / pixel)
    with rasterio.open(path) as raster:
        window = raster.window(west, south, west + 128, south + 128)
        values = raster.read(window=window, out_shape=(side, side), resampling=rasterio.enums.Resampling.average)
    path.unlink()
    crs = f"{CRS}+{HEIGHTS}"
    write_raster(FILES / path.name, values.transpose(1, 2, 0), west, south + 128, pixel, crs, compress=compress)


def done(report):
    assert report.complete, report


def map_town(workspace):
    town = workspace.region("town")
    done(town.ingest_ortho(FILES / "ortho.tif", captured_on=date(2025, 4, 1)))
    done(town.ingest_dsm(FILES / "dsm.tif"))
    done(town.ingest_dsm(FILES / "ground.tif", terrain=True))
    done(town.ingest_buildings(FILES / "buildings.city.json", heights=HEIGHTS))
    done(town.ingest_assets(FILES / "register.csv", **register_options()))
    town.configure(detector="none", max_keypoints=500, segmenter_views=48)
    for part, products in (("first", ["objects"]), ("second", [])):
        done(town.ingest_photos(FILES / part / "photos"))
        done(town.ingest_detections(FILES / part / "detections.json", photos=FILES / part / "photos"))
        done(town.build(products))

    objects = workspace.sql("select id, st_x(geom) lon, st_y(geom) lat from objects order by sightings desc, id")
    confirmed, rejected, moved, relabelled, reset = objects.id[:5].tolist()
    town.confirm(confirmed, reviewer="Zoë", note="seen on site")
    town.reject(rejected, reviewer="survey")
    town.move(moved, objects.lon[2] + 1e-5, objects.lat[2], sigma_m=0.1, reviewer="survey")
    town.relabel(relabelled, "pole", "wooden", reviewer="survey")
    town.reject(reset, reviewer="survey")
    town.reset_reviews(reset, reviewer="survey")

    for method, folder in {"street": "walk", "ortho": "flight", "lod": "flight"}.items():
        found = town.localize(FILES / folder, method=method, ignore_gps=method != "lod")
        assert list(found.status) == ["localized"], (method, list(found.reason))
    return town


def register_options():
    return {"crs": CRS, "id_column": "Number", "class_column": "Art", "rename": {"Lantern": "street_light"}}


def map_avenue(workspace, service):
    avenue = workspace.add_region("avenue", bbox=BBOX)
    avenue.configure(detector="none")
    for _ in range(MAPILLARY_IMAGES):
        service.add()
    service.features.append((LON, LAT, {"id": 55, "value": "object--bench"}))
    done(avenue.ingest_mapillary(images=False, since="2024-01-01"))
    done(avenue.ingest_assets(mapillary=True))
    done(avenue.ingest_lidar(FILES / "cloud.laz", crs=f"{CRS}+{HEIGHTS}", resolution=1.0))
    with workspace.jobs.runner():
        job = workspace.jobs.wait(workspace.jobs.submit(avenue.build).id)
    assert job.status == "succeeded", job
    return avenue


def record(workspace, name):
    views = [view.name for view in workspace._session.stores.db.rows("schema.views")]
    rows = {
        view: [json.loads(row) for row in workspace.sql(f"select to_jsonb(v)::text r from {view} v order by id").r]
        for view in views
    }
    assert all(rows.values()), [view for view in views if not rows[view]]
    (ROOT / f"{name}.json").write_text(json.dumps(rows))


def fill(workspace, service):
    town, avenue = map_town(workspace), map_avenue(workspace, service)
    workspace.jobs.submit(town.ingest_assets, FILES / "supplement.csv", **register_options(), within_m=1.5)
    workspace.jobs.submit(town.build, ["objects"], retry_failed=True)
    workspace.jobs.submit(town.refresh)
    workspace.schedules.set(avenue.name, "30 2 1 1 *", "Europe/Berlin")
    owner = workspace._session.stores.db.connection
    # The schedule has missed a run, so it is due whenever the tests start a runner.
    owner.execute("update schedule set next_run = '2025-01-01T01:30Z'")
    owner.execute("update job set node = 'old-host' where node is not null")
    rename_host = """update job set call = call || '{"submitted_on": "old-host"}' where call ? 'submitted_on'"""
    owner.execute(rename_host)
    done(workspace.backup(ROOT / "backup"))
    record(workspace, "backup")

    # The release cannot back up a workspace that has an upload, so this job is in the workspace alone.
    lon, lat = pd.read_csv(FILES / "truth/flight.csv").loc[0, ["lon", "lat"]]
    workspace.jobs.submit(town.localize, FILES / "flight", method="ortho", near=(lon, lat), within=50)
    record(workspace, "workspace")
    owner.execute("vacuum full")


def trim(postgres):
    """Waits for the server to stop, and drops its logs, which are large and name the machine."""
    with (postgres / "keeper.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    data = postgres / "data"
    program = programs.installed("postgis", embedded.PACKAGES) / "bin/pg_resetwal"
    subprocess.run([program, "--wal-segsize=1", "."], check=True, user=data.stat().st_uid, cwd=data)
    for path in (postgres / "server.log", data / "postmaster.opts", *data.glob("pg_stat/*")):
        path.unlink()


def pack():
    """Files of one size lie together, so that the copies of a blob compress to nothing."""
    paths = sorted(ROOT.rglob("*"), key=lambda path: (path.is_file() and path.stat().st_size, path))
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**26}]
    with lzma.open(ARCHIVE, "wb", filters=filters) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for path in paths:
            archive.add(path, path.relative_to(ROOT), False, filter=without_owner)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=PACKAGE, text=True)
    assert commit.startswith(RELEASE), f"{PACKAGE} is not the release"
    ROOT.mkdir()
    write_files()
    scripts = sorted(PACKAGE.glob("storage/migrations/*.sql"))
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in scripts}
    ARCHIVE.with_name("migrations.json").write_text(json.dumps(hashes, indent=2) + "\n")
    service = Service()
    os.environ.update(
        MAPILLARY_TOKEN=TOKEN,
        URBANLOC_MAPILLARY_GRAPH_URL=service.url,
        URBANLOC_MAPILLARY_TILES_URL=service.url,
        URBANLOC_IDLE_SECONDS="2",
    )
    with Workspace(ROOT / "workspace") as workspace:
        fill(workspace, service)
    service.close()
    trim(ROOT / "workspace/postgres")
    pack()


if __name__ == "__main__":
    main()
