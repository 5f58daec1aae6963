// The review queue. A key answers and moves on at once: the next items are loaded ahead, and answers are saved behind.

import { get, inRegion } from "./api.js";
import { openDetails } from "./details.js";
import { button, byId, element, faint, failure, number, toast, words } from "./dom.js";
import { panTo } from "./map.js";
import { ask, prefetchPhotos, present } from "./questions.js";
import { colourOfStatus } from "./register.js";

const LISTED_AHEAD = 30;
const LOADED_AHEAD = 3;

export class Queue {
  #kinds = [];
  #current;
  #upcoming = [];
  #passed = [];
  #counts = {};
  #counting;
  #isCountStale = false;
  #isWarm = false;

  constructor(page) {
    this.page = page;
    byId("review").onclick = () => this.start();
  }

  /** Counting a city's queue takes a moment, so only one count runs at a time. */
  async update() {
    this.#isCountStale = true;
    if (this.#counting) return;
    while (this.#isCountStale) {
      this.#isCountStale = false;
      this.#counting = get(inRegion(this.page.region, "queue/counts"));
      await this.#counting.then(
        (counts) => this.#list(counts),
        (error) => byId("queue").replaceChildren(failure(error)),
      );
    }
    this.#counting = null;
    if (!this.#isWarm && Object.keys(this.#counts).length) this.#warmUp().catch(console.error);
  }

  /** Loads the first items' photos before the queue is opened. The questions are asked again then, to be current. */
  async #warmUp() {
    this.#isWarm = true;
    for (const item of (await this.#listAfter()).slice(0, LOADED_AHEAD))
      await prefetchPhotos(this.page, await ask(this.page, item));
  }

  #list(counts) {
    this.#counts = counts;
    const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
    const chip = ([kind, count]) =>
      element(
        "button.chip",
        { name: kind, tint: colourOfStatus(kind), onclick: () => this.start([kind]) },
        `${number(count)} ${words(kind)}`,
      );
    byId("waiting").textContent = total ? number(total) : "";
    byId("review").hidden = !total;
    byId("queue").replaceChildren(...(total ? Object.entries(counts).map(chip) : [faint("Nothing needs a person.")]));
  }

  /** With the same kinds as before, it goes on from where it was left. */
  async start(kinds = []) {
    const resumed = String(kinds) === String(this.#kinds) && this.#current;
    if (!resumed) this.#passed = [];
    this.#kinds = kinds;
    await this.page.reviews.saved();
    [this.#current, ...this.#upcoming] = await this.#listAfter(resumed && this.#passed.at(-1));
    this.#show();
    this.#lookAhead();
  }

  /** In a large region, it takes a while to find that a kind has no items, so those are not asked for. */
  #listAfter(item) {
    const kind = this.#kinds.length ? this.#kinds : Object.keys(this.#counts);
    const query = { kind, limit: LISTED_AHEAD, ...(item && { after: item.cursor }) };
    return get(inRegion(this.page.region, "queue"), query);
  }

  #load(item) {
    return (item.question ??= ask(this.page, item));
  }

  /** An answer may settle other items too, so the list is read again once it is saved. */
  async #lookAhead() {
    const from = this.#current;
    if (!from) return;
    for (const item of this.#upcoming.slice(0, LOADED_AHEAD))
      await this.#load(item).then(
        (question) => prefetchPhotos(this.page, question),
        () => delete item.question,
      );
    await this.page.reviews.saved();
    if (from !== this.#current) return;
    const listed = await this.#listAfter(from);
    if (from !== this.#current) return;
    this.#upcoming = listed.map((item) => this.#upcoming.find(({ cursor }) => cursor === item.cursor) ?? item);
  }

  #show() {
    const item = this.#current;
    const back = () => {
      const text = this.#passed.at(-1)?.saving ? "Undo the last" : "Back";
      return this.#passed.length > 0 && button("secondary", text, "U", () => this.#goBack());
    };
    const fill = async (panel) => {
      if (!item) {
        panel.head({ title: "End of the queue" });
        const again = button("secondary", "Start again", "S", () => this.start(this.#kinds));
        return panel.body(faint("What you skipped is still in it."), element("div.tools", {}, again, back()));
      }
      const skip = button("secondary", "Skip", "S", () => this.#goOn());
      try {
        const question = await this.#load(item);
        present(this.page, panel, question, (answer) => this.#goOn(answer), skip, back());
        if (panel.isOpen()) panTo(this.page.map, question.place);
      } catch (error) {
        panel.body(failure(error), element("div.tools", {}, skip, back()));
      }
    };
    this.page.reviews.startAfresh();
    return openDetails({ title: "Review queue" }, fill, { isWide: true });
  }

  async #goOn(answer) {
    const item = this.#current;
    if (this.#passed.at(-1) === item) return;
    item.saving = answer?.send().catch((error) => toast(`That answer was not saved. ${error.message}`));
    this.#passed.push(item);
    try {
      if (!this.#upcoming.length) this.#upcoming = await this.page.reviews.saved().then(() => this.#listAfter(item));
    } catch (error) {
      this.#passed.pop();
      throw error;
    }
    this.#current = this.#upcoming.shift();
    this.#show();
    this.#lookAhead();
  }

  #goBack() {
    const item = this.#passed.pop();
    if (this.#current && this.#current !== item) this.#upcoming.unshift(this.#current);
    const undoing = Promise.resolve(item.saving).then((undo) => undo?.());
    this.#current = { ...item, saving: null, question: undoing.then(() => ask(this.page, item)) };
    this.#show();
  }
}
