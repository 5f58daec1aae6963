// The register's entries on the map, as squares in the colour of their status.

import { byId, element } from "./dom.js";
import { FIRST_ZOOM_OF_POINTS, OVERLAPPING, TiledView, byZoom, onClick } from "./map.js";
import { openEntry } from "./questions.js";

const GROUPS = [
  ["Agrees", "#3ddc97", ["matched"]],
  ["Disagrees", "#ff8585", ["missing", "other_class", "displaced", "not_seen_again"]],
  ["Unsure", "#ffc061", ["unverified", "uncertain"]],
  ["Not seen", "#98a2b3", ["not_looked_at"]],
];

export const colourOfStatus = (status) => GROUPS.find(([, , statuses]) => statuses.includes(status))?.[1];

export function addRegister(page) {
  const status = GROUPS.flatMap(([, , statuses]) => statuses);
  const query = { region: page.region, register: "own", status, properties: "status,decision" };
  const colour = ["match", ["get", "status"], ...GROUPS.flatMap(([, colour, names]) => [names, colour]), "#ffffff"];
  const layout = {
    "icon-image": ["concat", ["case", ["has", "decision"], "decided:", "entry:"], colour],
    "icon-size": byZoom(15, 0.15, 17, 0.38, 19, 0.7, 21, 1.05),
    ...OVERLAPPING,
  };
  const options = { query, colour: GROUPS[0][1], minzoom: FIRST_ZOOM_OF_POINTS };
  const view = new TiledView(page.map, "asset_matches", options, [{ id: "entries", type: "symbol", layout }]);
  onClick(page.map, ["entries"], ([{ id }]) => openEntry(page, id));
  byId("register-key").append(...GROUPS.map(([name, tint]) => element("span.key", { tint }, name)));
  return {
    name: "Register",
    minzoom: options.minzoom,
    isIn: (region) => region.has_register,
    show: (isShown) => {
      view.show(isShown);
      byId("register-key").hidden = !isShown;
    },
    follow: () => view.reload(),
  };
}
