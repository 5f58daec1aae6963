"""The web map in Chromium."""

import base64
import io
import json
import math
import re
import shutil
from urllib.parse import urlencode

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

from tests.ingest.photos.make import photo
from tests.ingest.rasters.samples import plain, write_raster
from tests.platform.http.serving import TOKEN, served
from tests.platform.http.web.chromium import launched
from tests.platform.http.web.places import HOSTILE, LONG_ID
from urbanloc.jobs.build.run import exclusively
from urbanloc.platform.http.base_map import BaseMap
from urbanloc.platform.http.routes.localize import MAX_BYTES

PATIENCE_MS = 90_000
PHONE = {"width": 390, "height": 800}
DRAWN = "layer => window.urbanlocMap?.getLayer(layer) ? urbanlocMap.queryRenderedFeatures({layers: [layer]}) : []"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with launched(chromium) as started:
        yield started


@pytest.fixture
def page(browser, service):
    """Fails the test for any error, markup from users' text, or a request to elsewhere."""
    base, faults = str(service.base_url), []
    with browser.new_context(
        base_url=base, viewport={"width": 1000, "height": 700}, reduced_motion="reduce"
    ) as context:
        opened = context.new_page()
        opened.set_default_timeout(PATIENCE_MS)
        opened.on("pageerror", faults.append)
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("response", lambda reply: reply.status >= 500 and faults.append(reply.url))
        context.on("request", lambda sent: sent.url.startswith((base, "blob:", "data:")) or faults.append(sent.url))
        yield opened
        assert not faults and not opened.locator("img[src=x]").count()
        assert not opened.locator("#toast").text_content()


def open_map(page, region, view=None, token=TOKEN, **opened):
    page.goto(f"/map?{urlencode({'region': region.name, **opened})}#token={token}")
    expect(page.locator("#sidebar")).to_be_visible()
    assert token not in page.url
    if view:
        page.evaluate("([center, zoom]) => void urbanlocMap.jumpTo({center, zoom})", view)


def wait_until_drawn(page, layer, condition):
    """A JavaScript condition on the layer's visible `features`. The page's policy forbids `wait_for_function`."""
    for _ in range(PATIENCE_MS // 100):
        if page.evaluate(f"layer => {{ const features = ({DRAWN})(layer); return {condition}; }}", layer):
            return
        page.wait_for_timeout(100)
    pytest.fail(f"never true of {layer}: {condition}")


def click_on(page, layer, place):
    """Clicks the icon at a longitude and latitude, and returns its pixel.

    MapLibre moves its icons' hit boxes only every 300 ms, so just after a jump they lag behind what is drawn.
    """
    x, y = page.evaluate("at => { const {x, y} = urbanlocMap.project(at); return [x, y]; }", place)
    wait_until_drawn(page, layer, f"urbanlocMap.queryRenderedFeatures([{x}, {y}], {{layers: [layer]}}).length")
    page.mouse.click(x, y)
    return x, y


def check_accessibility(page):
    found = Axe().run(page).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert not [(each["id"], [node["target"] for node in each["nodes"]]) for each in serious]


def check_fit_for_fingers(page):
    sizes = """() => [...document.querySelectorAll("button:not(.outline), select, .field input, label.chip, label.row")]
        .filter((each) => each.checkVisibility() && Math.min(each.offsetWidth, each.offsetHeight) < 44)
        .map((each) => each.outerHTML)"""
    assert page.evaluate(sizes) == []


def test_the_page_may_reach_only_its_server(service):
    policy = service.get("/map", headers={"Authorization": ""}).headers["content-security-policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert "default-src 'self'" in policy and sources <= {"'self'", "'none'", "data:", "blob:"}
    assert service.get("/map/files/..%2Fapp.py").status_code == service.get("/map/files/app.py").status_code == 404


def test_the_token_is_asked_for_and_an_empty_region_says_so(page, workspace, stores, tmp_path):
    stores.db.execute("regions.ensure", name="Nowhere's end", crs=None, area=None)
    page.goto("/map?region=Nowhere's end")
    page.get_by_label("Token").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_text("did not accept")).to_be_visible()
    page.keyboard.press("Escape"), page.keyboard.press("Escape")
    expect(page.get_by_label("Token")).to_be_visible()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("This region is empty")).to_be_visible()
    expect(page.get_by_label("Region")).to_have_value("Nowhere's end")
    expect(page.locator("#mapillary")).to_be_hidden()
    (tmp_path / "register.csv").write_text("id,lon,lat,class\n1,11.5,48.1,bench\n")
    workspace.region("Nowhere's end").ingest_assets(tmp_path / "register.csv")
    expect(page.get_by_text("Layers")).to_be_visible()
    expect(page.locator("#notice")).to_be_hidden()
    assert page.evaluate("() => urbanlocMap.getCenter().lat") == pytest.approx(48.1, abs=0.01)
    page.goto("/map")
    expect(page.locator("#sidebar")).to_be_visible()
    assert urlencode({"region": page.get_by_label("Region").input_value()}) in page.url, "a reload keeps the region"
    workspace.region("Nowhere's end").remove()


def test_objects_are_filtered_inspected_and_reviewed(page, town, lamp, put_object, lonlat, tmp_path):
    west, north = map(float, town._record.frame.from_lonlat(*lonlat(-20, 40)))
    put_object("bench", 0, 5), put_object(HOSTILE, 5, 5)
    open_map(page, town, (lonlat(10, 20), 12))
    with page.expect_response(lambda reply: "/ortho/" in reply.url and reply.status == 200):
        town.ingest_ortho(write_raster(tmp_path / "a.tif", plain((90, 120, 90), 60), west, north, crs=town._record.crs))
    wait_until_drawn(page, "objects counts", "features[0]?.properties.count === 3")
    expect(page.locator("#legend")).to_contain_text(HOSTILE)
    page.locator("#legend").get_by_text("Bench").click()
    wait_until_drawn(page, "objects counts", "features[0]?.properties.count === 2")
    expect(page.locator("#total")).to_have_text("2 of 3")

    page.evaluate("() => void urbanlocMap.setZoom(19)")
    wait_until_drawn(page, "object badges", "features.length === 2")
    wait_until_drawn(page, "cameras", "features.length === 6")
    page.evaluate("() => void urbanlocMap.panBy([-300, 0])")
    clicked_x, _ = click_on(page, "object badges", lonlat(10, 20))
    details = page.locator("#details")
    expect(details).to_be_visible()
    # The panel covers the spot that was clicked, so the map has moved the object out from under it.
    assert page.evaluate("at => urbanlocMap.project(at).x", lonlat(10, 20)) < details.bounding_box()["x"] < clicked_x
    expect(details.locator("header")).to_contain_text(HOSTILE)
    expect(details.locator(".picture img")).to_have_count(4)
    credit = details.get_by_role("link", name=f"{HOSTILE} · CC BY-SA 4.0")
    expect(credit).to_have_attribute("href", f"https://www.mapillary.com/app/?pKey={LONG_ID}")
    expect(page.get_by_role("img", name="Mapillary")).to_be_visible()
    details.get_by_role("button", name="More photos (2)").click()
    expect(details.locator(".picture img")).to_have_count(6)

    town.move(lamp, *lonlat(11, 20)), town.relabel(lamp, "pole")
    expect(details.locator("h1")).to_have_text("Pole")
    expect(page.locator("#legend")).to_contain_text("Pole")
    details.get_by_label("Your name").fill("Zoë")
    details.get_by_label("Note").fill(HOSTILE)
    details.get_by_role("button", name="Reject").click()
    wait_until_drawn(page, "object badges", "features.length === 1")
    expect(details.get_by_role("button", name="Restore")).to_be_visible()
    assert page.evaluate("() => document.activeElement.closest('#details') !== null")
    page.keyboard.press("u")
    wait_until_drawn(page, "object badges", "features.some((each) => each.properties.class === 'pole')")
    reviews = town.layer("reviews").sort_values("id").set_index("action")
    assert reviews.in_force.to_dict() == {"move": True, "relabel": True, "reject": False, "undo": False}
    assert reviews.loc["reject", ["reviewer", "note"]].tolist() == ["Zoë", HOSTILE]


def test_an_object_is_found_and_edited_by_keyboard(page, town, put_object, lonlat, tmp_path):
    def press(key, text, outcome):
        page.keyboard.press(key)
        page.keyboard.type(text)
        page.keyboard.press("Enter")
        expect(details.locator(".history")).to_contain_text(outcome)

    first, second, details = put_object("pole", 0, 0), put_object("bench", 3, 0), page.locator("#details")
    line = {"type": "LineString", "coordinates": [lonlat(-4, -90), lonlat(-4, 90)]}
    (tmp_path / "a.geojson").write_text(
        json.dumps({"type": "Feature", "geometry": line, "properties": {"name": HOSTILE}})
    )
    town.ingest_streets(tmp_path / "a.geojson")
    open_map(page, town)
    page.get_by_label("Search").fill(str(first))
    page.keyboard.press("Enter")
    expect(details).to_contain_text(f"{HOSTILE}, right, at 90 m")
    wait_until_drawn(page, "street names", "features.length")
    press("a", HOSTILE, f"condition: {HOSTILE}")
    press("l", "trash can", "Relabelled as trash can")
    page.keyboard.press("m")
    check_accessibility(page)
    page.mouse.click(*page.evaluate("at => Object.values(urbanlocMap.project(at))", lonlat(0, 5)))
    expect(details.locator(".history")).to_contain_text("Moved to")
    assert town.layer("objects").set_index("id").geom[first].y == pytest.approx(lonlat(0, 5)[1], abs=5e-6)
    press("g", "", f"Confirmed, as object {first} was merged into it")
    expect(details.locator("header")).to_contain_text(f"Object {second}")
    assert town.layer("objects").set_index("id").attributes.to_dict() == {second: {"condition": HOSTILE}}

    page.reload()
    expect(details.locator("h1")).to_have_text("Bench")
    page.get_by_label("Search").fill("duplicate")
    page.keyboard.press("Enter")
    details.get_by_role("button", name="Restore").click()
    expect(page.locator("#total")).to_have_text("2")
    page.keyboard.press("Escape")
    page.evaluate("center => void urbanlocMap.jumpTo({center})", lonlat(3, 0))
    wait_until_drawn(page, "object badges", "features.length === 2")
    page.locator("#map canvas").press("Enter")
    expect(details.locator("h1")).to_have_text("Bench")


def test_the_queue_takes_one_key_for_each_item(page, changed_street):
    def answer(key, subtitle):
        page.keyboard.press(key)
        expect(details.locator("header")).to_contain_text(subtitle)

    town, details = changed_street, page.locator("#details")
    open_map(page, town)
    expect(page.locator("#queue .chip")).to_have_text(
        ["1 missing", "1 displaced", "1 gone", "1 appeared", "1 unregistered"]
    )
    page.get_by_role("button", name="Open the queue").click()
    expect(details.locator("header")).to_contain_text("removed · missing")
    expect(details.locator("h2")).to_have_text(["Its place, on the last drive", "Its place before"])
    expect(details.locator(".picture img")).to_have_count(4)
    wait_until_drawn(page, "entries", "features.some((each) => each.properties.status === 'missing')")
    check_accessibility(page)
    answer("y", "displaced"), answer("u", "missing"), answer("n", "displaced"), answer("y", "gone")

    expect(details.locator("h2")).to_have_text(["Before", "After"])
    links = details.locator("figcaption a")
    expect(links).to_have_text(
        [f"1 Jun {year} · Surveyor · CC BY-SA 4.0 · Mapillary" for year in (2024, 2024, 2026, 2026)]
    )
    uid = re.fullmatch(r"https://www.mapillary.com/app/\?pKey=(\d+)", links.first.get_attribute("href"))[1]
    assert town.layer("cameras").set_index("name").captured_at[uid].year == 2024
    expect(page.locator("#mapillary")).to_have_attribute("href", "https://www.mapillary.com")
    expect(page.get_by_role("img", name="Mapillary")).to_be_visible()
    page.set_viewport_size(PHONE)
    check_fit_for_fingers(page)
    details.get_by_label("Show or fold").click()
    assert details.bounding_box()["height"] < 70
    answer("y", "appeared"), answer("n", "unregistered"), answer("s", "End of the queue")
    expect(page.locator("#queue .chip")).to_have_text(["1 unregistered"])
    assert town.layer("asset_matches").set_index("asset_id").decision.dropna().to_dict() == {
        "removed": "absent",
        "astray": "correct",
    }
    assert town.layer("object_changes").change.tolist() == ["gone"]


def test_a_panorama_is_turned_and_marked_along_its_drive(page, town, panoramas, lonlat):
    def is_red_at(x, y):
        clip = {"x": x, "y": y, "width": 1, "height": 1}
        red, green, *_ = Image.open(io.BytesIO(page.screenshot(clip=clip))).getpixel((0, 0))
        return red > 200 and green < 80

    def click_the_sign(name, bearing):
        expect(page.locator("#photo-name")).to_have_text(name)
        stage = page.locator("#stage").bounding_box()
        at = stage["width"] / 2 * (1 + math.tan(bearing - math.pi / 4)), stage["y"] + stage["height"] / 2
        assert is_red_at(*at)
        page.mouse.click(*at)

    open_map(page, town, photo=panoramas[0])
    page.get_by_role("button", name="Add an object").click()
    page.mouse.move(700, 300), page.mouse.down(), page.mouse.move(700 - 500 * math.pi / 4, 300), page.mouse.up()
    click_the_sign("0.jpg", math.atan2(6, 8))
    page.keyboard.press("ArrowRight")
    click_the_sign("1.jpg", math.atan2(6, 4))
    page.get_by_label("Class", exact=True).fill("traffic_sign")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text("Added")
    expect(page.locator("#details")).to_contain_text(
        "2 views of it show the map what a traffic sign looks like here.No"
    )
    (added,) = town.layer("objects").itertuples()
    assert (added.geom.x, added.geom.y) == pytest.approx(lonlat(6, 8), abs=3e-6)

    page.locator("#details button.picture").first.click()
    box = page.get_by_role("button", name=f"Traffic sign {added.id}").bounding_box()
    assert is_red_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    check_accessibility(page)
    page.locator("#viewer").get_by_label("Close").click()
    expect(page.locator("#viewer")).to_be_hidden()


def test_a_viewer_is_offered_no_edits_and_the_token_stays_from_a_base_map(browser, town, put_object, mapillary, viewer):
    mapillary.fault = lambda *_: (200, photo(), {"Access-Control-Allow-Origin": "*"})
    base_map = BaseMap(f"{mapillary.url}/pixels/{{z}}/{{x}}/{{y}}", HOSTILE)
    with served(base_map=base_map) as service, browser.new_context(base_url=str(service.base_url)) as context:
        page = context.new_page()
        with page.expect_response(lambda reply: reply.url.startswith(mapillary.url), timeout=PATIENCE_MS):
            open_map(page, town, token=viewer["Authorization"].split()[1], object=put_object("pole", 0, 0))
        expect(page.locator("#details")).to_contain_text("Confidence")
        expect(page.locator("#base-credit")).to_have_text(HOSTILE)
        assert not page.locator("#details").get_by_role("button", name=re.compile("Confirm|Reject|Move")).count()
        expect(page.locator("#localize")).to_be_hidden()
    assert mapillary.requests and not any("authorization" in map(str.lower, sent) for _, sent in mapillary.requests)


def test_a_build_is_followed_and_its_changes_are_listed(page, town, put_object, plan_units, lonlat, stores, sql):
    plan_units("objects", done=1, failed=1, waiting=2)
    with exclusively(stores.db, town._record):
        open_map(page, town, (lonlat(200, 0), 15))
        expect(page.locator("#work")).to_contain_text(re.compile(r"step \d+ of \d+Locating objects1 of 4"))
        expect(page.locator("#work")).to_contain_text(f"1 failed.Locating objects: {HOSTILE}")
        wait_until_drawn(page, "squares", "new Set(features.map((each) => JSON.stringify(each.properties))).size === 3")
        expect(page.locator("#changes")).to_have_text("Nothing appeared, moved or went.")

        new, gone, old = (put_object(name, east, 0) for name, east in (("bench", 0), ("pole", 20), ("manhole", 40)))
        sql("update object set status = 'gone' where id = %s", [gone])
        for key, kind, age in ((new, "appeared", 0), (gone, "gone", 0), (old, "appeared", 3)):
            sql(
                "insert into change (region_id, object_id, build_id, built_at, kind, class, label, geom, before_at, "
                "after_at) select region_id, id, 1, now() - %s * interval '1 day', %s, class, label, geom, "
                "'2024-05-01', '2025-05-01' from object where id = %s",
                [age, kind, key],
            )
        sql("update unit set built_from = wanted, error = null where region_id = %s", [town._record.id])
        sql("insert into build (region_id, finished_at) values (%s, now())", [town._record.id])
    expect(page.locator("#changes .row")).to_have_text(["Benchappeared", "Polegone"])
    expect(page.locator("#total")).to_have_text("2")
    wait_until_drawn(page, "changes", "features.length === 2")
    page.get_by_label("Period").select_option("Last 7 days")
    expect(page.locator("#changes")).to_contain_text("2 appeared")
    page.get_by_role("button", name="Pole gone").click()
    expect(page.locator("#details")).to_contain_text("Has it gone?")

    sql("insert into build (region_id) values (%s)", [town._record.id])
    expect(page.locator("#work")).to_contain_text("The last build was stopped.")
    sql("insert into build (region_id, finished_at) values (%s, now())", [town._record.id])
    expect(page.locator("#work")).to_have_text("Nothing is running.")


def test_a_job_shows_its_stage_and_a_failure_stays_until_it_is_dismissed(page, town, workspace, sql):
    report = json.dumps({"complete": False, "problems": ["a.jpg is damaged."]})
    for status in ("failed", "partial"):
        workspace.jobs.cancel(ended := workspace.jobs.submit(town.build).id)
        sql("update job set status = %s, error = 'No such file.', report = %s where id = %s", [status, report, ended])
    job = workspace.jobs.submit(town.build).id
    (runner,) = sql("insert into procrastinate_workers values (default, now() + '1 h') returning id").fetchone()
    try:
        stages = [{"stage": "features", "done": 9, "total": 9}, {"stage": "match", "done": 1, "total": 4}]
        sql("update job set status = 'running', progress = %s where id = %s", [json.dumps(stages), job])
        open_map(page, town)
        expect(page.locator(".task")).to_have_text(
            re.compile(rf"Build \(job {job}\)step 2 of \d+Matching photos1 of 4")
        )
        expect(page.locator(".trouble")).to_contain_text(["part of its work", "failed: No such file."])
        expect(page.locator("#work")).to_contain_text("a.jpg is damaged.")
        page.get_by_label("Dismiss").first.click()
        expect(page.locator(".trouble")).to_have_count(1)
    finally:
        workspace.jobs.cancel(job)
        sql("delete from procrastinate_workers where id = %s", [runner])


def test_a_dropped_photo_is_sent_to_be_localized(page, town, lonlat):
    def drop():
        script = """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }"""
        with page.expect_response("**/localize?*") as answered:
            page.evaluate(script, [f"{HOSTILE}.jpg", list(picture)])
        return answered.value.json()

    picture, details = photo(), page.locator("#details")
    open_map(page, town)
    expect(details.locator(".error")).to_have_text(drop()["detail"].splitlines()[0])
    assert "--" not in details.text_content()
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(65 * 2 ** 20)], "large.jpg"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }""")
    expect(details).to_contain_text(f"The photo has 65 MB, and the limit is {MAX_BYTES // 2**20} MB.")

    # A real pose needs a model and a built region, and is tested with the route.
    pose = dict(zip(("lon", "lat"), lonlat(0, 0), strict=True), alt=600, heading=30, pitch=-80, roll=0, sigma_m=0.4)
    overlay = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
    page.route("**/localize?*", lambda route: route.fulfill(json=pose | {"status": "localized", "overlay": overlay}))
    drop()
    expect(details.get_by_role("img")).to_have_js_property("naturalWidth", 80)
    expect(details).to_contain_text(f"Localized{HOSTILE}.jpg")
    wait_until_drawn(page, "pose", "features[0]?.properties.heading === 30")
    details.get_by_role("img").click()
    page.locator("#enlarged").get_by_label("Close").click()
    expect(page.locator("#enlarged")).to_be_hidden()
