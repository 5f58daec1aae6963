// Puts the page together for one region. Choosing another loads the page again.

import { askForToken, get, hasToken } from "./api.js";
import { Changes } from "./changes.js";
import { addMarks } from "./details.js";
import { byId, element, faint, toast, withCode } from "./dom.js";
import { Inspector } from "./inspect.js";
import { addBuildings, addCameras, addOrthophoto, addSwitches, addTiltSwitch } from "./layers.js";
import { acceptPhotos } from "./localize.js";
import { createMap, onClick } from "./map.js";
import { OBJECT_LAYERS, Objects } from "./objects.js";
import { addSquares, followWork } from "./work.js";

const EMPTY_POLL_MS = 3000;

function notice(headline, ...advice) {
  byId("notice").replaceChildren(element("strong", {}, headline), ...advice.map((line) => faint(...withCode(line))));
  byId("notice").hidden = false;
}

/** The address loses its view, so that the map opens on what has come. */
function reloadOnceThereIs(isWanted) {
  setInterval(async () => {
    if ((await get("/overview")).some(isWanted)) location.assign(location.pathname + location.search);
  }, EMPTY_POLL_MS);
}

const hasData = (region) => region.has_sources || Object.keys(region.classes).length > 0;

function chooseRegion(regions) {
  const asked = new URLSearchParams(location.search).get("region");
  const region = regions.find(({ name }) => name === asked) ?? regions.find(hasData) ?? regions[0];
  if (asked && asked !== region.name) toast(`There is no region ${asked}.`);
  byId("region").append(...regions.map(({ name }) => new Option(name, name, false, name === region.name)));
  byId("region").onchange = ({ target }) => location.assign(`?${new URLSearchParams({ region: target.value })}`);
  document.title = `${region.name} · urbanloc`;
  return region;
}

async function start() {
  if (!hasToken()) await askForToken();
  const regions = await get("/overview");
  if (!regions.length) {
    notice(
      "There is no map yet",
      "For a generated town, run `urbanloc demo`.",
      "For your own photos, `urbanloc ingest photos NAME FOLDER` and then `urbanloc build NAME`.",
    );
    return reloadOnceThereIs(() => true);
  }
  const region = chooseRegion(regions);
  const { name } = region;
  const map = (window.urbanlocMap = await createMap(region));

  // Layers are drawn in the order that they are added.
  const ortho = region.has_ortho && (await addOrthophoto(map, name));
  const drawSquares = addSquares(map);
  const [buildings, cameras] = [addBuildings(map, name), addCameras(map, name)];
  const changes = new Changes(map, name, (thing) => inspector.open(thing));
  const objects = new Objects(map, name);
  map.moveLayer("object_changes counts");
  addMarks(map, OBJECT_LAYERS[0]);
  addSwitches(map, [ortho, buildings, cameras].filter(Boolean));
  addTiltSwitch(map);

  const show = (now) => {
    objects.update(now.classes);
    byId("mapillary").hidden = !now.uses_mapillary;
    return changes.update();
  };
  const reread = async () => (await get("/overview")).find((each) => each.name === name);
  const inspector = new Inspector(name, async () => show(await reread()));
  onClick(map, OBJECT_LAYERS, (features) => {
    const [top, ...others] = features.map(({ id, properties, geometry }) => ({
      id,
      ...properties,
      place: geometry.coordinates,
    }));
    inspector.open(top, others);
  });
  acceptPhotos(map, name);
  show(region);
  followWork(region, drawSquares, async () => {
    const now = await reread();
    if (now.has_ortho !== region.has_ortho) return location.reload();
    for (const { view } of [buildings, cameras]) view.reload();
    return show(now);
  });

  byId("sidebar").hidden = false;
  byId("notice").hidden = true;
  if (!hasData(region)) {
    notice("This region is empty", "What you add with `urbanloc ingest` appears here.");
    byId("layers").parentElement.hidden = true;
    reloadOnceThereIs((each) => each.name === name && hasData(each));
  }
}

addEventListener("unhandledrejection", ({ reason }) => toast(reason.message));
start().catch((error) => {
  notice(
    "The map cannot be shown",
    /webgl/i.test(error.message) ? "This browser has WebGL turned off." : error.message,
  );
});
