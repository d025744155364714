// Which part of the site is in sight, and the drags, pinches, wheel turns and taps that change it.

const TAP = 6; // pixels that a finger may slip

export class View {
  changes = 0;
  #pointers = new Map();
  #travelled = 0;

  constructor(surface, site, onTap) {
    Object.assign(this, { surface, site });
    this.fit();
    new ResizeObserver(() => (this.isMoved ? this.#measure() : this.fit())).observe(surface);
    surface.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / (event.deltaMode ? 20 : 400)), [event.offsetX, event.offsetY]);
    });
    surface.onpointerdown = (event) => {
      surface.setPointerCapture(event.pointerId);
      this.#travelled = this.#pointers.size ? Infinity : 0;
      this.#pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    };
    surface.onpointermove = (event) => this.#drag(event.pointerId, [event.offsetX, event.offsetY]);
    surface.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    surface.onpointerup = (event) => {
      if (this.#pointers.delete(event.pointerId) && this.#travelled < TAP) onTap([event.offsetX, event.offsetY]);
    };
  }

  // Shows every place, or all the paths if there is only one or the site is in metres.
  fit() {
    this.#measure();
    const { places, paths, frame } = this.site;
    const flat = places.length > 1 && !frame.metric ? places.flatMap((place) => place.spots) : paths.flat();
    const [north, east] = [0, 1].map((axis) => flat.filter((_, n) => n % 2 === axis).sort((a, b) => a - b));
    const span = (axis) => Math.max(axis.at(-1) - axis[0], 5), middle = (axis) => (axis[0] + axis.at(-1)) / 2;
    this.pixels = this.fitted = 0.86 * Math.min(this.width / span(east), this.height / span(north));
    Object.assign(this, { north: middle(north), east: middle(east), isMoved: false });
  }

  zoom(factor, [x, y] = [this.width / 2, this.height / 2]) {
    const pixels = Math.min(Math.max(this.pixels * factor, this.fitted / 20), Math.max(this.fitted * 8, 12));
    const shift = 1 / this.pixels - 1 / pixels;
    this.east += (x - this.width / 2) * shift;
    this.north -= (y - this.height / 2) * shift;
    Object.assign(this, { pixels, isMoved: true, changes: this.changes + 1 });
  }

  reveal(position) {
    const [x, y] = this.at(position);
    if (!this.holds([x, y])) this.#pan(this.width / 2 - x, this.height / 2 - y);
  }

  // Takes a latitude and a longitude, or a point of a site in metres. Its floors lie side by side.
  at({ lat, lon, x, y, floor }) {
    const { centre, scale, frame } = this.site;
    if (x !== undefined) {
      const east = x - frame.origin[0] + Math.max(frame.floors.indexOf(floor), 0) * frame.floor_pitch;
      [lat, lon] = [y - frame.origin[1], east].map((metres) => (metres * frame.zoom) / scale[0]);
    }
    return this.atMetres((lat - centre[0]) * scale[0], (lon - centre[1]) * scale[1]);
  }

  atMetres(north, east) {
    return [this.width / 2 + (east - this.east) * this.pixels, this.height / 2 - (north - this.north) * this.pixels];
  }

  // The pixels in one real metre.
  get metre() {
    return this.pixels * this.site.frame.zoom;
  }

  holds([x, y]) {
    return x >= 0 && y >= 0 && x <= this.width && y <= this.height;
  }

  #measure() {
    Object.assign(this, { width: this.surface.clientWidth, height: this.surface.clientHeight, changes: this.changes + 1 });
  }

  #pan(dx, dy) {
    this.east -= dx / this.pixels;
    this.north += dy / this.pixels;
    Object.assign(this, { isMoved: true, changes: this.changes + 1 });
  }

  #drag(id, to) {
    const from = this.#pointers.get(id), other = [...this.#pointers].find(([each]) => each !== id)?.[1];
    if (!from) return;
    this.#pointers.set(id, to);
    this.#travelled += distance(from, to);
    if (other) this.zoom(distance(to, other) / (distance(from, other) || 1), other);
    else this.#pan(to[0] - from[0], to[1] - from[1]);
  }
}

export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
