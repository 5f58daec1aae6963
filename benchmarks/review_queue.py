"""The review queue of a generated city, in Chromium: `python -m benchmarks.review_queue`.

It has 100,000 objects, a register as large, and 200,000 posed photos, which all have the pixels of one real photo.
"""

import io
import shutil
import time

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.harness import data, print_table, scratch_workspace, step
from tests.platform.http.serving import TOKEN, served
from tests.platform.http.web.chromium import launched
from urbanloc.ingest.inventory import follow_objects

STREETS, PER_STREET, EAST, NORTH = 100, 1000, 500_000, 5_330_000
PHOTO_PX = 2048, 1536  # As Mapillary's photos are downloaded.
ITEMS, LOOK_S = 30, 1.0  # A person looks at an item for a second at least.
READ_S = 3.0  # And at a page that has just opened, for this long.

# Streets run east, 80 m apart. Each has an object every 8 m, and a photo every 4 m. One object in twenty is lacking.
CITY = """
create temporary table place as
select n, %(east)s + 8.0::float8 * (n %% %(each)s) as x, %(north)s + 80.0::float8 * (n / %(each)s) as y,
    (array['street_light', 'traffic_sign', 'manhole'])[n %% 3 + 1] as class
from generate_series(0, %(count)s - 1) n
--
insert into object (region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings, last_seen)
select %(region)s, 'present', class, class, x, y + 4, st_transform(st_pointz(x, y + 4, 2, 32632), 4326), 0.3,
    0.5 + random() / 2, 2, '2025-05-01'
from place where n %% 20 > 0 order by n
--
insert into image (
    region_id, source_id, uid, name, blob, width, height, camera_model, camera_params, camera_source, pose_source,
    lon, lat, alt, x, y, heading, pitch, roll, accuracy_m, captured_at, sequence
)
select %(region)s, %(source)s, concat(n, '-', back), concat(n, '-', back), %(blob)s, 2048, 1536, 'SIMPLE_PINHOLE',
    '{1500, 1024, 768}', 'given', 'mapillary', st_x(at), st_y(at), 2, x - back, y, 90, 0, 0, 1,
    '2025-05-01'::timestamptz + (x - %(east)s - back) * interval '0.1 s', y::text
from place, unnest(array[12, 8]) back, st_transform(st_point(x - back, y, 32632), 4326) at
--
with found as (
    insert into detection (image_id, source_id, uid, class, label, box)
    select image.id, %(source)s, object.id, class, class, '{0.2, 0.4, 0.26, 0.48}'
    from object, unnest(array[12, 8]) back, image
    where (image.x, image.y) = (object.x - back, object.y - 4)
    returning id, uid
)
insert into sighting select id, uid::bigint from found
"""
# Resolves on the first frame in which the panel shows another item, with all its photos.
PRESS = """key => new Promise((resolve) => {
    const name = () => document.querySelector("#details header p")?.textContent;
    const [before, started] = [name(), performance.now()];
    if (key) document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    else document.querySelector("#review").click();
    const isShown = () => name() && name() !== before && document.querySelector("#details .picture img")
        && !document.querySelector("#details .waiting");
    const check = () => (isShown() ? resolve(performance.now() - started) : requestAnimationFrame(check));
    requestAnimationFrame(check);
})"""


def make_city(workspace, folder):
    region, stores = workspace.add_region("city", crs="EPSG:32632"), workspace._session.stores
    db, record, count = stores.db, region._record, STREETS * PER_STREET
    Image.open(data("street/lund/05.jpg")).resize(PHOTO_PX).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    blob = stores.blobs.put(record.prefix, jpeg.getvalue())
    source = db.value("sources.begin", region=record.id, kind="photos", location="generated", options={}, folder=None)
    given = {"region": record.id, "source": source, "blob": blob, "count": count, "each": PER_STREET}
    for statement in CITY.split("--\n"):
        db.connection.execute(statement, given | {"east": EAST, "north": NORTH})
        db.execute("backup.analyze")
    follow_objects(db, record.id)
    n = np.arange(count)
    x, y = EAST + 8.0 * (n % PER_STREET), NORTH + 80.0 * (n // PER_STREET) + 4 + 3 * (n % 20 == 7)
    classes = np.array(["street_light", "traffic_sign", "manhole"])[n % 3]
    pd.DataFrame({"id": n, "class": classes, "x": x, "y": y}).to_csv(folder / "register.csv", index=False)
    region.ingest_assets(folder / "register.csv", crs="EPSG:32632")
    db.connection.execute(
        "insert into asset_visibility (asset_id, sight, status, looked_at) "
        "select id, 'clear', 'missing', '2025-05-01' from asset"
    )
    db.execute("backup.analyze")


def _row(title, milliseconds):
    median, p90, slowest = np.percentile(milliseconds, [50, 90, 100])
    return {"step": title, "median ms": median, "p90 ms": p90, "slowest ms": slowest}


def time_routes(service):
    def timed(path, **request):
        started = time.perf_counter()
        service.request("POST" if "json" in request else "GET", f"/regions/city/{path}", **request).raise_for_status()
        return 1000 * (time.perf_counter() - started)

    items = service.get("/regions/city/queue", params={"kind": "displaced", "limit": 10}).json()
    kinds = ("missing", "displaced", "not_seen_again", "doubtful", "unregistered")
    places = [{name: item[name] for name in ("lon", "lat", "class")} for item in items]
    decision = {"decision": "correct"}
    return [
        _row("Listing 20 items of one kind", [timed("queue", params={"kind": kind}) for kind in kinds]),
        _row("Counting the whole queue", [timed("queue/counts") for _ in range(3)]),
        _row("Finding the photos of a place", [timed("photos", params=place) for place in places]),
        _row("Saving a decision", [timed(f"entries/{item['id']}/decision", json=decision) for item in items]),
    ]


def time_keys(service):
    with launched(shutil.which("chromium")) as browser:
        page = browser.new_page(base_url=str(service.base_url), viewport={"width": 1400, "height": 900})
        page.goto(f"/map#token={TOKEN}")
        page.locator("#review").wait_for(timeout=120_000)
        time.sleep(READ_S)
        first, later = page.evaluate(PRESS, None), []
        for _ in range(ITEMS):
            time.sleep(LOOK_S)
            later.append(page.evaluate(PRESS, "n"))
    return [_row("Opening the queue, to its first photos", [first]), _row("A key, to the next item's photos", later)]


def measure():
    with scratch_workspace() as (workspace, folder):
        make_city(workspace, folder)
        with served() as service:
            return time_routes(service) + time_keys(service)


if __name__ == "__main__":
    print_table("The review queue, with 100,000 objects and entries (generated)", step("review-queue", measure))
