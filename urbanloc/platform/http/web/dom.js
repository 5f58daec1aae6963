// Every element is made here, and strings only ever become text nodes, so users' text cannot become markup.

export const byId = (id) => document.getElementById(id);

/** `element("p.faint", {title: "…"}, "text", child)`. `tint` sets the CSS variable, and false children are left out. */
export function element(selector, { tint, list, ...properties } = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  if (tint) made.style.setProperty("--tint", tint);
  if (list) made.setAttribute("list", list);
  made.append(...children.filter(Boolean));
  return made;
}

export const faint = (...children) => element("p.faint", {}, ...children);
export const waiting = (text) => element("p.faint.waiting", {}, text);
export const heading = (text) => element("h2", {}, text);
export const field = (text, input) => element("label.field", {}, element("span", {}, text), input);

/** In the details panel, its `key` presses it. */
export function button(style, text, key, onclick) {
  const hint = key && element("kbd", { ariaHidden: true }, key);
  return element(`button.${style}`, { name: key || text, ariaKeyShortcuts: key || null, onclick }, text, hint);
}

/** Folds a panel down to its header. */
export function foldButton(panel) {
  const made = element("button.icon.fold", { ariaLabel: "Show or fold the panel" });
  const describe = () => (made.ariaExpanded = !panel.classList.contains("folded"));
  made.onclick = () => describe(panel.classList.toggle("folded"));
  describe();
  return made;
}

/** Text in which commands stand between backticks. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

/** Its first sentence is the cause, and the others say what to do. */
export function failure({ message }) {
  const [cause, ...advice] = message.split(/(?<=\.)\s+(?=[A-Z])/).map(withCode);
  return element("div.failure", {}, element("p.error", {}, ...cause), ...advice.map((parts) => faint(...parts)));
}

export function toggle(selector, { checked, tint, onchange }, ...children) {
  const input = element("input", { type: "checkbox", checked, onchange: () => onchange(input.checked) });
  return element(`label${selector}`, { tint }, input, ...children);
}

let hideToast;

export function toast(message) {
  Object.assign(byId("toast"), { textContent: message, hidden: false });
  clearTimeout(hideToast);
  hideToast = setTimeout(() => (byId("toast").hidden = true), 6000);
}

export const number = (value) => value.toLocaleString("en");
export const metres = (value) => value != null && `${value.toFixed(Math.abs(value) < 10 ? 2 : 1)} m`;
export const degrees = (value) => value != null && `${Math.round(value) || 0}°`;
export const day = (time) => time && new Date(time).toLocaleDateString("en-GB", { dateStyle: "medium" });
export const moment = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
export const position = (lon, lat) => `${lat.toFixed(6)}, ${lon.toFixed(6)}`;
export const words = (name) => name.replaceAll("_", " ");
export const title = (name) => words(name).replace(/^./, (first) => first.toUpperCase());
