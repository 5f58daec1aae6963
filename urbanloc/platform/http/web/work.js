// The region's jobs, and a build's progress as squares on the map. Both are polled.

import { get, inRegion } from "./api.js";
import { ACCENT } from "./badges.js";
import { byId, element, faint, failure, moment, number, title } from "./dom.js";
import { feature, sketch } from "./map.js";

const BUSY_MS = 1500;
const IDLE_MS = 5000;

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

/** Calls `onBuilt` whenever another build has been published. */
export async function followWork(region, drawSquares, onBuilt) {
  let builtAt = region.built_at;
  for (;;) {
    const started = performance.now();
    let pause = IDLE_MS;
    try {
      const [progress, jobs] = await Promise.all([
        get(inRegion(region.name, "progress")),
        get("/jobs", { region: region.name, limit: 20 }),
      ]);
      drawSquares(progress);
      show(progress, jobs);
      if (progress.is_running || jobs.some(isActive)) pause = BUSY_MS;
      if (progress.built_at !== builtAt) await onBuilt();
      builtAt = progress.built_at;
    } catch (error) {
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

function show(progress, jobs) {
  const sum = (name) => progress.squares.reduce((total, square) => total + square[name], 0);
  const running = jobs.some((job) => job.status === "running" && ["build", "refresh"].includes(job.kind));
  const [latest] = jobs;
  const parts = [
    progress.is_running &&
      !running &&
      task("Build", { stage: progress.stage, done: sum("done"), total: progress.stage && sum("total") }),
    ...jobs
      .filter(isActive)
      .reverse()
      .map((job) => task(nameOf(job), { ...job.progress.at(-1), waitingFor: job.waiting_for })),
    latest?.status === "failed" && failure({ message: `${nameOf(latest)} failed: ${latest.error}` }),
    sum("failed") &&
      failure({ message: `${number(sum("failed"))} failed. ${progress.squares.find((square) => square.error).error}` }),
    !progress.is_running && !running && progress.stage && faint(`A build stopped in its stage ${progress.stage}.`),
  ].filter(Boolean);
  byId("built").textContent = progress.built_at ? `Built ${moment(progress.built_at)}` : "Not built yet";
  byId("work").replaceChildren(...(parts.length ? parts : [faint("Nothing is running.")]));
}

function task(name, { stage, done, total, waitingFor }) {
  const state = waitingFor
    ? `waits for ${waitingFor}`
    : total
      ? `${stage} ${number(done)} / ${number(total)}`
      : (stage ?? "running");
  const bar = element("progress", { max: total || 1, value: total ? done : 0 });
  return element(
    "div.task",
    {},
    element("p", {}, element("span", {}, name), element("span.faint", {}, state)),
    !waitingFor && bar,
  );
}
