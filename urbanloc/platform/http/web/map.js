// The MapLibre map, and what its layers share.

import { askForToken, authorization, url } from "./api.js";
import { PIXEL_RATIO, cameraBadge, classBadge, countBadge, entryBadge, removedBadge, streetLabel } from "./badges.js";
import { byId, toast } from "./dom.js";

export const FIRST_ZOOM_OF_POINTS = 15;

// An image's id is one of these kinds, a colon, and its argument.
const IMAGES = {
  present: (name) => classBadge(name),
  confirmed: (name) => classBadge(name, true),
  count: (colourAndText) => countBadge(colourAndText.slice(7), colourAndText.slice(0, 7)),
  camera: (colour) => cameraBadge(colour, true),
  dot: (colour) => cameraBadge(colour, false),
  entry: (colour) => entryBadge(colour, false),
  decided: (colour) => entryBadge(colour, true),
  removed: removedBadge,
  street: streetLabel,
};

/** Nothing that the map is moved to should lie under a panel. */
function margins() {
  const details = byId("details");
  return innerWidth > 760
    ? { left: 340, right: details.offsetWidth + 38, top: 30, bottom: 30 }
    : { left: 20, right: 20, top: 20, bottom: innerHeight * (details.hidden ? 0.45 : 0.65) };
}

function offsetFromPanels() {
  const { left, right, top, bottom } = margins();
  return [(left - right) / 2, (top - bottom) / 2];
}

export async function createMap(region) {
  const map = new maplibregl.Map({
    container: "map",
    style: {
      version: 8,
      sources: {},
      layers: [{ id: "ground", type: "background", paint: { "background-color": "#171c25" } }],
    },
    bounds: location.hash ? undefined : region.bbox,
    fitBoundsOptions: { padding: margins(), maxZoom: 19 },
    hash: true,
    maxZoom: 22,
    attributionControl: false,
    locale: { "Map.Title": "Map. Enter opens the object that is nearest to its middle." },
    // The token must not reach a base map's host.
    transformRequest: (address) => ({ url: address, headers: address.startsWith(url("/")) ? authorization() : {} }),
  });
  map.addControl(new maplibregl.NavigationControl({ visualizePitch: true }), "bottom-right");
  map.addControl(new maplibregl.ScaleControl(), "bottom-left");
  map.on("error", ({ error, sourceId }) => {
    if (error.message === "AbortError") return; // A reload overtook another.
    console.error(error);
    if (sourceId === "base") toast("The base map could not be loaded.");
    else if (error.status === 401) askForToken();
    else toast("Part of the map could not be loaded.");
  });
  map.on("styleimagemissing", ({ id }) => {
    const [, kind, argument] = id.match(/^(\w+):(.*)$/s);
    const canvas = IMAGES[kind](argument);
    map.addImage(id, canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height), {
      pixelRatio: PIXEL_RATIO,
    });
  });
  handOutClicks(map);
  await map.once("load");
  return map;
}

export const byZoom = (...stops) => ["interpolate", ["linear"], ["zoom"], ...stops];
export const OVERLAPPING = { "icon-allow-overlap": true, "icon-ignore-placement": true };

/** A view's vector tiles. Where they hold counts in place of features, those are drawn in `colour`. */
export class TiledView {
  #layers = [];

  constructor(map, name, { query, colour, minzoom = 0, maxzoom = 20 }, layers) {
    Object.assign(this, { map, name, query });
    map.addSource(name, { type: "vector", tiles: this.#tiles(), minzoom, maxzoom });
    const count = ["get", "count"];
    const inUnits = (unit, suffix) => ["concat", ["round", ["/", count, unit]], suffix];
    const text = ["step", count, ["to-string", count], 1000, inUnits(1e3, "k"), 999_500, inUnits(1e6, "M")];
    const layout = { "icon-image": ["concat", `count:${colour}`, text], ...OVERLAPPING };
    const counts = { id: `${name} counts`, type: "symbol", "source-layer": `${name}_counts`, layout };
    for (const layer of [...layers, counts]) {
      map.addLayer({ source: name, "source-layer": name, ...layer });
      this.#layers.push(layer.id);
    }
    onClick(map, [counts.id], ([{ geometry }]) =>
      map.easeTo({ center: geometry.coordinates, zoom: map.getZoom() + 2 }),
    );
  }

  #tiles() {
    return [url(`/tiles/${this.name}/{z}/{x}/{y}.mvt`, this.query)];
  }

  reload(query = {}) {
    Object.assign(this.query, query);
    this.map.getSource(this.name).setTiles(this.#tiles());
  }

  show(isShown) {
    for (const id of this.#layers) this.map.setLayoutProperty(id, "visibility", isShown ? "visible" : "none");
  }
}

/** GeoJSON that the page draws itself. Returns the function that sets its features. */
export function sketch(map, source, layers) {
  const collection = (features) => ({ type: "FeatureCollection", features });
  map.addSource(source, { type: "geojson", data: collection([]) });
  for (const layer of layers) map.addLayer({ source, ...layer });
  return (features) => map.getSource(source).setData(collection(features));
}

export const feature = (type, coordinates, properties = {}) => ({
  type: "Feature",
  geometry: { type, coordinates },
  properties,
});

const clickable = new Map();
let picking;

/** A click goes to the topmost of all such layers, with its group's features under the pointer. */
export function onClick(map, layers, handle) {
  for (const layer of layers) clickable.set(layer, handle);
}

/** For as long as `isWanted`, a click on the map gives its position and selects nothing. */
export function nextClick(isWanted, take) {
  picking = { isWanted, take };
}

function handOutClicks(map) {
  const under = ({ x, y }) =>
    map.queryRenderedFeatures(
      [
        [x - 3, y - 3],
        [x + 3, y + 3],
      ],
      { layers: [...clickable.keys()] },
    );
  map.on("mousemove", ({ point }) => {
    map.getCanvas().style.cursor = picking?.isWanted() ? "crosshair" : under(point).length ? "pointer" : "";
  });
  map.on("click", ({ point, lngLat }) => {
    if (picking?.isWanted()) return picking.take(lngLat.wrap());
    const found = under(point);
    const handler = clickable.get(found[0]?.layer.id);
    if (!handler) return;
    handler(found.filter(({ layer }) => clickable.get(layer.id) === handler));
    const { right, bottom } = margins();
    const isCovered = point.x > innerWidth - right || point.y > innerHeight - bottom;
    if (isCovered && !map.isMoving()) map.easeTo({ center: lngLat, offset: offsetFromPanels() });
  });
}

const closeUp = (map, center) => ({ center, offset: offsetFromPanels(), zoom: Math.max(map.getZoom(), 18.5) });

export const flyTo = (map, center) => map.flyTo({ ...closeUp(map, center), duration: 900 });

/** Goes there at once, which loads no tiles on the way. */
export const panTo = (map, center) => map.easeTo({ ...closeUp(map, center), duration: 0 });
