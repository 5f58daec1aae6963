"""The web map in Chromium."""

import base64
import json
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.ingest.photos.make import photo
from tests.ingest.rasters.samples import plain, write_raster
from tests.platform.http.serving import TOKEN
from tests.platform.http.web.places import HOSTILE, LONG_ID
from urbanloc.jobs.build.run import exclusively

QUIET = ["disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync"]
PATIENCE_MS = 90_000
DRAWN = "layer => window.urbanlocMap?.getLayer(layer) ? urbanlocMap.queryRenderedFeatures({layers: [layer]}) : []"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    flags = [f"--{flag}" for flag in (*QUIET, "disable-gpu", "enable-unsafe-swiftshader")]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as started:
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


def open_map(page, region, view=None):
    page.goto(f"/map?{urlencode({'region': region.name})}#token={TOKEN}")
    expect(page.locator("#sidebar")).to_be_visible()
    assert TOKEN not in page.url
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
    workspace.region("Nowhere's end").remove()


def test_objects_are_filtered_inspected_and_reviewed(page, town, lamp, put_object, lonlat, tmp_path):
    west, north = map(float, town._record.frame.from_lonlat(*lonlat(-20, 40)))
    town.ingest_ortho(write_raster(tmp_path / "a.tif", plain((90, 120, 90), 60), west, north, crs=town._record.crs))
    put_object("bench", 0, 5), put_object(HOSTILE, 5, 5)
    with page.expect_response(lambda reply: "/ortho/" in reply.url and reply.status == 200):
        open_map(page, town, (lonlat(10, 20), 12))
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

    details.get_by_role("button", name="Reject").click()
    wait_until_drawn(page, "object badges", "features.length === 1")
    assert lamp not in town.layer("objects").id.tolist()
    details.get_by_role("button", name="Undo").click()
    details.get_by_role("button", name="Confirm").click()
    wait_until_drawn(page, "object badges", "features.some((each) => each.properties.status === 'confirmed')")
    assert town.layer("reviews").action.tolist() == ["reject", "reset", "confirm"]


def test_a_build_is_followed_and_its_changes_are_listed(page, town, put_object, plan_units, lonlat, stores, sql):
    plan_units("objects", done=1, failed=1, waiting=2)
    with exclusively(stores.db, town._record):
        open_map(page, town, (lonlat(200, 0), 15))
        expect(page.locator("#work")).to_contain_text("objects 1 / 4")
        expect(page.locator("#work")).to_contain_text(f"1 failed. objects: {HOSTILE}")
        wait_until_drawn(page, "squares", "new Set(features.map((each) => JSON.stringify(each.properties))).size === 3")
        expect(page.locator("#changes")).to_have_text("Nothing appeared, moved or went.")

        new, gone, old = (put_object(name, east, 0) for name, east in (("bench", 0), ("pole", 20), ("manhole", 40)))
        sql("update object set status = 'gone' where id = %s", [gone])
        for key, kind, age in ((new, "appeared", 0), (gone, "gone", 0), (old, "appeared", 3)):
            sql(
                "insert into change (region_id, object_id, build_id, built_at, kind, class, label, geom) select "
                "region_id, id, 1, now() - %s * interval '1 day', %s, class, label, geom from object where id = %s",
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
    expect(page.locator("#details")).to_contain_text("It is no longer on the map.")


def test_a_job_shows_its_stage(page, town, workspace, sql):
    job = workspace.jobs.submit(town.build).id
    (runner,) = sql("insert into procrastinate_workers values (default, now() + '1 h') returning id").fetchone()
    try:
        stages = [{"stage": "features", "done": 9, "total": 9}, {"stage": "match", "done": 1, "total": 4}]
        sql("update job set status = 'running', progress = %s where id = %s", [json.dumps(stages), job])
        open_map(page, town)
        expect(page.locator("#work")).to_have_text(f"Build (job {job})match 1 / 4")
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

    # A real pose needs a model and a built region, and is tested with the route.
    pose = dict(zip(("lon", "lat"), lonlat(0, 0), strict=True), alt=600, heading=30, pitch=-80, roll=0, sigma_m=0.4)
    overlay = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
    page.route("**/localize?*", lambda route: route.fulfill(json=pose | {"status": "localized", "overlay": overlay}))
    drop()
    expect(details.get_by_role("img")).to_have_js_property("naturalWidth", 80)
    expect(details).to_contain_text(f"Localized{HOSTILE}.jpg")
    wait_until_drawn(page, "pose", "features[0]?.properties.heading === 30")
