// The panel on the right. It tells of one thing at a time, and marks that on the map.

import { setAddress } from "./address.js";
import { ACCENT, INK } from "./badges.js";
import { byId, element, failure, foldButton, waiting } from "./dom.js";
import { OVERLAPPING, byZoom, feature, sketch } from "./map.js";

const NOTHING_OPEN = { object: null, entry: null, change: null };
const LONG_FACT = 13;

let current, mark, opener;

/** A mark is a line, a point with the `role` of `chosen` or `viewpoint`, or a `pose` with a `heading`. */
export function addMarks(map, below) {
  const has = (role) => ["==", ["get", "role"], role];
  const ring = {
    "circle-radius": byZoom(15, 8, 18, 16, 21, 24),
    "circle-stroke-width": 3,
    "circle-stroke-color": ACCENT,
  };
  const dot = { "circle-radius": 3.5, "circle-color": ACCENT, "circle-stroke-width": 1, "circle-stroke-color": INK };
  const pose = {
    "icon-image": `camera:${ACCENT}`,
    "icon-size": 2,
    "icon-rotate": ["get", "heading"],
    "icon-rotation-alignment": "map",
  };
  mark = sketch(map, "marks", [
    { id: "rays", type: "line", paint: { "line-color": ACCENT, "line-width": 1.2, "line-opacity": 0.7 } },
    { id: "viewpoints", type: "circle", filter: has("viewpoint"), paint: dot },
    {
      id: "chosen",
      type: "circle",
      filter: has("chosen"),
      paint: { ...ring, "circle-color": ACCENT, "circle-opacity": 0.25 },
    },
    { id: "pose", type: "symbol", filter: has("pose"), layout: { ...pose, ...OVERLAPPING } },
  ]);
  for (const id of ["rays", "viewpoints", "chosen"]) map.moveLayer(id, below);
  addEventListener("keydown", pressKey);
}

/** A place, with a line to where each of its photos was taken. */
export function marksOf(place, photos) {
  const viewpoints = photos.filter(({ lon }) => lon != null).map(({ lon, lat }) => [lon, lat]);
  return [
    ...viewpoints.flatMap((point) => [
      feature("LineString", [point, place]),
      feature("Point", point, { role: "viewpoint" }),
    ]),
    feature("Point", place, { role: "chosen" }),
  ];
}

function pressKey(event) {
  if (!current || document.querySelector("dialog[open]")) return;
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (event.key === "Escape") return isTyping ? current.focus() : close();
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey || !/^[a-z]$/i.test(event.key)) return;
  const pressed = byId("details").querySelector(`[aria-keyshortcuts=${event.key.toUpperCase()}]`);
  if (pressed) event.preventDefault();
  pressed?.click();
}

function close() {
  current = null;
  byId("details").hidden = true;
  (opener?.isConnected ? opener : byId("query")).focus();
  setAddress(NOTHING_OPEN);
  mark([]);
}

/** The focus stays on the same control, or on its successor of the same name, or else in the panel. */
function replaceKeepingFocus(container, parts) {
  const focused = container.contains(document.activeElement) && document.activeElement;
  container.replaceChildren(...parts.filter(Boolean));
  if (!focused) return;
  const successor = [...container.querySelectorAll("[name]")].find(({ name }) => name === focused.name);
  (focused.isConnected ? focused : (successor ?? byId("details"))).focus({ preventScroll: true });
}

/**
 * `fill` is given a panel, which does nothing once it is closed or another is opened. One that `isLive` is filled again
 * whenever the region changes.
 */
export async function openDetails(heading, fill, { address, isWide = false, isLive = false } = {}) {
  const details = byId("details");
  const [names, body] = [element("div"), element("div.scrolling", { tabIndex: 0 }, waiting("Loading…"))];
  const closer = element("button.icon", { ariaLabel: "Close", onclick: close }, "×");
  const sign = element("span");
  const panel = (current = {
    isOpen: () => current === panel,
    focus: () => details.focus({ preventScroll: true }),
    head: ({ badge, title, subtitle }) => {
      sign.replaceChildren(badge ?? "");
      names.replaceChildren(
        element("h1.clipped", { title }, title),
        subtitle ? element("p.faint.clipped", { title: subtitle }, subtitle) : "",
      );
    },
    body: (...parts) => panel.isOpen() && replaceKeepingFocus(body, parts),
    mark: (features) => panel.isOpen() && mark(features),
    fill: () => fill(panel).catch((error) => panel.body(failure(error))),
    isLive,
  });
  if (!details.contains(document.activeElement)) opener = document.activeElement;
  panel.head(heading);
  mark([]);
  Object.assign(details, { className: isWide ? "panel wide" : "panel", hidden: false });
  details.replaceChildren(element("header", {}, sign, names, foldButton(details), closer), body);
  panel.focus();
  setAddress({ ...NOTHING_OPEN, ...address });
  await (panel.filling = panel.fill());
}

/** Fills take turns, so that an older answer cannot replace a newer one. */
export function refreshDetails() {
  const panel = current;
  if (panel?.isLive) return (panel.filling = panel.filling.then(() => panel.isOpen() && panel.fill()));
}

/** Those without a value are left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  const fact = ([name, value]) =>
    element(
      String(value).length > LONG_FACT ? "div.long" : "div",
      {},
      element("dt", {}, name),
      element("dd", {}, String(value)),
    );
  return element("dl", {}, ...known.map(fact));
}

export function enlarge(image, caption) {
  byId("enlarged")
    .querySelector("figure")
    .replaceChildren(image, element("figcaption", {}, caption));
  byId("enlarged").showModal();
}
