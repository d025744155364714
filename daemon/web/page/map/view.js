// Which part of the site's plane is in sight, and the drags, pinches, wheel turns, keys and taps that change it.

import { distance, isStill } from "./canvas.js";

const TAP = 6, STEP = 80; // pixels that a finger may slip, and that an arrow key moves
const INSET = { side: 36, top: 40, bottom: 64 }; // pixels that are left for labels and the legend
const FLIGHT = 450; // milliseconds
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class View {
  x = 0; // the point in the middle
  y = 0;
  pixels = 1; // in a metre
  changes = 0;
  isSteered = false; // whether the reader has moved the view since the page last did
  #home = [0, 0, 0, 0];
  #framed = null; // the arguments of the latest `frame`, which a resizing repeats
  #flight = null;
  #pointers = new Map();
  #travelled = 0;

  constructor(surface, onTap) {
    const spot = (event) => [event.offsetX, event.offsetY];
    this.surface = surface;
    new ResizeObserver(() => this.#resize()).observe(surface);
    surface.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / (event.deltaMode ? 20 : 400)), spot(event));
    });
    surface.onkeydown = ({ key }) => {
      if (key in ARROWS) this.#pan(...ARROWS[key].map((sign) => sign * STEP));
      if ("+=-".includes(key)) this.zoom(key === "-" ? 1 / 1.6 : 1.6);
    };
    surface.onpointerdown = (event) => {
      surface.setPointerCapture(event.pointerId);
      this.#travelled = this.#pointers.size ? Infinity : 0;
      this.#pointers.set(event.pointerId, spot(event));
    };
    surface.onpointermove = (event) => this.#drag(event.pointerId, spot(event));
    surface.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    surface.onpointerup = (event) => {
      if (this.#pointers.delete(event.pointerId) && this.#travelled < TAP) onTap(spot(event));
    };
  }

  // Takes a site's bounds. The view stays as it is if they are the same as before.
  use(bounds) {
    if (String(bounds) !== String(this.#home)) {
      this.#home = bounds;
      this.showAll();
    }
    this.#resize();
  }

  showAll() {
    this.frame(this.#home, 1);
  }

  // Flies to some bounds, and magnifies the whole site by `most` at most.
  frame(bounds, most) {
    Object.assign(this, { isSteered: false });
    this.#framed = [bounds, most];
    this.#flyTo(this.#target(bounds, most));
  }

  keepInSight(point) {
    const [x, y] = this.at(point), margin = INSET.side / 2;
    const isInside = x > margin && x < this.width - margin && y > margin && y < this.height - INSET.bottom + margin;
    if (!isInside && !this.isSteered && !this.#flight) this.frame([...point, ...point], this.pixels / this.#fitting(this.#home));
  }

  // Goes on with a flight, if there is one.
  advance(now) {
    if (!this.#flight) return;
    const { from, to, began } = this.#flight, share = isStill.matches ? 1 : Math.min(Math.max(now - began, 0) / FLIGHT, 1);
    for (const key in to) this[key] = from[key] + (to[key] - from[key]) * share * share * (3 - 2 * share);
    if (share === 1) this.#flight = null;
    this.changes++;
  }

  zoom(factor, [x, y] = [this.width / 2, this.height / 2]) {
    const whole = this.#fitting(this.#home), pixels = Math.min(Math.max(this.pixels * factor, whole / 20), Math.max(whole * 8, 12));
    const shift = 1 - pixels / this.pixels;
    this.pixels = pixels;
    this.#pan((x - this.width / 2) * shift, (y - this.height / 2) * shift);
  }

  // The pixel of a point of the plane.
  at([x, y]) {
    return [this.width / 2 + (x - this.x) * this.pixels, this.height / 2 - (y - this.y) * this.pixels];
  }

  holds([x, y]) {
    return x >= 0 && y >= 0 && x <= this.width && y <= this.height;
  }

  #fitting([left, bottom, right, top]) {
    const across = Math.max(this.width - 2 * INSET.side, 40), down = Math.max(this.height - INSET.top - INSET.bottom, 40);
    return Math.min(across / Math.max(right - left, 1), down / Math.max(top - bottom, 1));
  }

  #target(bounds, most) {
    const [left, bottom, right, top] = bounds, pixels = Math.min(this.#fitting(bounds), most * this.#fitting(this.#home));
    return { x: (left + right) / 2, y: (bottom + top) / 2 - (INSET.bottom - INSET.top) / 2 / pixels, pixels };
  }

  #flyTo(to) {
    this.#flight = { from: { x: this.x, y: this.y, pixels: this.pixels }, to, began: performance.now() };
  }

  #resize() {
    Object.assign(this, { width: this.surface.clientWidth, height: this.surface.clientHeight, changes: this.changes + 1 });
    if (!this.#framed) return;
    this.#flight = null;
    Object.assign(this, this.#target(...this.#framed));
  }

  #pan(dx, dy) {
    this.x -= dx / this.pixels;
    this.y += dy / this.pixels;
    this.#flight = this.#framed = null;
    Object.assign(this, { isSteered: true, changes: this.changes + 1 });
  }

  #drag(id, to) {
    const from = this.#pointers.get(id), other = [...this.#pointers].find(([each]) => each !== id)?.[1];
    if (!from) return;
    this.#pointers.set(id, to);
    this.#travelled += distance(from, to);
    if (other) this.zoom(distance(to, other) / (distance(from, other) || 1), other);
    else if (this.#travelled >= TAP) this.#pan(to[0] - from[0], to[1] - from[1]);
  }
}
