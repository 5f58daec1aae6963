import asyncio
import base64
import http.client
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.platform.http.serving import TOKEN, InThisProcess, served
from urbanloc.demo.geodata import HEIGHTS
from urbanloc.geo.frame import frame_of
from urbanloc.jobs.localize.run import COLUMNS
from urbanloc.platform.http.geopose import geopose

POSE = ["lon", "lat", "alt", "heading", "pitch", "roll"]


def announce(client, path, length):
    """The reply to a request whose body is never sent."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.request("POST", path, headers={"Authorization": f"Bearer {TOKEN}", "Content-Length": length})
    with connection.sock, connection.getresponse() as response:
        return response.status, response.headers


def test_an_upload_gets_the_answer_of_the_python_api(service, workspace, flight):
    name = "=Straße'; <b>.png"
    found = flight.send(service, name=name, overlay=True).json()
    expected = flight.region.localize(flight.mask, masks=True).iloc[0]
    assert (found["name"], found["status"]) == (name, "localized")
    assert [found[column] for column in POSE] == pytest.approx(list(expected[POSE]), abs=1e-6)
    assert found["alt"] == pytest.approx(flight.truth["alt"], abs=0.5)
    assert Image.open(io.BytesIO(base64.b64decode(found["overlay"].partition(",")[2]))).size == (800, 600)
    assert len(workspace.sql("select id from localizations where name = %s", [name])) == 1
    assert set(found) >= set(COLUMNS)
    assert f'urbanloc_localizations_total{{region="{flight.region.name}",status="localized"}}' in (
        service.get("/metrics").text
    )


def test_a_changed_map_is_used_without_a_restart(service, new_region, flight):
    region = new_region()
    region.ingest_buildings(flight.buildings, heights=HEIGHTS)
    before = flight.send(service, region).json()["alt"]
    region.ingest_buildings(flight.buildings, heights=HEIGHTS, height_offset=4)
    assert flight.send(service, region).json()["alt"] == pytest.approx(before + 4, abs=0.5)


@pytest.mark.parametrize("attitude", [(30, -60, 4), (275, 10, -170), (0, -90, 0)])
def test_geopose_turns_east_north_up_into_forward_left_up(attitude):
    lon, lat = 9.0, 48.0  # On the zone's meridian, so the grid's north is true.
    row = dict(zip(POSE, (lon, lat, 100.0, *attitude), strict=True))
    right, down, forward = frame_of("EPSG:32632").rotations(lon, lat, attitude)[0]
    expected = np.column_stack([forward, -right, -down])
    quaternion, angles = geopose(row, 47.5, False), geopose(row, 47.5, True)
    assert quaternion["position"] == angles["position"] == {"lat": lat, "lon": lon, "h": 147.5}
    turn = Rotation.from_quat([quaternion["quaternion"][axis] for axis in "xyzw"])
    assert turn.as_matrix() == pytest.approx(expected, abs=1e-6)
    turn = Rotation.from_euler("ZYX", [angles["angles"][name] for name in ("yaw", "pitch", "roll")], degrees=True)
    assert turn.as_matrix() == pytest.approx(expected, abs=1e-6)


def test_geopose_has_an_ellipsoidal_height_or_is_refused(service, stores, new_region, flight):
    region = new_region()
    region.ingest_buildings(flight.buildings, heights=HEIGHTS)

    def ask(reference, **params):
        stores.db.execute("regions.set_height_reference", region=region._record.id, height_reference=reference)
        return flight.send(service, region, format="geopose", **params)

    reply = ask("ellipsoid")
    assert reply.headers["content-type"] == "application/geopose+json"
    assert reply.json()["position"]["h"] == pytest.approx(flight.truth["alt"], abs=0.5)
    assert ask(None, height_offset=45).json()["position"]["h"] == pytest.approx(flight.truth["alt"] + 45, abs=0.5)
    assert "of no stated kind. Give height_offset" in ask(None).json()["detail"]
    detail = ask("EPSG:3855").json()["detail"]
    assert "needs the grid us_nga_egm08_25.tif" in detail and "--geoid" not in detail
    refused = ask("ellipsoid", accuracy_m=50_000)
    assert refused.status_code == 422 and "The photo was refused" in refused.json()["detail"]


def test_bad_requests_name_their_cause(service, flight):
    path, mask = f"/regions/{flight.region.name}/localize", flight.mask.read_bytes()
    huge = io.BytesIO()
    Image.new("1", (11_000, 11_000)).save(huge, "TIFF", compression="group4")
    for reply, status, cause in [
        (service.post("/regions/atlantis/localize", content=mask), 404, "no region 'atlantis'"),
        (service.post(path, content=b"text"), 400, "it is not a JPEG"),
        (service.post(path, content=mask[: len(mask) // 2]), 400, "it is damaged"),
        (service.post(path, content=huge.getvalue()), 413, "120 megapixels"),
        (service.post(path, files={"photo": mask}), 415, "--data-binary"),
        (service.post(path, content=mask), 400, "cannot localize photos yet"),
        (flight.send(service, lat=95), 400, "lat: Input should be less than or equal to 90"),
        (flight.send(service, camera_params="700 1"), 400, "Check the parameters: "),
        (flight.send(service, latitude=48), 400, "latitude"),
        (flight.send(service, method="guess"), 400, "no method 'guess'"),
        (flight.send(service, near="48,170"), 400, "LON,LAT"),
    ]:
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert announce(service, path, 64 * 2**20 + 1)[0] == 413


def test_a_full_service_refuses_before_the_upload_and_still_answers_the_rest(workspace, flight):
    release = threading.Event()

    class Held(InThisProcess):
        async def localize(self, upload):
            await asyncio.to_thread(release.wait)
            return await super().localize(upload)

    with served(localizers=Held()) as client, ThreadPoolExecutor(8) as pool:
        try:
            replies = [pool.submit(flight.send, client, accuracy_m=50_000) for _ in range(8)]
            while "urbanloc_photos_admitted 8.0" not in client.get("/metrics").text:
                assert not any(reply.done() for reply in replies)
                time.sleep(0.02)
            status, headers = announce(client, f"/regions/{flight.region.name}/localize", 10**7)
            assert status == 429 and int(headers["Retry-After"]) >= 1
            assert client.get("/healthz").status_code == 200
        finally:
            release.set()
        assert [reply.result().json()["status"] for reply in replies] == ["refused"] * 8
        assert flight.send(client).json()["status"] == "localized"
