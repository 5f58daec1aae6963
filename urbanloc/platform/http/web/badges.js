// The map has no sprite sheet and no glyphs: its symbols and numbers are drawn on canvases.

export const INK = "#11151c";
export const ACCENT = "#ffd60a";
export const PIXEL_RATIO = 3;

// A colour, and strokes on a square of 24.
const CLASSES = new Map(
  Object.entries({
    traffic_sign: ["#ff7a7a", "M12 4l8 14H4zM12 10v3M12 15.5v.1"],
    traffic_light: ["#4ade80", "M8 3.5h8v17H8zM12 7.5v.1M12 12v.1M12 16.5v.1"],
    street_light: ["#fcd34d", "M8 20.5V8a4 4 0 0 1 4-4h4M13 8.5a3 3 0 0 1 6 0zM16 4v1M5 20.5h6"],
    pole: ["#cbd5e1", "M12 3.5v17M6.5 7.5h11M8.5 11.5h7"],
    bench: ["#fb9a4b", "M5.5 6.5h13v4h-13zM4 14.5h16M7 10.5v8M17 10.5v8"],
    trash_can: ["#2dd4bf", "M5 7h14M10 7V4h4v3M7 7l1 13h8l1-13"],
    manhole: ["#b79cff", "M12 4.5a7.5 7.5 0 1 0 .01 0zM9 10h6M9 14h6"],
    catch_basin: ["#60b5ff", "M4.5 6.5h15v11h-15zM9.5 10v4M14.5 10v4"],
    advertisement: ["#f78fd0", "M4.5 5.5h15v9.5h-15zM8.5 15v5M15.5 15v5"],
  }),
);

export const KNOWN_CLASSES = [...CLASSES.keys(), "fire_hydrant", "bollard"];

function look(name) {
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);
  return CLASSES.get(name) ?? [`hsl(${hue}, 75%, 72%)`, "M12 6l6 6-6 6-6-6z"];
}

export const colourOf = (name) => look(name)[0];

/** `paint` draws around the origin, in the middle. */
function drawn(size, paint, height = size) {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: size * PIXEL_RATIO,
    height: height * PIXEL_RATIO,
  });
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.scale(PIXEL_RATIO, PIXEL_RATIO);
  pen.translate(size / 2, height / 2);
  pen.lineCap = pen.lineJoin = "round";
  paint(pen);
  return canvas;
}

function disc(pen, x, y, radius, colour) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fillStyle = colour;
  pen.fill();
}

export function classBadge(name, isConfirmed = false) {
  const [colour, strokes] = look(name);
  return drawn(36, (pen) => {
    disc(pen, 0, 0, 17.5, INK);
    disc(pen, 0, 0, 15.5, colour);
    Object.assign(pen, { strokeStyle: INK, lineWidth: 2.1 });
    if (isConfirmed) {
      disc(pen, 10.5, -10.5, 7.5, INK);
      disc(pen, 10.5, -10.5, 6, "white");
      pen.stroke(new Path2D("M7.5-10.5l2.2 2.2 3.8-4.2"));
    }
    pen.translate(-12, -12);
    pen.stroke(new Path2D(strokes));
  });
}

export function countBadge(text, colour) {
  const radius = 10 + 2.5 * text.length + 3 * /[kM]/.test(text);
  return drawn(2 * Math.ceil(radius) + 10, (pen) => {
    disc(pen, 0, 0, radius + 5, `${colour}40`);
    disc(pen, 0, 0, radius, colour);
    Object.assign(pen, { fillStyle: INK, font: "700 12px Inter, system-ui, sans-serif", textAlign: "center" });
    pen.fillText(text, 0, 4.3);
  });
}

/** A frame, so that an object's badge shows through. One that a person has decided is filled. */
export function entryBadge(colour, isDecided) {
  return drawn(48, (pen) => {
    pen.roundRect(-20, -20, 40, 40, 7);
    Object.assign(pen, { strokeStyle: INK, lineWidth: 7 });
    pen.stroke();
    Object.assign(pen, { strokeStyle: colour, lineWidth: 3.5, fillStyle: `${colour}${isDecided ? "b0" : "20"}` });
    pen.fill();
    pen.stroke();
  });
}

export function removedBadge(name) {
  return drawn(36, (pen) => {
    pen.filter = "grayscale(1) brightness(0.8)";
    pen.drawImage(classBadge(name), -18, -18, 36, 36);
    Object.assign(pen, { filter: "none", strokeStyle: "#ff6b6b", lineWidth: 3 });
    pen.stroke(new Path2D("M-12 12L12-12"));
  });
}

export function streetLabel(name) {
  const font = "600 12px Inter, system-ui, sans-serif";
  const { width } = Object.assign(document.createElement("canvas").getContext("2d"), { font }).measureText(name);
  const paint = (pen) => {
    Object.assign(pen, { font, textAlign: "center", fillStyle: "#dbe4f3", strokeStyle: INK, lineWidth: 3.5 });
    pen.strokeText(name, 0, 4.3, 300);
    pen.fillText(name, 0, 4.3, 300);
  };
  return drawn(Math.min(Math.ceil(width), 300) + 6, paint, 20);
}

/** A dot, with a cone toward the top if its heading is known. */
export function cameraBadge(colour, hasHeading) {
  return drawn(56, (pen) => {
    const fading = pen.createRadialGradient(0, 0, 4, 0, 0, 28);
    fading.addColorStop(0, `${colour}cc`);
    fading.addColorStop(1, `${colour}00`);
    pen.fillStyle = fading;
    if (hasHeading) pen.fill(new Path2D("M0 0L-17-28h34z"));
    disc(pen, 0, 0, 6, INK);
    disc(pen, 0, 0, 4.5, colour);
  });
}
