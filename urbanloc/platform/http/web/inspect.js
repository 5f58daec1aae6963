// One object in the details panel: what is known of it, the photos that show it, and its reviews.

import { get, inRegion } from "./api.js";
import { classBadge, colourOf } from "./badges.js";
import { facts, marksOf, openDetails } from "./details.js";
import { day, degrees, element, faint, heading, metres, number, position, title, words } from "./dom.js";
import { Editor } from "./editing.js";
import { gallery } from "./gallery.js";
import { flyTo } from "./map.js";
import { openEntry } from "./questions.js";

const STATUSES = {
  confirmed: ["p.confirmed", "✓ Confirmed"],
  rejected: ["p.error", "Rejected"],
  duplicate: ["p.error", "Merged into another object"],
  gone: ["p.error", "It has gone from the street."],
  withdrawn: ["p.error", "It is no longer on the map."],
};

/** `others` are the objects under the same click, each with an `id` and a `class`. */
export function openObject(page, id, { others = [], isFlownTo = false } = {}) {
  const editor = new Editor(page);
  page.reviews.startAfresh();
  const fill = async (panel) => {
    const [object, photos] = await loadObject(page, id);
    const label = object.label !== object.class && object.label;
    const subtitle = [label, `Object ${object.id}`].filter(Boolean).join(" · ");
    panel.head({ badge: classBadge(object.class), title: title(object.class), subtitle });
    const chip = (other) => {
      const onclick = () =>
        openObject(page, other.id, { others: [object, ...others.filter((each) => each !== other)] });
      return element("button.chip", { tint: colourOf(other.class), onclick }, title(other.class));
    };
    const [style, status] = STATUSES[object.status] ?? [];
    panel.body(
      others.length > 0 && element("div.chips", {}, faint("Also here:"), ...others.slice(0, 8).map(chip)),
      status && element(`${style}.status`, {}, status),
      gallery(page, photos, { empty: "No photo shows it now." }),
      ...editor.controls(panel, object, photos),
      describeObject(object),
      object.entry && linkToEntry(page, object.entry),
      ...teaching(page, object),
      ...editor.history(object),
    );
    panel.mark(marksOf([object.lon, object.lat], photos));
    if (isFlownTo && panel.isOpen()) flyTo(page.map, [object.lon, object.lat]);
    isFlownTo = false;
  };
  return openDetails({ title: `Object ${id}` }, fill, { address: { object: id }, isLive: true });
}

export function loadObject(page, id) {
  return Promise.all(["", "/photos"].map((part) => get(inRegion(page.region, `objects/${id}${part}`))));
}

export function describeObject(object) {
  const size =
    object.width_m != null &&
    object.height_m != null &&
    `${object.width_m.toFixed(1)} × ${object.height_m.toFixed(1)} m`;
  const measures = {
    Accuracy: `± ${metres(object.sigma_m)}`,
    Confidence: `${Math.round(100 * object.confidence)}%`,
    Sightings: number(object.sightings),
    Size: size,
    "Above ground": metres(object.above_ground_m),
    Facing: degrees(object.facing),
    "First seen": day(object.first_seen),
    "Last seen": day(object.last_seen),
    Street: object.street && `${object.street}, ${object.side}, at ${Math.round(object.chainage_m)} m`,
    "Latitude, longitude": position(object.lon, object.lat),
    "Easting, northing": `${object.x.toFixed(2)}, ${object.y.toFixed(2)}`,
  };
  return element("div.facts", {}, facts(measures), object.attributes && facts(asText(object.attributes)));
}

const asText = (values) => Object.fromEntries(Object.entries(values).map(([name, value]) => [name, String(value)]));

function linkToEntry(page, { id, asset_id: name, status }) {
  const text = `Register entry ${name ?? id}: ${words(status)}`;
  return element("button.link", { onclick: () => openEntry(page, id) }, text);
}

/** What the object's photos are examples of, and what builds have made of all the examples of its class. */
function teaching(page, { class: name, examples }) {
  const lessons = {
    added: `what a ${words(name)} looks like here`,
    confirmed: `what a true ${words(name)} looks like`,
    rejected: `what is not a ${words(name)}`,
  };
  const kind = Object.keys(lessons).find((each) => examples[each]);
  if (!kind) return [];
  const views = examples[kind] === 1 ? "One view of it shows" : `${examples[kind]} views of it show`;
  const box = element("div.facts", {}, faint(`${views} the map ${lessons[kind]}.`));
  const chip = (id) =>
    element(
      "button.chip",
      { tint: colourOf(name), onclick: () => openObject(page, id, { isFlownTo: true }) },
      `Object ${id}`,
    );
  get(inRegion(page.region, "learned"), { class: name }).then(({ checks, found, latest, dropped }) => {
    const parts = [
      !checks.length && faint("No build has learned anything about this class yet."),
      ...checks.map((line) => element("p", {}, words(line))),
      dropped > 0 && element("p", {}, `False detections dropped: ${number(dropped)}.`),
      found > 0 && element("p", {}, `Objects found by learning alone: ${number(found)}.`),
      found > 0 && element("div.chips", {}, ...latest.map(chip)),
    ];
    box.append(...parts.filter(Boolean));
  });
  return [heading("What the map learned"), box];
}
