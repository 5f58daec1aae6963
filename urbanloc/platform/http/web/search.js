// The search field, and the coordinates of the pointer.

import { get, inRegion } from "./api.js";
import { classBadge } from "./badges.js";
import { facts, marksOf, openDetails } from "./details.js";
import { byId, element, faint, failure, heading, position, title, words } from "./dom.js";
import { gallery } from "./gallery.js";
import { openObject } from "./inspect.js";
import { flyTo } from "./map.js";
import { openEntry } from "./questions.js";

const TYPING_PAUSE_MS = 200;

export function addSearch(page) {
  const [input, results] = [byId("query"), byId("results")];
  let pause;
  const search = async () => {
    clearTimeout(pause);
    const q = input.value;
    const parts = await get(inRegion(page.region, "search"), { q }).then(
      (found) => (found.length ? found.map((each) => row(page, each)) : [faint("Nothing was found.")]),
      (error) => [failure(error)],
    );
    if (q !== input.value) return;
    results.replaceChildren(...parts);
    results.hidden = !q.trim();
  };
  input.oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(search, TYPING_PAUSE_MS);
  };
  input.form.onsubmit = async (event) => {
    event.preventDefault();
    await search();
    const first = results.querySelector("button");
    first?.focus();
    if (results.childElementCount === 1) first?.click();
  };
  results.onkeydown = (event) => {
    const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    if (!step) return;
    event.preventDefault();
    (event.target[step] ?? input).focus();
  };
}

function row(page, found) {
  const place = [found.lon, found.lat];
  const onclick = {
    object: () => openObject(page, found.id, { isFlownTo: true }),
    entry: () => openEntry(page, found.id, { isFlownTo: true }),
    street: () => flyTo(page.map, place),
    position: () => openPlace(page, place) && flyTo(page.map, place),
  }[found.kind];
  const hasClass = found.id != null;
  const detail = {
    object: `${found.detail ? words(found.detail) : "object"} ${found.id}`,
    entry: `entry ${found.detail}`,
  };
  return element(
    "button.row",
    { onclick },
    hasClass && classBadge(found.name),
    element("span.clipped", {}, hasClass ? title(found.name) : found.name),
    element("span.figure", {}, detail[found.kind] ?? found.kind),
  );
}

/** The photos that look at a place, whatever stands there. */
export function openPlace(page, [lon, lat]) {
  const fill = async (panel) => {
    const photos = await get(inRegion(page.region, "photos"), { lon, lat });
    panel.body(
      facts({ "Latitude, longitude": position(lon, lat) }),
      heading("Photos"),
      gallery(page, photos, { empty: "No photo looks at this place." }),
    );
    panel.mark(marksOf([lon, lat], photos));
  };
  return openDetails({ title: "Place" }, fill);
}

export function addCoordinates({ map }) {
  const show = (place) => {
    const { lng, lat } = place.wrap();
    byId("coordinates").textContent = position(lng, lat);
  };
  map.on("mousemove", ({ lngLat }) => show(lngLat));
  map.on("moveend", () => show(map.getCenter()));
  show(map.getCenter());
}
