// A site, as /v1/site sketches it. Its plane is in metres, to the right and up, and its floors lie side by side.

export class Site {
  constructor(sketch) {
    Object.assign(this, sketch);
    this.shifts = new Map(this.floors.map(({ name, shift }) => [name, shift]));
    // A campus's paths reach far beyond its places.
    const shapes = this.places.length > 1 && !this.metric ? [] : [...this.outline, ...this.paths];
    this.bounds = boundsOf([...shapes, ...this.places.map(({ spots }) => spots)].flatMap(pairs));
  }

  // The point of the plane for a position, a goal or a waypoint. Null if it has none on this kind of site.
  locate({ lat, lon, x, y, floor } = {}) {
    if (this.metric) return x === undefined ? null : [x + (this.shifts.get(floor) ?? 0), y];
    return lat === undefined ? null : [(lon - this.centre[1]) * this.scale[1], (lat - this.centre[0]) * this.scale[0]];
  }
}

export const pairs = (flat) => Array.from({ length: flat.length / 2 }, (_, n) => [flat[2 * n], flat[2 * n + 1]]);

// Left, bottom, right and top.
export function boundsOf(points) {
  const extreme = (pick, axis) => points.reduce((best, point) => pick(best, point[axis]), points[0][axis]);
  return [extreme(Math.min, 0), extreme(Math.min, 1), extreme(Math.max, 0), extreme(Math.max, 1)];
}
