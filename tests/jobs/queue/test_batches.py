import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.ingest.photos.films import gpx
from tests.ingest.photos.make import save
from tests.jobs.queue.conftest import eventually, held
from tests.platform.http.conftest import flight  # noqa: F401
from urbanloc import Workspace
from urbanloc.errors import BusyError
from urbanloc.jobs.queue import batches, calls, uploads
from urbanloc.jobs.requests.localize import Localize


def assert_same(found, expected):
    found, expected = (
        each.drop(columns="seconds").sort_values("name", ignore_index=True) for each in (found, expected)
    )
    pd.testing.assert_frame_equal(found, expected)


@pytest.fixture
def card(flight, tmp_path):  # noqa: F811
    """A folder with a mask, a damaged file, and a `cameras.csv` that names the mask by its whole path."""
    folder = shutil.copytree(flight.mask.parent, tmp_path / "card")
    table = folder / "cameras.csv"
    table.write_text(table.read_text().replace("mask.png", str(folder / "mask.png")))
    (folder / "damaged.png").write_text("not a mask")
    return folder


def test_a_localization_runs_beside_a_build_and_needs_its_photos_no_more(flight, card, jobs, cli, service, tmp_path):  # noqa: F811
    expected = flight.region.localize(card, masks=True, output=tmp_path / "direct.txt")
    assert set(expected.status) == {"localized", "refused"}
    build = jobs.submit(flight.region.build)
    job = jobs.get(int(cli("localize", flight.region.name, card, "--masks", "--detach").stdout))
    shutil.rmtree(card)
    with pytest.raises(BusyError, match="queued"):
        jobs.results(job.id)
    with held(flight.region), jobs.runner():
        eventually(lambda: jobs.get(build.id).status == "running")
        done = jobs.wait(job.id)
        assert jobs.get(build.id).status == "running"
    assert (done.status, done.report.counts) == ("partial", {"localized": 1, "refused": 1})
    assert_same(jobs.results(job.id), expected)
    cli("jobs", "results", job.id, "--output", tmp_path / "geo.txt", code=3)
    assert (tmp_path / "geo.txt").read_text() == (tmp_path / "direct.txt").read_text()
    reply = service.get(f"/jobs/{job.id}/results", params={"format": "csv", "epsg": 25832})
    assert pd.read_csv(io.StringIO(reply.text)).x.notna().tolist() == [False, True]
    assert service.get(f"/jobs/{job.id}/results", params={"epsg": 1}).status_code == 400
    cli("jobs", "results", job.id, "--output", tmp_path / "matic.csv", "--format", "pix4dmatic", code=3)
    reply = service.get(f"/jobs/{job.id}/results", params={"format": "pix4dmatic"})
    assert reply.content == (tmp_path / "matic.csv").read_bytes()
    assert pd.read_csv(tmp_path / "matic.csv", header=None).shape == (2, 9)


def test_an_upload_is_localized(flight, jobs, service, perform, stores):  # noqa: F811
    files = [("files", (path.name, path.read_bytes())) for path in flight.mask.parent.iterdir()]
    body = {"paths": [service.post("/uploads", files=files).json()["path"]], "masks": True}
    route = f"/regions/{flight.region.name}/jobs/localize"
    assert service.post(route, json=body | {"method": "guess"}).status_code == 400
    job = jobs.get(service.post(route, json=body).json()["id"])
    try:
        stores.db.connection.execute(f"set urbanloc.job = {job.id}")
        assert perform(job).counts == {"localized": 1}
    finally:
        stores.db.connection.execute("reset urbanloc.job")


def test_photos_travel_through_s3_and_a_second_attempt_doubles_nothing(flight, card, s3, tmp_path):  # noqa: F811
    (card / "mask.png").unlink()
    paths = [shutil.copytree(card, tmp_path / "other"), card / "damaged.png"]
    expected = flight.region.localize(*paths, masks=True)
    with Workspace(store="s3://urbanloc/for-jobs") as opened:
        region = opened.region(flight.region.name)
        job = opened.jobs.submit(region.localize, *paths, masks=True)
        shutil.rmtree(card)
        opened.jobs._db.connection.execute(f"set urbanloc.job = {job.id}")
        for _ in range(2):
            batches.localize(opened._session, calls.to_request(job.region, job.call), job.id, job.call.copied_to)
        assert_same(batches.results(opened.jobs._db, job.id), expected)


def test_a_track_travels_with_the_photos(workspace, stores, tmp_path):
    track = gpx(tmp_path / "logs/day.gpx")
    request = Localize(region="any", paths=[save(tmp_path / "card/a.jpg")], track=track.parent)
    call = batches.through_store(workspace._session, calls.to_call(request))
    assert Path(call.options["track"], track.name).read_text() == track.read_text()
    assert call.options["track"].startswith(uploads.location(stores, ""))
