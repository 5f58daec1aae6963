"""The routes behind the queue, the viewer and the search."""

import pytest

from urbanloc.errors import InputError
from urbanloc.platform.http.options import ServeOptions


def test_the_queue_has_what_the_views_report_until_it_is_decided(service, town, put_object, register, sql):
    def read(**query):
        return service.get(f"/regions/{town.name}/queue", params=query).json()

    old, _, _, doubtful, _ = (
        put_object(kind, 50 * n, 0) for n, kind in enumerate(("bench", "bench", "pole", "bench", "bench"))
    )
    put_object("manhole", 350, 0)
    entries = [("old", 4, 0), ("far", 55, 0), ("other", 100, 0), ("absent", 250, 0), ("unseen", 300, 0)]
    town.ingest_assets(register(*((name, "bench", east, north) for name, east, north in entries)))
    sql("update object set confidence = 0.6 where id = %s", [doubtful])
    sql("update object set last_seen = '2020-01-01' where id = %s", [old])
    sql(
        "insert into asset_visibility (asset_id, sight, status, looked_at) select id, 'clear', 'missing', '2024-01-01' "
        "from asset where region_id = %s and ref in ('old', 'absent')",
        [town._record.id],
    )
    items = read()
    kinds = ["missing", "other_class", "displaced", "not_seen_again", "doubtful", "unregistered"]
    assert [item["kind"] for item in items] == kinds
    assert town.layer("asset_matches").set_index("id").status[[item["id"] for item in items[:4]]].tolist() == kinds[:4]
    assert service.get(f"/regions/{town.name}/queue/counts").json() == dict.fromkeys(kinds, 1)
    assert read(after=items[1]["cursor"], limit=2) == items[2:4] and read(kind="doubtful") == items[4:5]

    for item, decision in zip(items, ("absent", "misclassified", "misplaced", "absent"), strict=False):
        path = f"/regions/{town.name}/entries/{item['id']}"
        assert service.post(f"{path}/decision", json={"decision": decision}).status_code == 204
        assert service.get(path).json()["decision"] == decision
    town.confirm(doubtful), town.reject(items[5]["id"])
    assert read() == [] and old not in town.layer("objects").id.tolist()


def test_an_empty_place_is_framed_in_the_photos_that_face_it(service, town, panoramas, lonlat):
    def photos(east, north):
        lon, lat = lonlat(east, north)
        return service.get(f"/regions/{town.name}/photos", params={"lon": lon, "lat": lat, "class": "bench"}).json()

    boxes = {photo["image_id"]: photo["box"] for photo in photos(0, -8)}
    (left, top, right, bottom), (far_left, _, far_right, _) = (boxes[each] for each in panoramas)
    assert 0.9 < left < 1 < right < 1.1 and 0.5 <= top < bottom < 0.65, "behind the first, and across its seam"
    assert (far_left + far_right) / 2 == pytest.approx(0.25, abs=0.01)
    assert photos(0, 60) == []
    first = service.get(f"/regions/{town.name}/photos/{panoramas[0]}").json()
    assert (first["previous"], first["next"]) == (None, panoramas[1])


def test_a_position_is_found_in_degrees_or_metres_and_in_either_order(service, town, lonlat):
    place = lonlat(10, 20)
    x, y = map(float, town._record.frame.from_lonlat(*place))
    for text in ("{}, {}".format(*place), "{1} {0}".format(*place), f"{x:.2f};{y:.2f}", f"{y:.2f} {x:.2f}"):
        (found,) = service.get(f"/regions/{town.name}/search", params={"q": text}).json()
        assert (found["lon"], found["lat"]) == pytest.approx(place, abs=1e-6)
    for text in ("%", "9" * 30, "999999999 999999999", "'; --"):
        assert service.get(f"/regions/{town.name}/search", params={"q": text}).json() == []


@pytest.mark.parametrize(
    "url", ["tiles.example/{z}/{x}/{y}", "https://a.example/map", "https://a; *.example/{z}/{x}/{y}"]
)
def test_a_base_map_names_tiles_on_one_host(url):
    with pytest.raises(InputError, match="one host"):
        ServeOptions.parse(base_map=url)
