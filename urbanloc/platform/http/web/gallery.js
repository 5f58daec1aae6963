// Photos as crops with their credit. Each opens in the viewer.

import { getImage, inRegion } from "./api.js";
import { day, element, faint, number } from "./dom.js";

const PHOTOS_AT_ONCE = 4;
const REMEMBERED_CROPS = 120;

const crops = new Map();

/** Asking for a crop ahead of time makes it appear at once. */
function crop(region, { image_id: id, box }) {
  const key = `${id} ${box}`;
  if (!crops.has(key)) {
    const loading = getImage(inRegion(region, `photos/${id}.jpg`), box ? { box: box.join() } : {});
    crops.set(key, loading);
    loading.catch(() => crops.delete(key));
    if (crops.size > REMEMBERED_CROPS) crops.delete(crops.keys().next().value);
  }
  return crops.get(key);
}

export function prefetch(region, photos, atOnce = PHOTOS_AT_ONCE) {
  const first = photos.slice(0, atOnce).filter((photo) => photo.has_pixels);
  return Promise.allSettled(first.map((photo) => crop(region, photo)));
}

export function gallery(page, photos, { empty, atOnce = PHOTOS_AT_ONCE }) {
  const box = element("div.photos", {}, !photos.length && faint(empty));
  const extend = (from) => {
    const next = from + atOnce;
    const figures = photos.slice(from, next).map((photo) => figure(page, photo));
    const more = box.querySelector(":scope > button");
    box.append(...figures);
    if (more) figures[0].querySelector("button, a")?.focus();
    more?.remove();
    if (next >= photos.length) return;
    box.append(
      element("button.secondary", { onclick: () => extend(next) }, `More photos (${number(photos.length - next)})`),
    );
  };
  extend(0);
  return box;
}

function figure(page, photo) {
  let picture = element("div.picture", {}, "Not downloaded");
  if (photo.has_pixels) {
    const onclick = () => page.viewer.open(photo.image_id, { box: photo.box });
    const name = `photo ${photo.image_id} ${photo.box}`;
    picture = element("button.picture.waiting", { name, ariaLabel: `Open the photo ${photo.name}`, onclick });
    crop(page.region, photo)
      .then(
        (image) => Object.assign(image, { alt: "" }),
        (error) => error.message,
      )
      .then((content) => {
        picture.classList.remove("waiting");
        picture.append(content);
      });
  }
  return element("figure", {}, picture, element("figcaption", {}, credit(photo)));
}

/** Mapillary's licence asks for the author, the licence and a link to the image. */
export function credit(photo) {
  const text = [day(photo.captured_at) ?? photo.name, photo.author, photo.licence].filter(Boolean).join(" · ");
  if (!photo.mapillary_id) return text;
  const href = `https://www.mapillary.com/app/?${new URLSearchParams({ pKey: photo.mapillary_id })}`;
  return element("a", { href, target: "_blank", rel: "noopener" }, `${text} · Mapillary`);
}
