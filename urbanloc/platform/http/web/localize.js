// A dropped photo is localized, and shown with the map drawn over it.

import { inRegion, post } from "./api.js";
import { enlarge, facts, openDetails } from "./details.js";
import { byId, degrees, element, faint, metres, waiting } from "./dom.js";
import { feature, flyTo } from "./map.js";

const MAX_MEGABYTES = 64;
// The page has no options and takes no table, so advice about those is left out.
const ADVICE_ON_OPTIONS = /; [^;]*(cameras\.csv|--\w)[^;]*/g;

export function acceptPhotos(map, region) {
  const dragging = (isOn) => document.body.classList.toggle("dragging", isOn);
  const take = (files) => files.length && localize(map, region, files[0], files.length - 1);
  addEventListener("dragover", (event) => {
    event.preventDefault();
    dragging(event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", () => dragging(false));
  addEventListener("drop", (event) => {
    event.preventDefault();
    dragging(false);
    take(event.dataTransfer.files);
  });
  byId("photo").onchange = ({ target }) => {
    take(target.files);
    target.value = "";
  };
}

function localize(map, region, file, othersCount) {
  openDetails({ title: "Localizing", subtitle: file.name }, async (panel) => {
    const others = othersCount > 0 && faint("The map takes one photo at a time.");
    panel.body(waiting("Comparing it with the map…"), others);
    const answer = await locate(region, file).finally(() =>
      panel.head({ title: "Not localized", subtitle: file.name }),
    );
    if (answer.status !== "localized")
      return panel.body(element("p", {}, `Refused: ${answer.reason.replace(ADVICE_ON_OPTIONS, "")}.`), others);
    panel.head({ title: "Localized", subtitle: file.name });
    panel.body(answer.overlay && overlay(answer.overlay), describe(answer), others);
    panel.mark([feature("Point", [answer.lon, answer.lat], { role: "pose", heading: answer.heading })]);
    if (panel.isOpen()) flyTo(map, [answer.lon, answer.lat]);
  });
}

async function locate(region, file) {
  // A server that refuses an upload may close the connection before its answer can be read.
  if (file.size > MAX_MEGABYTES * 2 ** 20)
    throw new Error(
      `The photo has ${Math.ceil(file.size / 2 ** 20)} MB, and the limit is ${MAX_MEGABYTES} MB. Save a smaller copy.`,
    );
  return post(inRegion(region, "localize"), { name: file.name, overlay: true }, file).catch(({ message }) => {
    const [cause, ...options] = message.split("\n");
    throw new Error(
      options.length ? `${cause} It needs a built map of street photos, or of an orthophoto with heights.` : cause,
    );
  });
}

function overlay(src) {
  const alt = "The map, drawn over the photo from its pose";
  const onclick = () => enlarge(element("img", { src, alt }), alt);
  return element("button.picture", { onclick }, element("img", { src, alt }));
}

function describe(pose) {
  return facts({
    Longitude: pose.lon.toFixed(7),
    Latitude: pose.lat.toFixed(7),
    Height: metres(pose.alt),
    Heading: degrees(pose.heading),
    Pitch: degrees(pose.pitch),
    Roll: degrees(pose.roll),
    Accuracy: `± ${metres(pose.sigma_m)}`,
    Method: pose.method,
    "From its GPS": metres(pose.gps_error_m),
  });
}
