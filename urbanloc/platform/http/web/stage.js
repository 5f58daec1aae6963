// A photo that can be dragged and zoomed, with elements pinned to boxes in it.

import { Flat, Panorama } from "./projections.js";

const CLICK_SLACK_PX = 5;
const KEY_STEP_PX = 40;
const STEPS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOMS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 };

export const centreOf = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];

export class Stage {
  #pinned = [];
  #pointers = new Map();
  #draggedPx = 0;

  /** `onPoint` is given the point of the photo that was clicked, or that was in the middle when Enter was pressed. */
  constructor(node, onPoint) {
    this.node = node;
    const within = ({ clientX, clientY }) => {
      const { left, top } = node.getBoundingClientRect();
      return [clientX - left, clientY - top];
    };
    const point = (at) => {
      const inPhoto = this.view?.toPhoto(at);
      if (inPhoto?.every((value) => value >= 0 && value <= 1)) onPoint(inPhoto);
    };
    node.onpointerdown = (event) => {
      this.#pointers.set(event.pointerId, within(event));
      this.#draggedPx = 0;
    };
    node.onpointermove = (event) => this.#drag(event.pointerId, within(event));
    node.onpointerup = node.onpointercancel = node.onpointerleave = ({ pointerId }) => this.#pointers.delete(pointerId);
    node.addEventListener(
      "click",
      (event) => event.detail && this.#draggedPx > CLICK_SLACK_PX && event.stopPropagation(),
      true,
    );
    node.addEventListener("click", (event) => event.target.closest("button") || point(within(event)));
    node.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400), within(event));
    };
    node.onkeydown = (event) => {
      if (event.key === "Enter" && event.target === node) point(this.view.middle);
      if (event.key in ZOOMS && !event.ctrlKey && !event.metaKey) this.zoomBy(ZOOMS[event.key]);
      if (event.key in STEPS && event.shiftKey) this.view?.pan(...STEPS[event.key].map((step) => KEY_STEP_PX * step));
      this.draw();
    };
    new ResizeObserver(() => this.draw()).observe(node);
  }

  /** A panorama looks at the `box`, or else in the direction that the last one did. */
  show(photo, image, box) {
    const last = this.view;
    this.view = new (photo.panorama ? Panorama : Flat)(this.node, photo, image);
    if (photo.panorama && box) this.view.lookAt(centreOf(box));
    else if (photo.panorama && last?.photo.panorama) {
      const turn = photo.heading == null || last.photo.heading == null ? 0 : last.photo.heading - photo.heading;
      Object.assign(this.view, { yaw: last.yaw + (turn * Math.PI) / 180, pitch: last.pitch, zoom: last.zoom });
    }
  }

  clear() {
    this.view = null;
    this.node.replaceChildren();
  }

  /** Each is an element and its box. */
  pin(pinned) {
    this.#pinned = pinned;
    this.node.replaceChildren(this.view.canvas, ...pinned.map(([node]) => node));
    this.draw();
  }

  zoomBy(factor, point) {
    this.view?.zoomBy(factor, point);
    this.draw();
  }

  draw() {
    if (!this.view || !this.node.clientWidth) return;
    this.view.draw();
    for (const [node, [left, top, right, bottom]] of this.#pinned) {
      const corners = [left, right].flatMap((x) => [top, bottom].map((y) => this.view.toStage([x, y])));
      const [xs, ys] = [0, 1].map((axis) => corners.map((corner) => corner[axis]));
      const [x, y, farX, farY] = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
      node.hidden = !(farX >= 0 && farY >= 0 && x <= this.node.clientWidth && y <= this.node.clientHeight);
      Object.assign(node.style, { left: `${x}px`, top: `${y}px`, width: `${farX - x}px`, height: `${farY - y}px` });
    }
  }

  /** One pointer pans, and two pinch. */
  #drag(id, now) {
    const last = this.#pointers.get(id);
    if (!last || !this.view) return;
    this.#pointers.set(id, now);
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    const other = [...this.#pointers].find(([each]) => each !== id)?.[1];
    this.#draggedPx += apart(now, last);
    if (other) return this.zoomBy(apart(now, other) / apart(last, other) || 1, other);
    this.view.pan(now[0] - last[0], now[1] - last[1]);
    this.draw();
  }
}
