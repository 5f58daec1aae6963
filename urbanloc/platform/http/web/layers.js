// The base map, orthophoto, buildings, streets, cameras and removed objects, with their switches.
//
// A layer has a `name`, a `show` function, and the `minzoom` below which it has nothing to show. `isIn` says whether a
// region has it, and `follow` is given the region's overview, and the one before, whenever that changes.

import { get, inRegion, url } from "./api.js";
import { byId, toggle } from "./dom.js";
import { openObject } from "./inspect.js";
import { FIRST_ZOOM_OF_POINTS, OVERLAPPING, TiledView, byZoom, onClick } from "./map.js";

const CAMERA = "#7dd3fc";
const BUILDING = "#dbe4f3";
const STREET = "#566178";

const isTilted = (map) => map.getPitch() > 10;
const showLayer = (map, id, isShown) => map.setLayoutProperty(id, "visibility", isShown ? "visible" : "none");
const hasNewInputs = (now, last) => now.sources_version !== last?.sources_version || now.built_at !== last.built_at;

export class Switches {
  constructor(map, layers) {
    Object.assign(this, { map, layers });
    this.chips = layers.map((layer) =>
      toggle(".chip", { checked: !layer.isOffAtFirst, onchange: () => this.#apply() }, layer.name),
    );
    const tilt = toggle(
      ".chip",
      { checked: isTilted(map), onchange: (isOn) => map.easeTo({ pitch: isOn ? 45 : 0 }) },
      "3D",
    );
    map.on("pitchend", () => (tilt.control.checked = isTilted(map)));
    map.on("zoomend", () => this.#apply());
    byId("layers").append(...this.chips, tilt);
  }

  async update(region, last) {
    this.layers.forEach((layer, index) => (this.chips[index].hidden = !(layer.isIn?.(region) ?? true)));
    this.#apply();
    await Promise.all(this.layers.map((layer) => layer.follow?.(region, last)));
    this.#apply();
  }

  #apply() {
    const shown = this.layers.filter((_, index) => !this.chips[index].hidden && this.chips[index].control.checked);
    for (const layer of this.layers) layer.show(shown.includes(layer));
    const names = shown.filter(({ minzoom }) => this.map.getZoom() < minzoom).map(({ name }) => name.toLowerCase());
    Object.assign(byId("zoom-hint"), { hidden: !names.length, textContent: `Zoom in to see: ${names.join(", ")}.` });
  }
}

/** The layer of a view that only an ingest or a build changes. */
function ofInputs(name, minzoom, view, isIn) {
  const follow = (now, last) => last && hasNewInputs(now, last) && view.reload();
  return { name, minzoom, isIn, follow, show: (isShown) => view.show(isShown) };
}

export function addBaseMap({ map }, { tiles, credit }) {
  map.addSource("base", { type: "raster", tiles: [tiles], tileSize: 256, maxzoom: 19 });
  map.addLayer({ id: "base", type: "raster", source: "base", paint: { "raster-brightness-max": 0.6 } }, "squares");
  const show = (isShown) => {
    showLayer(map, "base", isShown);
    Object.assign(byId("base-credit"), { hidden: !isShown || !credit, textContent: credit });
  };
  return { name: "Base map", show };
}

export function addOrthophoto({ map, region }) {
  const follow = async (now, last) => {
    if (!hasNewInputs(now, last)) return;
    const pyramid = now.has_ortho && (await get(inRegion(region, "ortho.json")));
    if (map.getLayer("ortho")) map.removeLayer("ortho").removeSource("ortho");
    if (!pyramid) return;
    const { bounds, minzoom, maxzoom, tileSize } = pyramid;
    const tiles = [url(inRegion(region, "ortho/{z}/{x}/{y}"))];
    map.addSource("ortho", { type: "raster", tiles, bounds, minzoom, maxzoom, tileSize });
    map.addLayer({ id: "ortho", type: "raster", source: "ortho", paint: { "raster-brightness-max": 0.8 } }, "squares");
    layer.minzoom = minzoom - 0.5;
  };
  const show = (isShown) => map.getLayer("ortho") && showLayer(map, "ortho", isShown);
  const layer = { name: "Ortho", isIn: (now) => now.has_ortho, show, follow };
  return layer;
}

export function addBuildings({ map, region }) {
  const options = { query: { region, properties: "height_m" }, colour: BUILDING, minzoom: 15, maxzoom: 17 };
  const view = new TiledView(map, "buildings", options, [
    { id: "footprints", type: "fill", paint: { "fill-color": BUILDING, "fill-opacity": 0.12 } },
    {
      id: "outlines",
      type: "line",
      paint: { "line-color": BUILDING, "line-opacity": 0.75, "line-width": byZoom(15, 0.4, 19, 1.4) },
    },
    {
      id: "blocks",
      type: "fill-extrusion",
      paint: {
        "fill-extrusion-color": "#5d6b86",
        "fill-extrusion-height": ["get", "height_m"],
        "fill-extrusion-opacity": 0,
      },
    },
  ]);
  const raise = () => map.setPaintProperty("blocks", "fill-extrusion-opacity", isTilted(map) ? 0.92 : 0);
  map.on("pitch", raise);
  raise();
  return ofInputs("Buildings", options.minzoom, view, (now) => now.has_buildings);
}

export function addStreets({ map, region }) {
  const options = { query: { region, properties: "name,is_path" }, colour: STREET, minzoom: 13, maxzoom: 16 };
  const width = (road, path) => ["case", ["get", "is_path"], path, road];
  const line = {
    "line-color": STREET,
    "line-opacity": 0.55,
    "line-width": ["interpolate", ["exponential", 1.6], ["zoom"], 13, width(1, 0.4), 21, width(70, 14)],
  };
  const label = {
    "symbol-placement": "line",
    "symbol-spacing": 220,
    "icon-image": ["concat", "street:", ["get", "name"]],
    "icon-rotation-alignment": "map",
    "icon-keep-upright": true,
  };
  const view = new TiledView(map, "streets", options, [
    { id: "streets", type: "line", paint: line, layout: { "line-cap": "round", "line-join": "round" } },
    { id: "street names", type: "symbol", minzoom: 15, filter: ["has", "name"], layout: label },
  ]);
  return ofInputs("Streets", options.minzoom, view, (now) => now.has_streets);
}

export function addCameras(page) {
  const { map, region } = page;
  const options = { query: { region, properties: "heading" }, colour: CAMERA, minzoom: FIRST_ZOOM_OF_POINTS };
  const layout = {
    "icon-image": ["case", ["has", "heading"], `camera:${CAMERA}`, `dot:${CAMERA}`],
    "icon-rotate": ["coalesce", ["get", "heading"], 0],
    "icon-rotation-alignment": "map",
    "icon-size": byZoom(15, 0.15, 18, 0.4, 21, 1),
    ...OVERLAPPING,
  };
  const view = new TiledView(map, "cameras", options, [{ id: "cameras", type: "symbol", layout }]);
  onClick(map, ["cameras"], ([{ id }]) => page.viewer.open(id));
  return ofInputs("Cameras", options.minzoom, view, (now) => now.has_photos);
}

export function addRemoved(page) {
  const options = { query: { region: page.region, properties: "class" }, colour: "#98a2b3" };
  const layout = {
    "icon-image": ["concat", "removed:", ["get", "class"]],
    "icon-size": byZoom(15, 0.25, 19, 0.66, 21, 1),
    ...OVERLAPPING,
  };
  const view = new TiledView(page.map, "removed_objects", options, [{ id: "removed", type: "symbol", layout }]);
  onClick(page.map, ["removed"], ([{ id }]) => openObject(page, id));
  return { name: "Removed", isOffAtFirst: true, show: (isShown) => view.show(isShown), follow: () => view.reload() };
}
