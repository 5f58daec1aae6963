// Sends reviews, each with the reviewer's name and the note that was typed for it.

import { inRegion, post } from "./api.js";
import { byId, element, field } from "./dom.js";

export class Reviews {
  #sent = Promise.resolve();
  #subject = 0;

  /** `holder` is the token's. One without a name asks for the reviewer's, which the browser remembers. */
  constructor(region, holder) {
    this.region = region;
    this.areAllowed = holder.role !== "viewer";
    this.note = element("input", { name: "note", maxLength: 2000, autocomplete: "off" });
    this.note.onkeydown = ({ key }) => key === "Enter" && byId("details").focus();
    const name = element("input", { name: "reviewer", maxLength: 100, value: localStorage.reviewer ?? "" });
    name.oninput = () => (localStorage.reviewer = name.value);
    name.onkeydown = this.note.onkeydown;
    this.name = holder.name ? null : name;
    this.fields = element("div.signature", {}, field("Note", this.note), this.name && field("Your name", name));
  }

  /** A note that was typed for one thing must not be sent with the review of the next. */
  startAfresh() {
    this.#subject += 1;
    this.note.value = "";
  }

  /** They reach the server in the order that they were made. A refused one gets its note back. */
  send(path, review = {}) {
    const [subject, note] = [this.#subject, this.note.value.trim()];
    const signed = { ...review, reviewer: this.name?.value.trim() || null, note: note || null };
    this.note.value = "";
    const reply = this.#sent.then(() => post(inRegion(this.region, path), {}, signed));
    this.#sent = reply.catch(() => subject === this.#subject && (this.note.value ||= note));
    return reply;
  }

  undo({ review }) {
    return this.send(`reviews/${review}/undo`);
  }

  /** Settles once all that were sent have been answered. */
  saved() {
    return this.#sent;
  }
}
