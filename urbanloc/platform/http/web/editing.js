// The controls that review an open object, and the list of its reviews.

import { classBadge } from "./badges.js";
import { refreshDetails } from "./details.js";
import { button, element, faint, field, heading, metres, moment, position, title, toast, words } from "./dom.js";
import { openObject } from "./inspect.js";
import { nextClick } from "./map.js";

const CONDITIONS = ["good", "fair", "poor", "damaged"];

const DEEDS = {
  add: () => "Added",
  confirm: () => "Confirmed",
  reject: () => "Rejected",
  move: (review) => `Moved to ${position(review.to_lon, review.to_lat)}`,
  relabel: (review) => `Relabelled as ${words(review.label ?? review.class)}`,
  merge: (review) => `Merged into object ${review.other_id}`,
  split: (review) => `Object ${review.other_id} was split from it`,
  annotate: ({ attributes }) =>
    Object.entries(attributes)
      .map(([name, value]) => `${name}: ${value ?? "removed"}`)
      .join(", "),
  accept: () => "Change accepted",
  dismiss: () => "Change dismissed",
};
// A review that came with another is undone with it.
const OCCASIONS = {
  merge: (whole) => `, as object ${whole.object_id} was merged into it`,
  split: (whole) => `, as it was split from object ${whole.object_id}`,
};

export class Editor {
  // The open form stays as it is while the panel follows the server.
  #form = element("div");
  #isBusy = false;

  constructor(page) {
    this.page = page;
  }

  controls(panel, object, photos) {
    if (!this.page.reviews.areAllowed) return [];
    Object.assign(this, { panel, object });
    const review = (style, text, key, action) => button(style, text, key, () => this.#review({ action }));
    const tool = (text, key, open) => button("secondary", text, key, open);
    if (!["present", "confirmed"].includes(object.status))
      return [element("div.review", {}, review("primary", "Restore", "Y", "confirm")), this.page.reviews.fields];
    const shown = photos.find((photo) => photo.has_pixels);
    return [
      element(
        "div.review",
        {},
        object.status === "present" && review("primary", "Confirm", "Y", "confirm"),
        review("secondary", "Reject", "N", "reject"),
      ),
      element(
        "div.tools",
        {},
        tool("Move", "M", () => this.#move()),
        tool("Relabel", "L", () => this.#relabel()),
        tool("Attribute", "A", () => this.#annotate()),
        tool("Merge", "G", () => this.#merge()),
        shown && tool("Split", "P", () => this.page.viewer.open(shown.image_id, { box: shown.box, split: object })),
      ),
      this.#form,
      this.page.reviews.fields,
    ];
  }

  history({ reviews }) {
    const row = (review, index) => {
      const deed = DEEDS[review.action](review) + (OCCASIONS[review.whole?.action]?.(review.whole) ?? "");
      const undo = button("secondary", "Undo", !index && "U", () =>
        this.#run(() => this.page.reviews.undo({ review: review.part_of ?? review.id })),
      );
      return element(
        "li",
        {},
        element(
          "div",
          {},
          element("p", {}, deed),
          review.note && element("p", {}, `“${review.note}”`),
          faint([review.reviewer, moment(review.reviewed_at)].filter(Boolean).join(" · ")),
        ),
        this.page.reviews.areAllowed && Object.assign(undo, { ariaLabel: `Undo: ${deed}` }),
      );
    };
    return reviews.length ? [heading("Reviews"), element("ul.history", {}, ...reviews.map(row))] : [];
  }

  #review(review) {
    return this.#run(() => this.page.reviews.send(`objects/${this.object.id}/reviews`, review));
  }

  /** Returns the server's reply, or nothing if it refused. */
  async #run(send) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    try {
      const reply = await send();
      this.#close();
      this.page.refresh();
      await refreshDetails();
      return reply;
    } catch (error) {
      toast(error.message);
    } finally {
      this.#isBusy = false;
    }
  }

  #close() {
    if (this.#form.contains(document.activeElement)) this.panel.focus();
    this.#form.replaceChildren();
  }

  /** Without `toReview`, the form's own buttons decide. */
  #open(parts, toReview) {
    const cancel = element("button.secondary", { type: "button", onclick: () => this.#close() }, "Cancel");
    const buttons = element("div.review", {}, toReview && element("button.primary", {}, "Save"), cancel);
    const form = element("form.editing", {}, ...parts, buttons);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#review(toReview(Object.fromEntries(new FormData(form))));
    };
    form.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      this.#close();
    };
    this.#form.replaceChildren(form);
    const first = form.querySelector("input, button");
    first.focus();
    first.select?.();
    return form;
  }

  #move() {
    const degrees = (name) =>
      element("input", { name, type: "number", step: "any", required: true, value: this.object[name].toFixed(7) });
    const form = this.#open(
      [
        faint("Click its true place on the map, or type it."),
        field("Latitude", degrees("lat")),
        field("Longitude", degrees("lon")),
      ],
      ({ lon, lat }) => ({ action: "move", lon: Number(lon), lat: Number(lat) }),
    );
    nextClick(
      () => form.isConnected,
      ({ lng, lat }) => this.#review({ action: "move", lon: lng, lat }),
    );
  }

  #relabel() {
    const { class: name, label } = this.object;
    this.#open(
      [
        field("Class", element("input", { name: "class", list: "classes", placeholder: name })),
        field("Label, if any", element("input", { name: "label", placeholder: label === name ? "" : label })),
      ],
      (given) => ({ action: "relabel", class: given.class || name, label: given.label || null }),
    );
  }

  #annotate() {
    const choices = (id, values) => element("datalist", { id }, ...values.map((value) => new Option(value)));
    const name = localStorage.attribute ?? "condition";
    const form = this.#open(
      [
        field("Attribute", element("input", { name: "name", list: "attributes", required: true, value: name })),
        field("Value, or none to remove it", element("input", { name: "value", list: "conditions" })),
        choices("attributes", Object.keys({ condition: true, ...this.object.attributes })),
        choices("conditions", CONDITIONS),
      ],
      (given) => ({ action: "annotate", attributes: { [(localStorage.attribute = given.name)]: given.value } }),
    );
    form.elements.value.focus();
  }

  #merge() {
    const into = async (other) =>
      (await this.#review({ action: "merge", into: other.id })) && openObject(this.page, other.id);
    const row = (other) =>
      element(
        "button.row",
        { type: "button", onclick: () => into(other) },
        classBadge(other.class),
        element("span.clipped", {}, `${title(other.class)} ${other.id}`),
        element("span.figure", {}, metres(other.distance_m)),
      );
    const { nearby } = this.object;
    this.#open([
      faint(nearby.length ? "It is a duplicate of:" : "No other object stands near it."),
      ...nearby.map(row),
    ]);
  }
}
