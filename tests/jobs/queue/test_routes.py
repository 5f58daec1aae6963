import shutil
from pathlib import Path

import pytest

from tests.ingest.photos.make import photo, street
from urbanloc import Workspace
from urbanloc.errors import InputError
from urbanloc.jobs.queue import upkeep, uploads
from urbanloc.jobs.queue.confinement import confine
from urbanloc.jobs.requests.ingest import IngestAssets, IngestPhotos


def upload(service, files):
    return service.post("/uploads", files=[("files", each) for each in files.items()])


@pytest.fixture
def allowed(workspace, tmp_path, monkeypatch):
    (folder := tmp_path / "allowed").mkdir()
    monkeypatch.setattr(workspace._session.settings, "allowed_sources", [str(folder), "s3://city/photos"])
    return folder


def test_a_job_is_submitted_listed_cancelled_and_retried(service, placed):
    reply = service.post(f"/regions/{placed.name}/jobs/build", json={"only": ["poses"]})
    assert (reply.status_code, reply.json()["waiting_for"]) == (202, "a runner")
    job = reply.headers["Location"]
    assert service.post(f"/regions/{placed.name}/jobs/refresh").status_code == 202
    assert [each["kind"] for each in service.get("/jobs", params={"region": placed.name}).json()] == [
        "refresh",
        "build",
    ]
    assert service.post(f"{job}/retry").status_code == 409
    assert service.post(f"{job}/cancel").json()["status"] == "cancelled"
    assert service.post(f"{job}/retry").json()["status"] == service.get(job).json()["status"] == "queued"
    assert service.get(f"{job}/results").status_code == 400
    assert service.post("/regions/nowhere/jobs/build").status_code == service.get("/jobs/0").status_code == 404


def test_a_schedule_is_set_listed_and_removed(service, placed):
    path = f"/regions/{placed.name}/schedule"
    schedule = service.put(path, json={"cron": "0 3 * * *", "time_zone": "Asia/Tokyo"}).json()
    assert schedule["next_run"].endswith("T18:00:00Z")
    assert service.get("/schedules").json() == [service.get(path).json()] == [schedule]
    assert service.put(path, json={"cron": "often"}).status_code == 400
    assert [service.delete(path).status_code for _ in range(2)] == [204, 404]


def test_an_upload_is_ingested_and_kept_for_as_long_as_it_is_a_source(service, jobs, region, perform, stores):
    used = upload(service, {"drive/a.jpg": photo(at=None), "cameras.csv": "name,lon,lat\ndrive/a.jpg,11.5,48.1"})
    unused = upload(service, {"b.jpg": photo()})
    folders = [Path(uploads.location(stores, each.json()["path"].removeprefix("upload:"))) for each in (used, unused)]
    reply = service.post(f"/regions/{region.name}/jobs/ingest/photos", json={"paths": [used.json()["path"]]})
    assert perform(jobs.get(reply.json()["id"])).counts == {"added": 1}
    assert region.layer("cameras").geom.x.tolist() == [11.5]

    upkeep.sweep(stores)
    assert all(folder.exists() for folder in folders)
    stores.db.connection.execute("update upload set created_at = now() - interval '2 days'; delete from job")
    upkeep.sweep(stores)
    assert [folder.exists() for folder in folders] == [True, False]
    assert region.refresh().complete
    region.remove()
    upkeep.sweep(stores)
    assert not folders[0].exists()


def test_an_upload_to_s3_is_ingested_and_removed(s3, region, register):
    with Workspace(store="s3://urbanloc/for-uploads") as opened, register.open("rb") as file:
        stores = opened._session.stores
        added = uploads.add(stores, [("a b/c.csv", file)])
        call = confine(opened._session, IngestAssets(region=region.name, paths=[f"upload:{added}/a b/c.csv"]))
        assert opened.region(region.name).ingest_assets(*call.paths).counts["added"] == 2
        uploads.remove(stores, added)
        assert not region.refresh().complete


@pytest.mark.parametrize(
    "names", [["../a"], ["/a"], ["a/../b"], ["a\\b"], ["a" * 255], ["a#1"], ["a", "a/b"], ["a/b", "a"]]
)
def test_a_file_cannot_be_named_out_of_its_upload(service, stores, names):
    before = set(Path(stores.store_location).glob("uploads/**/*"))
    assert upload(service, dict.fromkeys(names, "text")).status_code == 400
    assert set(Path(stores.store_location).glob("uploads/**/*")) == before


def test_by_default_no_path_or_address_can_be_named(service, jobs, placed, register):
    uploaded = upload(service, {"a.csv": register.read_text()}).json()["path"]
    paths = [str(register), "~", ".", "", "s3://urbanloc/a", f"file://{register}", f"{uploaded}/..", "/vsizip/a"]
    bodies = [("assets", {"paths": [path]}) for path in paths] + [
        ("mapillary", {"paths": [str(register)]}),
        ("dsm", {"paths": [uploaded], "geoid": str(register)}),
        ("detections", {"paths": [uploaded], "photos": str(register.parent)}),
        ("ortho", {"paths": [uploaded], "crs": f"+proj=longlat +nadgrids={register}"}),
        ("lidar", {"paths": [uploaded], "heights": f"+geoidgrids={register}"}),
        ("buildings", {"paths": [uploaded], "where": "1 = 1"}),
    ]
    for kind, body in bodies:
        reply = service.post(f"/regions/{placed.name}/jobs/ingest/{kind}", json=body)
        assert reply.status_code == 400, body
        assert "Over HTTP" in reply.text or "ALLOWED_SOURCES" in reply.text, body
    for option in ("output", "overlays"):
        body = {"paths": [uploaded], option: str(register)}
        assert option in service.post(f"/regions/{placed.name}/jobs/localize", json=body).json()["detail"]
    assert jobs.list() == []


def test_the_allow_list_is_not_left_by_dots_links_or_longer_names(workspace, allowed, tmp_path):
    street(tmp_path / "allowed-not", 1)
    (allowed / "link").symlink_to(tmp_path / "allowed-not")
    outside = [f"{allowed}/../allowed-not", f"{allowed}-not", f"{allowed}/link", f"{allowed}/link/absent.jpg"]
    for path in (*outside, "s3://city/photos-not", "s3://city/photos/../other", "s3://city"):
        with pytest.raises(InputError, match="not under URBANLOC_ALLOWED_SOURCES"):
            workspace.jobs.add(IngestPhotos(region="city", paths=[path]), confined=True)
    request = IngestPhotos(region="city", paths=[allowed, "s3://city/photos/2024"])
    assert workspace.jobs.add(request, confined=True).call.confined


@pytest.mark.parametrize(("named", "link"), [("", "more"), ("", "07.jpg"), ("00.jpg", "cameras.csv")])
def test_a_link_that_appears_while_the_job_waits_or_later_is_not_followed(
    workspace, placed, allowed, perform, named, link
):
    folder, private = street(allowed / "drive", 1), street(allowed.parent / "private", 1)
    job = workspace.jobs.add(IngestPhotos(region=placed.name, paths=[f"{folder}/{named}"]), confined=True)
    (folder / link).symlink_to(private if link == "more" else private / "00.jpg")
    with pytest.raises(InputError, match=f"{link} leads outside"):
        perform(job)
    shutil.rmtree(private)
    (folder / link).unlink()
    assert perform(job).counts == {"added": 1}

    (folder / link).symlink_to(street(private, 2) if link == "more" else street(private, 2) / "01.jpg")
    assert f"{link} leads outside" in placed.refresh().problems[0] and len(placed.layer("cameras")) == 1


def test_an_uploaded_file_cannot_point_at_one_of_the_servers(service, jobs, placed, register, perform):
    pointer = (
        f'<OGRVRTDataSource><OGRVRTLayer name="register"><SrcDataSource>{register}</SrcDataSource>'
        '<GeometryField encoding="PointFromColumns" x="lon" y="lat"/><LayerSRS>EPSG:4326</LayerSRS>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    path = upload(service, {"a.gpkg": pointer}).json()["path"]
    job = service.post(f"/regions/{placed.name}/jobs/ingest/assets", json={"paths": [f"{path}/a.gpkg"]}).json()
    with pytest.raises(InputError, match="points to other files"):
        perform(jobs.get(job["id"]))
