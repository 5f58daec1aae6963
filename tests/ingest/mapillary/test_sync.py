import json
import logging
import math
from datetime import timedelta
from pathlib import Path
from random import Random

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ingest.mapillary.service import (
    BBOX,
    JUNE_2024_MS,
    LAT,
    LOGIN,
    LON,
    TOKEN,
    UNKNOWN,
    WIDE_BBOX,
    detection,
    error,
    jpeg,
)
from tests.ingest.sources.garbling import MUTATIONS, mutated
from urbanloc.errors import InputError
from urbanloc.geo.placement import transformer
from urbanloc.ingest.georeference import WGS84
from urbanloc.ingest.mapillary import sync, tiles

YEAR_MS = 365 * 86_400_000


def names(region):
    return sorted(region.layer("cameras")["name"])


def blobs(region, stores):
    return list(stores.blobs.keys(region._record.prefix))


def test_a_deleted_image_is_reported_once_and_a_second_run_adds_nothing(service, town):
    uids = [service.add() for _ in range(300)]
    service.deleted.add(uids[17])
    first = town.ingest_mapillary(images=False)
    assert first.complete and (first.counts["added"], first.counts["gone"]) == (299, 1)
    assert len(service.asked(f"^/{uids[17]}")) == 1 and not service.asked("bbox|/pixels/")
    service.requests.clear()
    assert +town.ingest_mapillary(images=False).counts == {"unchanged": 299}
    assert not service.asked(f"geometry|{uids[17]}")
    assert len(names(town)) == 299


def test_the_command_fails_clearly_and_without_showing_the_token(service, town, cli):
    refused = cli("ingest", "mapillary", town.name, code=1, MAPILLARY_TOKEN="MLY|1|wr0ng")
    assert "Check MAPILLARY_TOKEN" in refused.stderr and "wr0ng" not in refused.stderr
    assert len(service.requests) == 1
    service.fault = lambda path, query: LOGIN
    assert "incomplete" in cli("ingest", "mapillary", town.name, "--no-images", code=3).stderr


@pytest.mark.usefixtures("in_process")
class TestInProcess:
    def test_absent_fields_fall_back_one_by_one(self, service, town, stores):
        whole, smaller = service.add(), service.add(without=["thumb_2048_url"])
        bare = service.add(without=["computed_geometry", "computed_rotation", "computed_altitude", "camera_parameters"])
        blind = service.add(without=["thumb_2048_url", "thumb_1024_url", "creator", "detections"])
        report = town.ingest_mapillary()
        cameras = town.layer("cameras").set_index("name")
        assert report.complete and (report.counts["added"], report.counts["without pixels"]) == (4, 1)
        assert cameras.loc[whole, ["pose_source", "alt", "author", "licence"]].tolist() == [
            *("mapillary", 520, "Surveyor", "CC BY-SA 4.0")
        ]
        assert cameras.loc[whole, "camera_params"] == "64 40 30 0.01 0"
        assert cameras.loc[bare, ["pose_source", "heading", "alt"]].tolist() == ["gps", 20, 560]
        assert service.asked(f"/pixels/{smaller}.size=1024") and cameras.loc[blind, "width"] == 4000
        assert len(blobs(town, stores)) == 3

    def test_a_large_source_is_checked_once_a_day_and_takes_new_images_between(
        self, service, new_region, stores, monkeypatch
    ):
        def held(region):
            cameras = region.layer("cameras").sort_values("name")[["name", "geom", "left_out"]]
            inspected = stores.db.connection.execute(
                "select count(*) from inspection where source_id = %s", [region.sources()[0]["id"]]
            )
            return cameras.to_csv(index=False), inspected.fetchone()

        monkeypatch.setattr(sync, "FEW_IMAGES", 5)
        region, first = new_region(bbox=WIDE_BBOX), service.add(without=["detections"])
        for _ in range(8):
            service.add(without=["detections"])
        region.ingest_mapillary(images=False)
        # The first gives its sequence detections, the second is wild, and the third vouches for it.
        for lon in (LON, 11.639, 11.639):
            service.add(lon=lon, sequence="drive" if lon == LON else f"alone {len(service.images)}")
            service.requests.clear()
            assert region.refresh().counts["added"] == 1 and not service.asked(f"image_ids=.*{first}")
            (whole := new_region(bbox=WIDE_BBOX)).ingest_mapillary(images=False)
            assert held(region) == held(whole)
        service.deleted.add(first)
        monkeypatch.setattr(sync, "CHECK_INTERVAL", timedelta(0))
        assert region.refresh().counts["gone"] == 1

    def test_a_long_id_stays_exact(self, service, town, tmp_path):
        service.add(9007199254740993)
        town.ingest_mapillary(images=False)
        town.export("cameras", tmp_path / "cameras.geojson")
        (feature,) = json.loads((tmp_path / "cameras.geojson").read_text())["features"]
        assert (feature["properties"]["name"], feature["properties"]["author"]) == ("9007199254740993", "Surveyor")

    @pytest.mark.parametrize("block", [LOGIN, (200, b"<!DOCTYPE html><html>Log in</html>")])
    def test_a_block_stops_the_listing_and_the_next_run_resumes(self, service, new_region, block):
        region, (west, _, third, _) = new_region(bbox=WIDE_BBOX), tiles.covering(shapely.box(*WIDE_BBOX))
        service.add(), service.add(lon=11.639, sequence="east"), service.add(lon=11.639, sequence="east")
        service.fault = lambda path, query: path.endswith(third) and block
        report = region.ingest_mapillary(images=False)
        assert not report.complete and "2 of 4 coverage tiles" in report.problems[0]
        assert len(names(region)) == 1 and len(service.asked("/vtp/|login")) == 3
        service.fault = lambda path, query: None
        assert region.ingest_mapillary(images=False).complete
        assert len(names(region)) == 3 and len(service.asked(west)) == 1

    def test_passing_faults_are_outlasted(self, service, town, stores):
        uids = [service.add() for _ in range(5)]
        replies = [error(403, 4, error_subcode=1349210), error(200, 2), (502, b"<html>"), (200, {"data": []})]
        downloads = [(403, b"URL signature expired"), (200, jpeg((80, 60), 0)[:-40])]

        def fault(path, query):
            if path == "/images" and query["image_ids"].count(",") > 2:
                return error(500, 1, "Please reduce the amount of data you're asking for")
            if path == "/images" and replies:
                return replies.pop(0)
            first_try = len(service.asked(path)) == 1
            return first_try and {f"/pixels/{uid}": reply for uid, reply in zip(uids, downloads, strict=False)}.get(
                path
            )

        service.fault = fault
        assert town.ingest_mapillary().complete and not replies
        assert {stores.blobs.get(key) for key in blobs(town, stores)} == set(service.files.values())

    def test_an_outage_is_incomplete_and_the_next_run_fetches_the_rest(self, service, town):
        for _ in range(250):
            service.add()
        service.fault = lambda path, query: query.get("image_ids", "").startswith("12") and error(503, 2)
        report = town.ingest_mapillary(images=False)
        assert not report.complete and report.counts["added"] == 200
        service.fault = lambda path, query: None
        assert town.ingest_mapillary(images=False).counts["added"] == 50

    def test_an_image_that_always_fails_does_not_hold_up_its_batch(self, service, town):
        for _ in range(20):
            service.add()
        service.fault = lambda path, query: "1013" in query.get("image_ids", "") and error(500, 2)
        report = town.ingest_mapillary(images=False)
        assert report.counts["added"] == 19 and [problem[:10] for problem in report.problems] == ["image 1013"]

    def test_what_mapillary_adds_later_is_fetched_and_nothing_else(self, service, town, stores):
        old, late = service.add(), service.add()
        finished = dict(service.images[late])
        del service.images[late]["computed_rotation"], service.images[late]["detections"]
        town.ingest_mapillary(images=False)
        town.ingest_mapillary()
        assert len(blobs(town, stores)) == 2
        service.images[late], new = finished, service.add()
        service.requests.clear()
        counts = town.refresh().counts
        assert +counts == {"unchanged": 1, "updated": 1, "added": 1, "detections added": 2}
        assert service.asked("/pixels/") == [f"/pixels/{new}?size=2048"] and not service.asked(f"{old}.*geometry")
        assert set(town.layer("cameras").pose_source) == {"mapillary"}

    def test_a_deleted_image_loses_its_pixels_and_features(self, service, town, stores):
        kept, still_listed, unlisted = (service.add() for _ in range(3))
        town.ingest_mapillary()
        features = stores.blobs.put(town._record.prefix, b"features")
        stores.db.connection.execute(
            "with made as (insert into unit (region_id, stage, key, image_id) select region_id, 'features', 'k', id "
            "from image where region_id = %s and uid = %s returning id) "
            "insert into result (unit_id, digest, blob, summary) select id, 0, %s, '{}' from made",
            [town._record.id, unlisted, features],
        )
        service.deleted.add(still_listed)
        del service.images[unlisted]
        assert town.ingest_mapillary().counts["gone"] == 2
        assert names(town) == [kept]
        assert [stores.blobs.get(key) for key in blobs(town, stores)] == [service.files[kept]]

    def test_a_mass_deletion_is_held_and_no_rollback_undoes_it(self, service, town):
        uids = [service.add() for _ in range(20)]
        town.ingest_mapillary(images=False)
        service.deleted.update(uids[:8])
        assert "no longer has 8 of its 20 images" in town.refresh().held[0] and names(town) == uids
        added = service.add()
        assert town.refresh(accept=True).complete and names(town) == [*uids[8:], added]
        town.rollback()
        assert names(town) == uids[8:]
        assert town.refresh().complete and names(town) == [*uids[8:], added]

    @pytest.mark.parametrize("reply", [UNKNOWN, (200, {"data": []}), error(500, 2), error(401, 190), LOGIN])
    def test_a_failing_service_deletes_nothing(self, service, town, reply):
        uids = [service.add() for _ in range(3)]
        town.ingest_mapillary(images=False)
        before = town.sources()
        for failing in (lambda path: "/vtp/" not in path, lambda path: True):
            service.fault = lambda path, query, failing=failing: failing(path) and reply
            assert not town.refresh().complete
            assert names(town) == uids and town.sources() == before

    def test_filters_stay_with_the_source(self, service, town):
        wanted, early = service.add(), service.add(captured_at=JUNE_2024_MS - YEAR_MS)
        stranger, private = service.add(creator={"id": "8", "username": "other"}), service.add()
        service.organizations = dict.fromkeys((wanted, early, stranger), 55)
        town.ingest_mapillary(since="2024-01-01", until="2024-06-01", creators="surveyor", organizations=["55"])
        later = service.add(captured_at=JUNE_2024_MS + YEAR_MS)
        town.ingest_mapillary()
        town.refresh()
        assert names(town) == [wanted] and len(service.asked(stranger)) == 1
        town.ingest_mapillary(clear_filters=True)
        assert names(town) == [wanted, early, stranger, private, later]

    def test_the_token_is_nowhere(self, service, town, workspace, stores, caplog):
        for _ in range(2):
            service.add()
        service.fault = lambda path, query: path == "/pixels/1001" and error(400, 1, f"{TOKEN} may not")
        with caplog.at_level(logging.DEBUG):
            report = town.ingest_mapillary()
        tables = stores.db.connection.execute("select tablename from pg_tables where schemaname = 'urbanloc'")
        rows = [stores.db.connection.execute(f"select t::text from {name} t").fetchall() for (name,) in tables]
        downloads = [request for request in service.requests if "/pixels/" in request[0]]
        files = [stores.blobs.get(key) for key in blobs(town, stores)]
        assert report.problems and "access_token" in caplog.text
        assert TOKEN.rpartition("|")[2] not in str([caplog.text, report, rows, downloads, files])

    def test_unusable_images_are_set_aside_with_the_reason(self, service, town):
        service.add(), service.add(exif_orientation=2), service.add(exif_orientation=6)
        report = town.ingest_mapillary()
        assert (
            report.counts["set aside"] == 2 and "mirrored" in str(report.warnings) and "shape" in str(report.warnings)
        )
        assert +town.ingest_mapillary().counts == {"unchanged": 1}

    def test_an_unknown_camera_type_is_perspective_with_a_lens_in_doubt(self, service, town, stores):
        service.add(camera_type="brown")
        assert town.ingest_mapillary().counts["added"] == 1
        image = stores.db.row("images.by_id", image=int(town.layer("cameras").id[0]))
        assert (image.camera_model, image.camera_source, image.camera_params[0]) == ("RADIAL", "guess", 64)

    def test_every_page_of_detections_is_read_from_the_same_host(self, service, town):
        lamps = [detection("object--street-light", (left, 0.125, left + 0.125, 0.25)) for left in (0, 0.25, 0.5)]
        uid = service.add(without=["detections"])

        def paged(path, query):
            page = int(query.get("after", 0))
            paging = {"next": f"{service.url}/elsewhere?after={page + 1}"} if page < 2 else {}
            return (200, {"data": [lamps[page]], "paging": paging}) if path == f"/{uid}/detections" else None

        service.fault = paged
        assert town.ingest_mapillary().complete
        assert (len(town.layer("detections")), service.asked("elsewhere")) == (3, [])

    def test_overlapping_boxes_share_their_images(self, service, region):
        service.add()
        region.ingest_mapillary(bbox=BBOX, images=False)
        service.add(lon=LON + 0.006)
        assert region.ingest_mapillary(bbox=WIDE_BBOX, images=False).counts["added"] == 1
        assert region.refresh().counts["unchanged"] == 2

    def test_a_list_from_the_official_sdk_is_accepted(self, service, region, tmp_path):
        from mapillary.models.geojson import GeoJSON
        from vt2geojson.tools import vt_bytes_to_geojson

        uids = [service.add(9007199254740993), service.add()]
        _, x, y = map(int, tiles.covering(shapely.Point(LON, LAT))[0].split("/"))
        listed = GeoJSON(geojson=vt_bytes_to_geojson(service.tile("mly1_public", x, y), x, y, 14, layer="image"))
        service.add()
        (tmp_path / "images.geojson").write_text(json.dumps(listed.to_dict()))
        assert region.ingest_mapillary(tmp_path / "images.geojson", images=False).complete
        assert names(region) == sorted(uids) and not service.asked("/vtp/")

    def test_recorded_replies(self, service, region, data):
        graph = data / "street/mapillary-api/graph"
        listed = json.loads((graph / "image_ids/7nfcwfvjdtphz7yj6zat6a.json").read_text())["data"]
        service.images = {each["id"]: json.loads((graph / f"{each['id']}.json").read_text()) for each in listed}
        errors = [(403, (graph / "application_request_limit_reached.json").read_bytes())]

        def replay(path, query):
            if path == "/images":
                return errors.pop() if errors else (200, {"data": list(service.images.values())})
            file = Path(f"{graph}{path}.json")
            return path.endswith("detections") and ((200, file.read_bytes()) if file.exists() else UNKNOWN)

        service.fault = replay
        report = region.ingest_mapillary(bbox=(-108.572, 39.065, -108.570, 39.070), images=False)
        cameras = region.layer("cameras")
        assert report.complete and len(cameras) == 8 and report.counts["detections added"] > 20
        for camera in cameras.itertuples():
            assert camera.heading == pytest.approx(service.images[camera.name]["computed_compass_angle"], abs=0.01)
        service.fault = lambda path, query: (500, (graph / "internal_server_error.json").read_bytes())
        assert "MAPILLARY_TOKEN" in region.refresh().problems[0]


def test_a_recorded_tile_whose_ids_are_blank_is_not_an_empty_success(service, region, data):
    content = (data / "street/mapillary-api/coverageTiles/mly1_public/2/14/3252/6258.mvt").read_bytes()
    service.fault = lambda path, query: path.endswith("/3252/6258") and (200, content)
    (problem,) = region.ingest_mapillary(bbox=(-108.545, 39.02, -108.522, 39.07)).problems
    assert "4888 points without an id" in problem


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "--bbox"),
        ({"bbox": (0, 40, 20, 50)}, "limit of 4000"),
        ({"bbox": BBOX, "since": "01/02/2024"}, "since"),
        ({"bbox": BBOX, "since": "2024-02-01", "until": "2024-01-01"}, "before the first day"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(service, region, arguments, message):
    with pytest.raises(InputError, match=message):
        region.ingest_mapillary(**arguments)
    assert not service.requests


def test_tiles_are_paced_after_a_burst(monkeypatch):
    waits = []
    monkeypatch.setattr(tiles.time, "sleep", waits.append)
    list(tiles.paced(range(tiles.BURST + 3)))
    assert max(waits[: tiles.BURST]) == 0 and waits[-2:] == pytest.approx([1, 2], abs=0.5)


def test_a_garbled_reply_is_used_or_reported(service, new_region, in_process):
    service.add(), service.add(camera_type="spherical", is_pano=True)
    answer, crashes = service.answer, []
    for seed in range(2 * MUTATIONS):
        random = Random(seed)

        def garbled(path, query, headers, random=random):
            status, body, *rest = answer(path, query, headers)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            return status, mutated(body, random) if random.random() < (0.2 if "/vtp/" in path else 0.7) else body, *rest

        service.answer, region = garbled, new_region(bbox=BBOX)
        try:
            region.ingest_mapillary(images=False)
            region.refresh()
        except Exception as error:
            crashes.append(f"seed {seed}: {error!r}")
    assert not crashes, "\n".join(crashes)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.floats(-179.9, 179.9), st.floats(-84, 84))
def test_a_place_is_covered_by_the_tile_that_proj_puts_it_in(lon, lat):
    mercator = np.array(transformer(WGS84, pyproj.CRS(3857)).transform(lon, lat)) * (1, -1)
    x, y = np.floor((mercator / (math.tau * 6378137) + 0.5) * 2**14).astype(int)
    assert f"14/{x}/{y}" in tiles.covering(shapely.Point(lon, lat).buffer(1e-7))
