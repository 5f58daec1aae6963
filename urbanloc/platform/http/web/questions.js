// What a person is asked of an entry, a change or a doubtful object: the photos to judge by, and the answers.
//
// A question has a `heading`, a `place`, its `text`, `groups` of photos, and `answers`. An answer's `send` returns the
// function that undoes it.

import { get, inRegion } from "./api.js";
import { classBadge } from "./badges.js";
import { facts, marksOf, openDetails, refreshDetails } from "./details.js";
import { button, day, element, faint, heading, metres, moment, position, title, toast, words } from "./dom.js";
import { gallery, prefetch } from "./gallery.js";
import { describeObject, loadObject, openObject } from "./inspect.js";
import { feature, flyTo } from "./map.js";

const HOUR_MS = 3_600_000;

const IS_THERE = ["Is it there?", { correct: "It is there", absent: "It is absent" }];
const IS_IN_PLACE = [
  "Does it stand where the register says?",
  { correct: "Register is right", misplaced: "Map is right", absent: "Not the same" },
];
// For each status, what the map found, the question, and the decisions that answer it.
const OF_ENTRIES = {
  missing: [() => "The photos had a clear view of its place, and the map found nothing.", ...IS_THERE],
  unverified: [({ reason }) => `The map found nothing, but ${reason}.`, ...IS_THERE],
  not_looked_at: [({ reason }) => `The map cannot tell, since ${reason}.`, ...IS_THERE],
  not_seen_again: [
    (entry) => `It was last seen on ${day(entry.last_seen)}, and not on ${day(entry.looked_at)}.`,
    ...IS_THERE,
  ],
  matched: [({ residual_m: apart }) => `The map has it, ${metres(apart)} from its place.`, ...IS_THERE],
  displaced: [({ residual_m: apart }) => `The map has it ${metres(apart)} from its place.`, ...IS_IN_PLACE],
  uncertain: [
    (entry) => `The map has it ${metres(entry.residual_m)} from its place, give or take ${metres(entry.sigma_m)}.`,
    ...IS_IN_PLACE,
  ],
  other_class: [
    (entry) => `The map has a ${words(entry.object_class)} in its place.`,
    "Is it what the register says?",
    { correct: "Register is right", misclassified: "Map is right", absent: "Not the same" },
  ],
};
const OF_CHANGES = { gone: "Has it gone?", moved: "Has it moved?", appeared: "Is it new?" };
const KEYS = ["Y", "N", "A"];

export function ask(page, { kind, id }) {
  return (kind in OF_ENTRIES ? aboutEntry : kind in OF_CHANGES ? aboutChange : aboutObject)(page, id, kind);
}

const atOnce = (question) => (question.groups.length > 1 ? 2 : 4);

export const prefetchPhotos = (page, question) =>
  Promise.all(question.groups.map(({ photos }) => prefetch(page.region, photos, atOnce(question))));

const photosOf = (page, [lon, lat], query) => get(inRegion(page.region, "photos"), { lon, lat, ...query });
const headingOf = (name, subtitle) => () => ({ badge: classBadge(name), title: title(name), subtitle });

async function aboutEntry(page, id) {
  const entry = await get(inRegion(page.region, `entries/${id}`));
  const place = [entry.map_lon, entry.map_lat];
  const [ofPlace, ofObject] = await Promise.all([
    photosOf(page, place, { class: entry.class }),
    entry.object_id && get(inRegion(page.region, `objects/${entry.object_id}/photos`)),
  ]);
  const dayOf = (photo) => photo.captured_at?.slice(0, 10);
  const latest = ofPlace.filter((photo) => dayOf(photo) === dayOf(ofPlace[0]));
  const earlier = ofPlace.slice(latest.length);
  const [finding, text, decisions] = OF_ENTRIES[entry.status];
  const decide = (decision, more) => page.reviews.send(`entries/${id}/decision`, { decision, ...more });
  const undo = () => decide("undecided");
  return {
    heading: headingOf(entry.class, `Register entry ${entry.asset_id ?? id} · ${words(entry.status)}`),
    place,
    marks: [
      ...marksOf(place, latest),
      ...(ofObject ? [feature("LineString", [place, [entry.object_lon, entry.object_lat]])] : []),
    ],
    finding: finding(entry),
    text,
    groups: [
      { name: earlier.length ? "Its place, on the last drive" : "Its place", photos: latest },
      earlier.length && { name: "Its place before", photos: earlier },
      ofObject && { name: "The map's object", photos: ofObject },
    ].filter(Boolean),
    facts: () => facts({ "Latitude, longitude": position(entry.lon, entry.lat), ...entry.attributes }),
    objectId: entry.object_id,
    decided: entry.decision && { ...entry, undo },
    answers: Object.entries(decisions).map(([decision, text]) => ({
      text,
      send: () => decide(decision, { if_status: entry.status }).then(() => undo),
    })),
  };
}

async function aboutChange(page, id) {
  const { geometry, properties: change } = await get(`/collections/object_changes/items/${id}`);
  const place = geometry.coordinates.slice(0, 2);
  const from = change.from_lon == null ? place : [change.from_lon, change.from_lat];
  // The photos of one drive are some minutes apart.
  const around = (time, hours) => new Date(Date.parse(time) + hours * HOUR_MS).toISOString();
  const [before, after] = await Promise.all([
    photosOf(page, from, { class: change.class, until: around(change.before_at, 1) }),
    photosOf(page, place, { class: change.class, since: around(change.after_at, -1) }),
  ]);
  const what = [change.change, metres(change.distance_m)].filter(Boolean).join(" ");
  const answer = (text, decision) => ({ text, send: () => undoable(page, `changes/${id}/decision`, { decision }) });
  return {
    heading: headingOf(change.class, `Object ${change.object_id} · ${change.change}`),
    place,
    marks: marksOf(place, from === place ? after : [{ lon: from[0], lat: from[1] }]),
    finding: `${title(what)} between ${day(change.before_at)} and ${day(change.after_at)}.`,
    text: OF_CHANGES[change.change],
    groups: [
      { name: "Before", photos: before },
      { name: "After", photos: after },
    ],
    objectId: change.object_id,
    answers: [answer("Yes", "accept"), answer("No", "dismiss")],
  };
}

async function aboutObject(page, id, kind) {
  const [object, photos] = await loadObject(page, id);
  const place = [object.lon, object.lat];
  const answer = (text, action) => ({ text, send: () => undoable(page, `objects/${id}/reviews`, { action }) });
  return {
    heading: headingOf(object.class, `Object ${id} · ${kind}`),
    place,
    marks: marksOf(place, photos),
    finding: kind === "doubtful" ? "The map has little evidence for it." : "The register has no entry for it.",
    text: `Is it a ${words(object.class)}?`,
    groups: [{ name: "Photos", photos }],
    facts: () => describeObject(object),
    objectId: id,
    answers: [answer("Confirm", "confirm"), answer("Reject", "reject")],
  };
}

async function undoable(page, path, review) {
  const reply = await page.reviews.send(path, review);
  return () => page.reviews.undo(reply);
}

/** Fills a panel. `onAnswer` is given the chosen answer, and `tools` stand below the answers. */
export function present(page, panel, question, onAnswer, ...tools) {
  const answers = question.answers.map((answer, index) =>
    button(index ? "secondary" : "primary", answer.text, KEYS[index], () => onAnswer(answer)),
  );
  const { areAllowed, fields } = page.reviews;
  panel.head(question.heading());
  panel.body(
    element("p", { role: "status" }, `${question.finding} `, areAllowed && element("strong", {}, question.text)),
    areAllowed && element("div.review", {}, ...answers),
    element(
      "div.tools",
      {},
      ...tools,
      question.objectId && button("secondary", "Open the object", "O", () => openObject(page, question.objectId)),
    ),
    ...question.groups.flatMap(({ name, photos }) => [
      heading(name),
      gallery(page, photos, { empty: "No photo shows it.", atOnce: atOnce(question) }),
    ]),
    areAllowed && fields,
    question.facts?.(),
  );
  panel.mark(question.marks);
}

export function openEntry(page, id, { isFlownTo = false } = {}) {
  const settle = (sending) =>
    sending.then(
      () => Promise.all([page.refresh(), refreshDetails()]),
      (error) => toast(error.message),
    );
  const fill = async (panel) => {
    const { decided, ...question } = await aboutEntry(page, id);
    const by = decided && [decided.reviewer, moment(decided.decided_at), decided.note].filter(Boolean).join(" · ");
    present(
      page,
      panel,
      question,
      (answer) => settle(answer.send()),
      decided && element("div.decided", {}, element("p.confirmed", {}, `Decided: ${decided.decision}`), faint(by)),
      decided && page.reviews.areAllowed && button("secondary", "Undo", "U", () => settle(decided.undo())),
    );
    if (isFlownTo && panel.isOpen()) flyTo(page.map, question.place);
    isFlownTo = false;
  };
  page.reviews.startAfresh();
  return openDetails({ title: "Register entry" }, fill, { address: { entry: id }, isWide: true, isLive: true });
}

export function openChange(page, id) {
  const fill = async (panel) => {
    const question = await aboutChange(page, id);
    const decide = (answer) =>
      answer.send().then(
        () => Promise.all([page.refresh(), openObject(page, question.objectId)]),
        (error) => toast(error.message),
      );
    present(page, panel, question, decide);
  };
  page.reviews.startAfresh();
  return openDetails({ title: "Change" }, fill, { address: { change: id }, isWide: true });
}
