// Requests to the server, with the token. It is kept for as long as the browser's tab is open.

import { byId } from "./dom.js";

function takeTokenFromLink() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (!given) return false;
  sessionStorage.token = given;
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

takeTokenFromLink();
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());

export const hasToken = () => /^[ -~]+$/.test(sessionStorage.token ?? "");
export const authorization = () => ({ Authorization: `Bearer ${sessionStorage.token}` });

/** The page loads again with the new token, so the promise never settles. */
export function askForToken() {
  const dialog = byId("sign-in");
  byId("notice").hidden = true;
  byId("refused").hidden = !hasToken();
  dialog.oncancel = (event) => event.preventDefault();
  dialog.onclose = () => dialog.showModal(); // A browser heeds a second Escape whatever the page says.
  dialog.onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.token = byId("token").value.trim();
    location.reload();
  };
  dialog.showModal();
  return new Promise(() => {});
}

/** An array in the query repeats its parameter. */
export function url(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return location.origin + path + (pairs.length ? `?${new URLSearchParams(pairs)}` : "");
}

export const inRegion = (region, path) => `/regions/${encodeURIComponent(region)}/${path}`;

async function request(address, options = {}) {
  const reply = await fetch(address, { ...options, headers: { ...authorization(), ...options.headers } }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.status === 401) return askForToken();
  if (reply.ok) return reply;
  const { detail } = await reply.json().catch(() => ({}));
  const plain = reply.status === 413 ? "It is larger than the server accepts." : `The server answered ${reply.status}.`;
  throw Object.assign(new Error(detail ?? plain), { status: reply.status });
}

export const get = async (path, query) => (await request(url(path, query))).json();

export async function post(path, query, body) {
  const asJson = { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const reply = await request(url(path, query), { method: "POST", ...(body instanceof Blob ? { body } : asJson) });
  return reply.status === 204 ? null : reply.json();
}

/** An `img` cannot send the token itself. */
export async function getImage(path, query) {
  const image = new Image();
  image.src = URL.createObjectURL(await (await request(url(path, query))).blob());
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}
