// The region's jobs, and a build's progress as squares on the map. Both are polled.

import { get, inRegion } from "./api.js";
import { ACCENT } from "./badges.js";
import { byId, element, faint, failure, moment, number, title } from "./dom.js";
import { feature, sketch } from "./map.js";

const BUSY_MS = 1500;
const IDLE_MS = 3000;
const SHOWN_FOR_MS = 7 * 86_400_000;

const STEPS = {
  features: "Finding keypoints",
  match: "Matching photos",
  reconstruct: "Posing photos",
  align: "Aligning poses",
  learn: "Learning from examples",
  detect: "Detecting objects",
  redetect: "Applying what was learned",
  verify: "Checking doubtful objects",
  coverage: "Mapping what was seen",
  objects: "Locating objects",
  patches: "Describing photos",
  instances: "Indexing streets",
  references: "Indexing the orthophoto",
  segmenter: "Learning buildings",
  blur: "Finding faces and plates",
  photos: "Reading photos",
  images: "Downloading photos",
  checking: "Checking for deletions",
  tiles: "Listing the area",
  buildings: "Reading buildings",
  upload: "Copying photos",
  localize: "Localizing",
};
const nameOfStep = (stage) => STEPS[stage] ?? title(stage);

/** Returns the function that draws a progress's squares. */
export function addSquares(map) {
  const colour = ["case", [">", ["get", "failed"], 0], "#ff6b6b", ["==", ["get", "share"], 1], "#3ddc97", ACCENT];
  const draw = sketch(map, "squares", [
    {
      id: "squares",
      type: "fill",
      paint: { "fill-color": colour, "fill-opacity": ["+", 0.06, ["*", 0.16, ["get", "share"]]] },
    },
    { id: "square edges", type: "line", paint: { "line-color": colour, "line-width": 1.5, "line-opacity": 0.8 } },
  ]);
  let drawn;
  return ({ is_running: isRunning, squares }) => {
    const features = squares
      .filter(({ corners, failed }) => corners.length && (isRunning || failed))
      .map(({ corners, done, failed, total }) =>
        feature("Polygon", [[...corners, corners[0]]], { failed, share: (done + failed) / total }),
      );
    if (drawn !== (drawn = JSON.stringify(features))) draw(features);
  };
}

/** Also has the page follow whatever else changes in the region. */
export async function followWork(page, drawSquares) {
  for (;;) {
    const started = performance.now();
    let pause = IDLE_MS;
    try {
      const [progress, jobs] = await Promise.all([
        get(inRegion(page.region, "progress")),
        get("/jobs", { region: page.region, limit: 20 }),
      ]);
      drawSquares(progress);
      await show(progress, jobs);
      if (progress.is_running || jobs.some(isActive)) pause = BUSY_MS;
      await page.refresh();
    } catch (error) {
      shown = null;
      byId("work").replaceChildren(failure(error));
    }
    // A large region's progress takes longer to count, and is asked for less often.
    await new Promise((resume) => setTimeout(resume, Math.max(pause, 4 * (performance.now() - started))));
    if (document.hidden)
      await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}

const isActive = (job) => ["queued", "running"].includes(job.status);
const nameOf = (job) => `${title(job.kind)} (job ${job.id})`;

const reports = new Map();
const isDismissed = (key) => localStorage[`dismissed ${key}`];
let shown;

/** A job that went wrong stays in sight, whatever runs after it, until it is dismissed. */
async function troubles(jobs) {
  const describe = async (job) => {
    if (job.status === "failed") return [job.finished_at, `${nameOf(job)} failed: ${job.error}`];
    if (!reports.has(job.finished_at)) reports.set(job.finished_at, (await get(`/jobs/${job.id}`)).report);
    const { held, problems, failures } = reports.get(job.finished_at);
    const [first, ...others] = [...held, ...problems, ...failures.map(({ cause }) => cause)];
    const more = others.length ? ` There are ${others.length} more: \`urbanloc jobs show ${job.id}\` lists them.` : "";
    return [job.finished_at, `${nameOf(job)} did only part of its work. ${first ?? ""}${more}`];
  };
  const isRecent = (job) => Date.now() - Date.parse(job.finished_at) < SHOWN_FOR_MS;
  return Promise.all(jobs.filter((job) => ["failed", "partial"].includes(job.status) && isRecent(job)).map(describe));
}

async function show(progress, jobs) {
  const sum = (name) => progress.squares.reduce((total, square) => total + square[name], 0);
  const running = jobs.some((job) => job.status === "running" && ["build", "refresh"].includes(job.kind));
  const isStopped = progress.unfinished_since && !progress.is_running && !running;
  const tasks = [
    progress.is_running &&
      !running && ["Build", { stage: progress.stage, done: sum("done"), total: progress.stage && sum("total") }],
    ...jobs
      .filter(isActive)
      .reverse()
      .map((job) => [nameOf(job), { ...job.progress.at(-1), waitingFor: job.waiting_for }]),
  ].filter(Boolean);
  const notices = [
    ...(await troubles(jobs)),
    isStopped && [progress.unfinished_since, "The last build was stopped. The next one goes on from there."],
  ].filter((notice) => notice && !isDismissed(notice[0]));
  const cause = progress.squares.find((square) => square.error)?.error.replace(/^\w+/, nameOfStep);
  const failed = cause && `${number(sum("failed"))} failed. ${cause}`;
  byId("built").textContent = progress.built_at ? `Built ${moment(progress.built_at)}` : "Not built yet";
  // What is unchanged is left alone, so that it keeps the focus and is not read out again.
  if (shown === (shown = JSON.stringify([tasks, notices, failed]))) return;
  byId("work").replaceChildren(
    ...(tasks.length ? tasks.map((each) => task(...each, progress.stages)) : [faint("Nothing is running.")]),
    ...notices.map((each) => dismissible(...each)),
    failed ? failure({ message: failed }) : "",
  );
}

function dismissible(key, message) {
  const onclick = () => {
    localStorage[`dismissed ${key}`] = true;
    made.remove();
  };
  const made = element(
    "div.trouble",
    {},
    failure({ message }),
    element("button.icon", { ariaLabel: "Dismiss", onclick }, "×"),
  );
  return made;
}

function task(name, { stage, done, total, waitingFor }, stages) {
  const step = stages.indexOf(stage) + 1;
  const count = total ? `${number(done)} of ${number(total)}` : done > 0 && number(done);
  const line = (left, right) => element("p", {}, element("span", {}, left), element("span.faint", {}, right));
  if (waitingFor) return element("div.task", {}, line(name, `waits for ${waitingFor}`));
  return element(
    "div.task",
    {},
    line(name, step > 0 && `step ${step} of ${stages.length}`),
    line(stage ? nameOfStep(stage) : "Starting", count),
    element("progress", { max: total || 1, value: total ? done : 0, ariaLabel: name }),
  );
}
