// What recent builds found to have changed: rings on the map, and a list.

import { get } from "./api.js";
import { classBadge } from "./badges.js";
import { byId, element, faint, failure, number, title, toggle } from "./dom.js";
import { openObject } from "./inspect.js";
import { TiledView, byZoom, flyTo, onClick } from "./map.js";
import { openChange } from "./questions.js";

const COLOURS = { appeared: "#3ddc97", moved: "#ffa94d", gone: "#ff6b6b", found: "#74c0fc" };
const LISTED = 50;

export class Changes {
  // Newly found objects are news of the survey, not of the street.
  #shown = new Set(["appeared", "moved", "gone"]);
  #updates = 0;

  constructor(page) {
    const { map, region } = (this.page = page);
    const colour = ["match", ["get", "change"], ...Object.entries(COLOURS).flat(), "white"];
    const paint = {
      "circle-radius": byZoom(15, 6, 18, 14, 21, 23),
      "circle-color": colour,
      "circle-opacity": 0.3,
      "circle-stroke-width": 2,
      "circle-stroke-color": colour,
    };
    const options = { query: { region, properties: "change,object_id", ...this.#filters() }, colour: COLOURS.moved };
    this.view = new TiledView(map, "object_changes", options, [{ id: "changes", type: "circle", paint }]);
    map.setPaintProperty("object_changes counts", "icon-translate", [20, -20]);
    map.setLayoutProperty("object_changes counts", "icon-size", 0.8);
    onClick(map, ["changes"], ([{ id, properties }]) => this.#open(id, properties));
    byId("period").onchange = () => this.update();
  }

  #filters() {
    return {
      datetime: `${new Date(Date.now() - byId("period").value * 86_400_000).toISOString()}/..`,
      change: [...this.#shown],
    };
  }

  async update() {
    const [turn, filters] = [++this.#updates, this.#filters()];
    this.view.show(this.#shown.size > 0);
    this.view.reload(filters);
    const read = async (change) => ({
      change,
      ...(await get("/collections/object_changes/items", {
        ...filters,
        region: this.page.region,
        change,
        limit: LISTED,
      })),
    });
    const parts = await Promise.all(Object.keys(COLOURS).map(read)).then(
      (pages) => this.#describe(pages),
      (error) => [failure(error)],
    );
    if (turn === this.#updates) byId("changes").replaceChildren(...parts);
  }

  #describe(pages) {
    const some = pages.filter((page) => page.numberReturned);
    if (!some.length) return [faint("Nothing appeared, moved or went.")];
    const listed = some.filter(({ change }) => this.#shown.has(change));
    const rows = listed.flatMap((page) => page.features.map((each) => this.#row(each)));
    const hasMore = listed.some((page) => page.numberMatched !== page.numberReturned);
    const list = element(
      "div.scrolling",
      {},
      ...rows,
      hasMore && faint(`The first ${LISTED} of each kind. The map shows all.`),
    );
    return [element("div.chips", {}, ...some.map((page) => this.#chip(page))), list];
  }

  #chip({ change, numberMatched }) {
    const onchange = (isShown) => {
      this.#shown[isShown ? "add" : "delete"](change);
      this.update();
    };
    const text = `${numberMatched ? number(numberMatched) : "Many"} ${change}`;
    return toggle(".chip", { checked: this.#shown.has(change), tint: COLOURS[change], onchange }, text);
  }

  #open(id, { change, object_id: object }) {
    return change === "found" ? openObject(this.page, object) : openChange(this.page, id);
  }

  #row({ id, geometry, properties }) {
    const onclick = () => {
      this.#open(id, properties);
      flyTo(this.page.map, geometry.coordinates);
    };
    const parts = [
      classBadge(properties.class),
      element("span.clipped", {}, title(properties.class)),
      element("span.figure", {}, properties.change),
    ];
    return element("button.row", { tint: COLOURS[properties.change], onclick }, ...parts);
  }
}
