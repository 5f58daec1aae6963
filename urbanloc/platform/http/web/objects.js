// The objects on the map, and the legend that filters them.

import { ACCENT, INK, classBadge, colourOf } from "./badges.js";
import { byId, element, faint, number, title, toggle, withCode } from "./dom.js";
import { openObject } from "./inspect.js";
import { OVERLAPPING, TiledView, byZoom, onClick } from "./map.js";

const FIRST_ZOOM_OF_BADGES = 17;
export const OBJECT_LAYERS = ["object dots", "object badges"];

export class Objects {
  #hidden = new Set();
  #classes = {};

  constructor(page) {
    const { map, region } = page;
    this.map = map;
    const dots = { "circle-radius": byZoom(15, 2.5, 17, 5), "circle-stroke-width": 1, "circle-stroke-color": INK };
    const badges = {
      "icon-image": ["concat", ["get", "status"], ":", ["get", "class"]],
      "icon-size": byZoom(FIRST_ZOOM_OF_BADGES, 0.36, 19, 0.66, 21, 1),
      ...OVERLAPPING,
    };
    this.view = new TiledView(map, "objects", { query: { region, properties: "class,status" }, colour: ACCENT }, [
      { id: "object dots", type: "circle", maxzoom: FIRST_ZOOM_OF_BADGES, paint: dots },
      { id: "object badges", type: "symbol", minzoom: FIRST_ZOOM_OF_BADGES, layout: badges },
    ]);
    const open = ([top, ...others]) =>
      top && openObject(page, top.id, { others: others.map(({ id, properties }) => ({ id, ...properties })) });
    onClick(map, OBJECT_LAYERS, open);
    map.getCanvas().addEventListener("keydown", ({ key }) => key === "Enter" && open(this.#nearestToMiddle()));
  }

  #nearestToMiddle() {
    const metresOff = ({ geometry }) =>
      this.map.getCenter().distanceTo(maplibregl.LngLat.convert(geometry.coordinates));
    const drawn = this.map.queryRenderedFeatures({ layers: OBJECT_LAYERS });
    return drawn.sort((a, b) => metresOff(a) - metresOff(b)).slice(0, 6);
  }

  update(region) {
    const classes = (this.#classes = region.classes);
    const counts = Object.entries(classes).sort(([a, many], [b, more]) => more - many || a.localeCompare(b));
    const colours = counts.flatMap(([name]) => [["==", ["get", "class"], name], colourOf(name)]);
    this.map.setPaintProperty("object dots", "circle-color", colours.length ? ["case", ...colours, "white"] : "white");
    const rows = counts.map(([name, count]) => this.#row(name, count));
    const hint = rows.length ? "Click one on the map to see its photos." : whyNone(region);
    byId("legend").replaceChildren(...rows, faint(...withCode(hint)));
    this.#filter();
  }

  #row(name, count) {
    const onchange = (isShown) => {
      this.#hidden[isShown ? "delete" : "add"](name);
      this.#filter();
    };
    const parts = [
      classBadge(name),
      element("span.clipped", {}, title(name)),
      element("span.figure", {}, number(count)),
    ];
    return toggle(".row", { checked: !this.#hidden.has(name), onchange }, ...parts);
  }

  // The server filters, so that counts are those of the chosen classes too.
  #filter() {
    const all = Object.keys(this.#classes);
    const shown = all.filter((name) => !this.#hidden.has(name));
    const sum = (names) => number(names.reduce((total, name) => total + this.#classes[name], 0));
    byId("total").textContent = shown.length < all.length ? `${sum(shown)} of ${sum(all)}` : sum(all);
    this.view.show(shown.length > 0);
    this.view.reload({ class: shown.length < all.length ? shown : [] });
  }
}

function whyNone({ has_photos: hasPhotos, built_at: builtAt }) {
  if (!hasPhotos) return "None yet. Ingest street photos, and build.";
  return builtAt
    ? "The last build found none in the photos."
    : "The photos are ingested. `urbanloc build` finds their objects.";
}
