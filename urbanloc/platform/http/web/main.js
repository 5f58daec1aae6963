// Puts the page together for one region. Choosing another loads the page again.

import { inAddress, setAddress } from "./address.js";
import { askForToken, get, hasToken } from "./api.js";
import { KNOWN_CLASSES } from "./badges.js";
import { Changes } from "./changes.js";
import { addMarks, refreshDetails } from "./details.js";
import { byId, element, faint, foldButton, toast, withCode } from "./dom.js";
import { openObject } from "./inspect.js";
import { Switches, addBaseMap, addBuildings, addCameras, addOrthophoto, addRemoved, addStreets } from "./layers.js";
import { acceptPhotos } from "./localize.js";
import { createMap } from "./map.js";
import { OBJECT_LAYERS, Objects } from "./objects.js";
import { openChange, openEntry } from "./questions.js";
import { Queue } from "./queue.js";
import { addRegister } from "./register.js";
import { Reviews } from "./reviews.js";
import { addCoordinates, addSearch, openPlace } from "./search.js";
import { Viewer } from "./viewer.js";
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

/** The address keeps the choice, or a reload might show another region with this one's view. */
function chooseRegion(regions) {
  const asked = inAddress("region");
  const region = regions.find(({ name }) => name === asked) ?? regions.find(hasData) ?? regions[0];
  if (asked && asked !== region.name) {
    toast(`There is no region ${asked}.`);
    history.replaceState(null, "", location.pathname);
  }
  setAddress({ region: region.name });
  byId("region").append(...regions.map(({ name }) => new Option(name, name, false, name === region.name)));
  byId("region").onchange = ({ target }) => location.assign(`?${new URLSearchParams({ region: target.value })}`);
  document.title = `${region.name} · urbanloc`;
  return region;
}

/** Returns the function that shows a region's overview. Layers are drawn in the order that they are added. */
function addLayers(page, baseMap) {
  const below = [baseMap && addBaseMap(page, baseMap), addOrthophoto(page)];
  const above = [addBuildings(page), addStreets(page), addCameras(page), addRegister(page), addRemoved(page)];
  const [changes, objects] = [new Changes(page), new Objects(page)];
  page.map.moveLayer("object_changes counts");
  page.map.moveLayer("street names", "entries");
  addMarks(page.map, OBJECT_LAYERS[0]);
  const switches = new Switches(page.map, [...below, ...above].filter(Boolean));
  const queue = new Queue(page);
  return (region, last) => {
    const classes = new Set([...Object.keys(region.classes), ...KNOWN_CLASSES]);
    byId("classes").replaceChildren(...[...classes].sort().map((name) => new Option(name)));
    byId("mapillary").hidden = !region.uses_mapillary;
    objects.update(region);
    queue.update();
    return Promise.all([switches.update(region, last), changes.update()]);
  };
}

function openWhatTheAddressNames(page, hasView) {
  const [object, entry, change, photo] = ["object", "entry", "change", "photo"].map((name) => Number(inAddress(name)));
  if (object) openObject(page, object, { isFlownTo: !hasView });
  else if (entry) openEntry(page, entry, { isFlownTo: !hasView });
  else if (change) openChange(page, change);
  if (photo) page.viewer.open(photo);
}

async function start() {
  if (!hasToken()) await askForToken();
  const [regions, holder, baseMap] = await Promise.all(["/overview", "/me", "/base-map"].map((path) => get(path)));
  if (!regions.length) {
    notice(
      "There is no map yet",
      "For a generated town, run `urbanloc demo`.",
      "For your own photos, `urbanloc ingest photos NAME FOLDER` and then `urbanloc build NAME`.",
    );
    return reloadOnceThereIs(() => true);
  }
  let region = chooseRegion(regions);
  const { name } = region;
  const hasView = Boolean(location.hash);
  const map = (window.urbanlocMap = await createMap(region));

  // What the parts of the page share. `refresh` shows whatever has changed on the server.
  const page = { map, region: name, reviews: new Reviews(name, holder) };
  page.viewer = new Viewer(page);
  const drawSquares = addSquares(map);
  const show = addLayers(page, baseMap);
  page.refresh = async () => {
    const [now, last] = [(await get("/overview")).find((each) => each.name === name), region];
    if (!now) return location.assign(location.pathname);
    if (JSON.stringify(now) !== JSON.stringify(last)) await Promise.all([show((region = now), last), refreshDetails()]);
  };
  map.on("contextmenu", ({ lngLat }) => openPlace(page, lngLat.wrap().toArray()));
  addSearch(page);
  addCoordinates(page);
  if (page.reviews.areAllowed) acceptPhotos(map, name);
  byId("localize").parentElement.hidden = !page.reviews.areAllowed;
  byId("region").after(foldButton(byId("sidebar")));
  show(region);
  followWork(page, drawSquares);

  byId("sidebar").hidden = false;
  byId("notice").hidden = true;
  openWhatTheAddressNames(page, hasView);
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
