// The two ways to show a photo on a stage. Points of the photo are fractions of its size, and those of the stage pixels.

import { element } from "./dom.js";

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

class Projection {
  zoom = 1;

  constructor(stage, photo, image) {
    Object.assign(this, { stage, photo, image });
  }

  get middle() {
    return [this.stage.clientWidth / 2, this.stage.clientHeight / 2];
  }

  fit(canvas) {
    const [width, height] = this.middle.map((half) => Math.round(2 * half * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  }

  /** What is under the point stays there. */
  zoomBy(factor, point = this.middle) {
    const under = this.toPhoto(point);
    this.zoom = clamp(this.zoom * factor, this.leastZoom, 16);
    const now = this.toStage(under);
    this.pan(point[0] - now[0], point[1] - now[1]);
  }
}

export class Flat extends Projection {
  canvas = element("canvas");
  leastZoom = 1;
  #centre = [0.5, 0.5];

  get #size() {
    const { width, height } = this.photo;
    const scale = this.zoom * Math.min(this.stage.clientWidth / width, this.stage.clientHeight / height);
    return [scale * width, scale * height];
  }

  toStage(point) {
    return point.map((value, axis) => this.middle[axis] + (value - this.#centre[axis]) * this.#size[axis]);
  }

  toPhoto(point) {
    return point.map((value, axis) => this.#centre[axis] + (value - this.middle[axis]) / this.#size[axis]);
  }

  pan(...steps) {
    this.#centre = steps.map((step, axis) => {
      const half = Math.min(this.middle[axis] / this.#size[axis], 0.5);
      return clamp(this.#centre[axis] - step / this.#size[axis], half, 1 - half);
    });
  }

  draw() {
    this.fit(this.canvas);
    const pen = this.canvas.getContext("2d");
    pen.reset();
    pen.imageSmoothingQuality = "high";
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.drawImage(this.image, ...this.toStage([0, 0]), ...this.#size);
  }
}

const VERTEX_SHADER = "attribute vec2 corner; varying vec2 at; void main() { gl_Position = vec4(at = corner, 0, 1); }";
const FRAGMENT_SHADER = `
  precision highp float;
  uniform sampler2D photo;
  uniform vec4 lens, view;
  varying vec2 at;
  void main() {
    vec2 plane = vec2(at.x, -at.y) * view.zw;
    float down = plane.y * cos(view.y) + sin(view.y), ahead = cos(view.y) - plane.y * sin(view.y);
    vec2 angles = vec2(view.x + atan(plane.x, ahead), atan(down, length(vec2(plane.x, ahead))));
    angles.x = mod(angles.x + radians(180.), radians(360.)) - radians(180.);
    vec2 point = lens.xy * angles + lens.zw;
    gl_FragColor = distance(point, clamp(point, 0., 1.)) < 1e-4 ? texture2D(photo, point) : vec4(0);
  }`;

let sphere;

/** A browser allows only a few WebGL contexts, so all panoramas share one. */
function openSphere() {
  const gl = element("canvas").getContext("webgl");
  const program = gl.createProgram();
  for (const [kind, source] of [
    [gl.VERTEX_SHADER, VERTEX_SHADER],
    [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
  ]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.bufferData(gl.ARRAY_BUFFER, new Float32Array([-1, -1, 3, -1, -1, 3]), gl.STATIC_DRAW);
  gl.vertexAttribPointer(0, 2, gl.FLOAT, false, 0, 0);
  gl.enableVertexAttribArray(0);
  gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
  for (const axis of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, axis, gl.CLAMP_TO_EDGE);
  return { gl, set: (name, values) => gl.uniform4fv(gl.getUniformLocation(program, name), values) };
}

/** An equirectangular photo, seen through a pinhole camera. Its `yaw` is to the right, and its `pitch` downward. */
export class Panorama extends Projection {
  leastZoom = 0.6;
  yaw = 0;
  pitch = 0;

  constructor(stage, photo, image) {
    super(stage, photo, image);
    const { gl } = (sphere ??= openSphere());
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, image);
    this.canvas = gl.canvas;
    this.lens = photo.panorama.map((value, index) => value / (index % 2 ? photo.height : photo.width));
  }

  /** At first, the stage's longer side spans 90 degrees. */
  get #focal() {
    return this.zoom * Math.max(...this.middle);
  }

  #angles(point) {
    return point.map((value, axis) => (value - this.lens[axis + 2]) / this.lens[axis]);
  }

  lookAt(point) {
    [this.yaw, this.pitch] = this.#angles(point);
  }

  /** NaN for a point behind the viewer. */
  toStage(point) {
    const [yaw, pitch] = this.#angles(point);
    const [right, level] = [Math.sin(yaw - this.yaw) * Math.cos(pitch), Math.cos(yaw - this.yaw) * Math.cos(pitch)];
    const down = Math.sin(pitch) * Math.cos(this.pitch) - level * Math.sin(this.pitch);
    const ahead = Math.sin(pitch) * Math.sin(this.pitch) + level * Math.cos(this.pitch);
    return [right, down].map((value, axis) => (ahead > 0.05 ? this.middle[axis] + (this.#focal * value) / ahead : NaN));
  }

  toPhoto(point) {
    const [right, below] = point.map((value, axis) => (value - this.middle[axis]) / this.#focal);
    const down = below * Math.cos(this.pitch) + Math.sin(this.pitch);
    const ahead = Math.cos(this.pitch) - below * Math.sin(this.pitch);
    const yaw = this.yaw + Math.atan2(right, ahead);
    const angles = [Math.atan2(Math.sin(yaw), Math.cos(yaw)), Math.atan2(down, Math.hypot(right, ahead))];
    return angles.map((angle, axis) => this.lens[axis] * angle + this.lens[axis + 2]);
  }

  pan(right, down) {
    this.yaw -= right / this.#focal;
    this.pitch = clamp(this.pitch - down / this.#focal, -Math.PI / 2, Math.PI / 2);
  }

  draw() {
    const { gl, set } = sphere;
    this.fit(this.canvas);
    gl.viewport(0, 0, this.canvas.width, this.canvas.height);
    set("lens", this.lens);
    set("view", [this.yaw, this.pitch, ...this.middle.map((half) => half / this.#focal)]);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }
}
