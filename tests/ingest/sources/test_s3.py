import json
import os
import socket
from pathlib import Path

import numpy as np
import pytest
from obstore.exceptions import GenericError
from obstore.store import S3Store

from tests.ingest.photos.make import cameras
from tests.ingest.rasters.samples import UTM, level, texture, write_raster
from tests.ingest.rasters.test_heights import write_geoid
from tests.ingest.sources.make import KINDS, content, ingest
from urbanloc import Workspace
from urbanloc.errors import InputError, SetupError
from urbanloc.ingest import stored
from urbanloc.ingest.listing import list_location
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage import buckets, rasters


@pytest.fixture(scope="module")
def url(s3, originals):
    return s3.upload(originals)


def test_every_kind_comes_from_a_prefix_as_from_a_disk_and_outlasts_every_outage(s3, town, originals, expected):
    url = s3.upload(originals)
    assert all(report.complete for report in ingest(town, url))
    assert content(town) == expected
    assert (report := town.refresh()).complete and set(+report.counts) == {"unchanged"}
    read_at = [source["read_at"] for source in town.sources()]

    def loses_nothing(cause):
        problems = town.refresh().problems
        assert len(problems) == len(KINDS) and all(cause in problem and url in problem for problem in problems)
        assert content(town) == expected and [source["read_at"] for source in town.sources()] == read_at

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
        loses_nothing("SignatureDoesNotMatch")
    with pytest.MonkeyPatch.context() as patch:
        whole = S3Store.list

        def half(*arguments, **options):
            yield whole(*arguments, **options).collect()[:1]
            raise GenericError("connection reset")

        patch.setattr(S3Store, "list", half)
        loses_nothing("connection reset")
    with pytest.MonkeyPatch.context() as patch, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        patch.setattr(buckets, "_RETRIES", {"max_retries": 0})
        loses_nothing("error sending request")
    store = s3.store(url.rpartition("/")[2])
    store.delete([meta["path"] for meta in store.list().collect()])
    loses_nothing("There is no object")


def test_single_objects_bring_the_files_beside_them(town, url, expected):
    town.ingest_photos(f"{url}/photos/drive #1/01.jpg")
    town.ingest_detections(f"{url}/detections/1.json", photos=f"{url}/photos/")
    town.ingest_ortho(f"{url}/ortho/b.png")
    town.ingest_dsm(f"{url}/dsm/tiles.zip", f"{url}/dsm/b.xyz.gz")
    town.ingest_buildings(f"{url}/buildings/plots.shp")
    town.ingest_assets(f"{url}/assets/benches.zip")
    held = content(town)
    assert [len(rows) for rows in held.values()] == [1, 1, 3, 1, 1]
    assert set(held["rasters"]) < set(expected["rasters"])


def test_a_listing_that_the_server_ends_early_is_continued(url, monkeypatch):
    expected, whole = list_location(url), S3Store.list
    monkeypatch.setattr(S3Store, "list", lambda *arguments, **options: [whole(*arguments, **options).collect()[:5]])
    assert list_location(url) == expected and len(expected.files) > 20


def test_the_command_takes_an_address(cli, town, url):
    assert json.loads(cli("ingest", "photos", town.name, f"{url}/photos/", "--json").stdout)["counts"] == {"added": 3}
    assert town.sources()[0]["location"] == f"{url}/photos" and cameras(town).geometry.iloc[0].z == 12.5


def test_a_tile_fetches_only_its_part_of_a_large_object(s3, town, tmp_path, monkeypatch):
    size = write_raster(tmp_path / "a.tif", texture(256, 8192), tiled=True).stat().st_size
    monkeypatch.setattr(stored, "REQUEST_BYTES", 2**14)
    fetched, get = [], S3Store.get
    monkeypatch.setattr(
        S3Store, "get", lambda *a, options: fetched.append(options["range"]) or get(*a, options=options)
    )
    town.ingest_ortho(s3.upload(tmp_path))
    assert len(content(town)["rasters"]) == 10 and size <= np.diff(fetched).sum() < 2 * size


def test_a_bucket_that_fails_amid_a_file_is_not_taken_for_damage(town, url, expected, monkeypatch):
    get = S3Store.get

    def failing(store, key, **options):
        if key.endswith((".pgw", ".dbf", ".laz")):
            raise GenericError("connection reset")
        return get(store, key, **options)

    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "get", failing)
        for kind in ("ortho", "lidar", "buildings"):
            with pytest.raises(InputError, match=r"^Cannot read s3:.*connection reset"):
                ingest(town, url, [kind])
    ingest(town, url)
    assert content(town) == expected


def test_without_credentials_no_client_is_made(town, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "URBANLOC_INSTANCE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("obstore.store.S3Store", lambda *_, **__: pytest.fail("It would ask for credentials."))
    for kind in KINDS:
        with pytest.raises(InputError, match=r"no credentials for s3://city.*URBANLOC_INSTANCE_CREDENTIALS"):
            ingest(town, "s3://city", [kind])
    with pytest.raises(SetupError, match="not an address of the form s3"):
        buckets.open_bucket("gs://city")
    with pytest.raises(InputError, match="neither a path nor an s3"):
        town.ingest_ortho(Path("https://localhost/a.tif"))


@pytest.fixture
def elsewhere(monkeypatch):
    """Workers that do not have a folder. Returns the items that they are given."""

    def hide(folder):
        here, given = WorkerPool.map, []

        def without_folder(function):
            def call(stores, item):
                given.append(item)
                away = folder.rename(folder.with_name("away"))
                try:
                    return function(stores, item)
                finally:
                    away.rename(folder)

            return call

        monkeypatch.setattr(
            WorkerPool, "map", lambda pool, function, *rest, **_: here(pool, without_folder(function), *rest)
        )
        return given

    return hide


@pytest.mark.parametrize("store", ["s3://urbanloc/blobs", None])
def test_local_files_reach_other_machines_through_the_store(s3, store, town, sources, expected, elsewhere, monkeypatch):
    if store:
        monkeypatch.setenv("URBANLOC_STORE", store)
    elsewhere(sources)
    with Workspace() as workspace:
        region, stores = workspace.region(town.name), workspace._session.stores
        assert all(report.complete for report in ingest(region, sources, ["ortho", "dsm", "lidar"]))
        assert content(region)["rasters"] == expected["rasters"]
        assert not list(stores.blobs.keys(f"{region._record.prefix}/staged"))

        geoid, heights = write_geoid(sources / "geoid.tif"), write_raster(sources / "high.tif", level(500))
        monkeypatch.setattr(stored, "cache_folder", lambda: sources.parent / "cache")
        (above_sea := workspace.add_region(f"{town.name}b", crs=f"{UTM}+5773")).ingest_dsm(
            heights, heights="ellipsoid", geoid=geoid
        )
        bounds = rasters.coverage(stores.db, above_sea._record, "dsm").bounds
        assert rasters.read(stores, above_sea._record, "dsm", bounds).values == pytest.approx(455)


def test_workers_that_see_the_files_get_no_copies(town, sources, elsewhere):
    (unrelated := sources.with_name("unrelated")).mkdir()
    given = elsewhere(unrelated)
    ingest(town, sources, ["dsm"])
    assert len(given) == 2 and all(file == copy for order in given for file, copy in order.inputs.items())
