// The photo viewer: any photo with the map's objects drawn in, its drive, and the marking of a missed object.

import { setAddress } from "./address.js";
import { get, getImage, inRegion } from "./api.js";
import { colourOf } from "./badges.js";
import { byId, degrees, element, metres, title, words } from "./dom.js";
import { credit } from "./gallery.js";
import { openObject } from "./inspect.js";
import { Stage } from "./stage.js";

const POSE_SOURCES = { sfm: "SfM", gps: "GPS", mapillary: "Mapillary" };

export class Viewer {
  #dialog = byId("viewer");
  #form = byId("marking");
  #stage = new Stage(byId("stage"), (point) => this.#mark(point));
  #loaded = new Map();
  #wanted;
  #photo;
  #box;
  // While an object is being marked: its point in each photo, and the object that is split, if any.
  #marks;
  #split;

  constructor(page) {
    this.page = page;
    byId("previous").onclick = () => this.#step("previous");
    byId("next").onclick = () => this.#step("next");
    byId("zoom-in").onclick = () => this.#stage.zoomBy(1.5);
    byId("zoom-out").onclick = () => this.#stage.zoomBy(1 / 1.5);
    byId("add").onclick = () => this.#setMarking(true);
    byId("stop-marking").onclick = () => this.#setMarking(false);
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#save();
    };
    this.#dialog.onkeydown = ({ key, shiftKey, altKey, target }) => {
      const direction = { ArrowLeft: "previous", ArrowRight: "next" }[key];
      if (direction && !shiftKey && !altKey && !target.matches("input")) this.#step(direction);
    };
    this.#dialog.onclose = () => this.#dialog.open || setAddress({ photo: (this.#wanted = null) });
  }

  /** `box` is what to look at. With `split`, the second of the two things that this object is gets marked. */
  open(id, { box, split } = {}) {
    this.#loaded.clear();
    this.#stage.clear();
    this.#photo = null;
    this.#dialog.showModal();
    this.#setMarking(Boolean(split), split);
    return this.#show(id, box);
  }

  #load(id) {
    const path = inRegion(this.page.region, `photos/${id}`);
    const read = async (photo) => [photo, photo.has_pixels && (await getImage(`${path}.jpg`).catch((error) => error))];
    if (!this.#loaded.has(id)) this.#loaded.set(id, get(path).then(read));
    return this.#loaded.get(id);
  }

  #step(direction) {
    if (this.#photo?.[direction]) this.#show(this.#photo[direction]);
  }

  async #show(id, box) {
    this.#wanted = id;
    setAddress({ photo: id });
    this.#say("Loading…");
    const [photo, image] = await this.#load(id).catch((error) => [null, error]);
    if (this.#wanted !== id) return;
    if (!photo) return this.#say(image.message, true);
    [this.#photo, this.#box] = [photo, box];
    this.#describe(photo);
    if (image instanceof Image) {
      this.#stage.show(photo, image, box);
      this.#outline();
    } else {
      this.#stage.clear();
      this.#say(image.message ?? "This photo was not downloaded.", true);
    }
    const kept = [id, photo.previous, photo.next].filter(Boolean);
    for (const each of this.#loaded.keys()) if (!kept.includes(each)) this.#loaded.delete(each);
    if (photo.next) this.#load(photo.next).catch(() => this.#loaded.delete(photo.next));
  }

  #describe(photo) {
    const pose = [
      photo.pose_source && `Pose from ${POSE_SOURCES[photo.pose_source] ?? photo.pose_source}`,
      photo.sigma_m != null && `± ${metres(photo.sigma_m)}`,
      photo.heading != null && `heading ${degrees(photo.heading)}`,
      photo.left_out && `left out: ${photo.left_out}`,
    ];
    byId("photo-name").textContent = photo.name;
    byId("photo-credit").replaceChildren(credit(photo), ...pose.filter(Boolean).map((text) => ` · ${text}`));
    for (const direction of ["previous", "next"]) byId(direction).ariaDisabled = !photo[direction];
  }

  #outline() {
    const { objects, image_id: id, is_posed: isPosed } = this.#photo;
    const outline = (object) => {
      const onclick = () => {
        this.#dialog.close();
        openObject(this.page, object.id, { isFlownTo: true });
      };
      const name = title(object.class);
      const properties = {
        tint: colourOf(object.class),
        ariaLabel: `${name} ${object.id}`,
        inert: !!this.#marks,
        onclick,
      };
      return [
        element(`button.outline.${object.is_seen ? "seen" : "projected"}`, properties, element("span", {}, name)),
        object.box,
      ];
    };
    const area = ({ box: [left, top, right, bottom] }) => (right - left) * (bottom - top);
    const mark = this.#marks?.get(id)?.point;
    const pinned = [
      this.#box && [element("div.outline.sought"), this.#box],
      ...objects.toSorted((a, b) => area(b) - area(a)).map(outline),
      mark && [element("div.mark"), [...mark, ...mark]],
    ];
    this.#stage.pin(pinned.filter(Boolean));
    byId("add").hidden = !isPosed || !this.page.reviews.areAllowed || Boolean(this.#marks);
    this.#say(this.#marks ? this.#advice() : "");
  }

  #advice() {
    if (!this.#photo.is_posed) return "This photo has no precise pose, so it cannot be marked.";
    const what = this.#split ? `the second ${words(this.#split.class)}` : "the object";
    if (!this.#marks.size) return `Click the centre of ${what}.`;
    return `Marked in ${this.#marks.size} ${this.#marks.size > 1 ? "photos." : "photo. A mark in another makes it surer."}`;
  }

  #say(text, isError = false) {
    Object.assign(byId("viewer-status"), { textContent: text, className: isError ? "error" : "" });
  }

  #setMarking(isOn, split) {
    [this.#marks, this.#split] = [isOn ? new Map() : null, split];
    this.#form.hidden = !isOn;
    this.#form.elements.class.disabled = this.#form.elements.class.parentElement.hidden = Boolean(split);
    byId("save-marks").disabled = byId("add").hidden = true;
    byId("stage").classList.toggle("marking", isOn);
    byId("stage").focus();
    if (this.#stage.view) this.#outline();
  }

  #mark(point) {
    const { image_id: id, width, height, is_posed: isPosed } = this.#photo;
    if (!this.#marks || !isPosed) return;
    this.#marks.set(id, { point, inPixels: [id, point[0] * width, point[1] * height] });
    byId("save-marks").disabled = false;
    this.#outline();
  }

  async #save() {
    const marks = [...this.#marks.values()].map(({ inPixels }) => inPixels);
    const { reviews } = this.page;
    this.#say("Locating it…");
    byId("save-marks").disabled = true;
    try {
      const { id } = await (this.#split
        ? reviews.send(`objects/${this.#split.id}/reviews`, { action: "split", marks })
        : reviews.send("objects", { class: this.#form.elements.class.value, marks }));
      this.#dialog.close();
      this.page.refresh();
      openObject(this.page, id, { isFlownTo: true });
    } catch (error) {
      this.#say(error.message, true);
      byId("save-marks").disabled = false;
      byId("stage").focus();
    }
  }
}
