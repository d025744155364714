// Draws what stands still: a campus's paths, a floor plan's corridors or an open floor's walls, and the places.

import { pairs } from "../site.js";
import { colour, disc } from "./canvas.js";

const CORRIDOR = 1.6, FLOOR_MARGIN = 0.07; // metres wide, and a share of a floor's longer side
const SPOT = 7.7; // metres; the radius of the discs that cover a place's outline

export class Ground {
  constructor(site) {
    this.site = site;
    this.paths = shapeOf(site.paths);
    this.outline = shapeOf(site.outline, true);
    this.spots = site.places.filter(({ radius }) => !radius).map(({ spots }) => pairs(spots));
  }

  draw(context, view) {
    const { site } = this, inMetres = (draw) => {
      context.save();
      context.translate(...view.at([0, 0]));
      context.scale(view.pixels, -view.pixels);
      draw(1 / view.pixels);
      context.restore();
    };
    this.#floors(context, view);
    inMetres((pixel) => {
      Object.assign(context, { fillStyle: colour("floor"), strokeStyle: colour("wall"), lineWidth: 1.5 * pixel });
      context.fill(this.outline, "evenodd");
      context.stroke(this.outline);
      if (!site.metric) return;
      const width = Math.min(Math.max(CORRIDOR, 4 * pixel), 28 * pixel);
      context.lineWidth = width + 2 * pixel;
      context.stroke(this.paths);
      Object.assign(context, { strokeStyle: colour("floor"), lineWidth: width });
      context.stroke(this.paths);
    });
    this.#places(context, view);
    if (site.metric) return;
    inMetres((pixel) => {
      Object.assign(context, { strokeStyle: colour("path"), lineWidth: Math.min(pixel + 0.4, 3 * pixel) });
      context.stroke(this.paths);
    });
  }

  #floors(context, view) {
    Object.assign(context, { font: "600 13px system-ui, sans-serif", strokeStyle: colour("wall") });
    for (const { name, box } of this.site.floors) {
      const [[left, bottom], [right, top]] = pairs(box).map((corner) => view.at(corner));
      const margin = FLOOR_MARGIN * Math.max(right - left, bottom - top);
      context.fillStyle = colour("storey");
      context.beginPath();
      context.roundRect(left - margin, top - margin, right - left + 2 * margin, bottom - top + 2 * margin, 8);
      context.fill();
      context.fillStyle = colour("quiet");
      context.fillText(`Floor ${name}`, left - margin, top - margin - 20);
    }
    // Stairs arch, or they would run along the corridors that they join.
    context.setLineDash([2, 5]);
    for (const ends of this.site.stairs) {
      const [[x1, y1], [x2, y2]] = pairs(ends).map((end) => view.at(end));
      context.stroke(new Path2D(`M${x1} ${y1}Q${(x1 + x2) / 2} ${(y1 + y2 - Math.abs(x2 - x1) / 2) / 2} ${x2} ${y2}`));
    }
    context.setLineDash([]);
  }

  #places(context, view) {
    context.fillStyle = colour("place");
    for (const { at, radius } of this.site.places.filter(({ radius }) => radius)) {
      disc(context, view.at(at), radius * view.pixels);
      context.globalAlpha = 0.7;
      context.fill();
      context.globalAlpha = 1;
    }
    for (const spots of this.spots) {
      const radius = spots.length > 4 && !this.site.metric ? Math.max(view.pixels * SPOT, 2) : 6;
      for (const point of spots.map((spot) => view.at(spot)).filter((point) => view.holds(point))) {
        disc(context, point, radius);
        context.fill();
      }
    }
  }
}

function shapeOf(lines, isClosed = false) {
  const shape = new Path2D();
  for (const flat of lines) {
    shape.moveTo(flat[0], flat[1]);
    for (let n = 2; n < flat.length; n += 2) shape.lineTo(flat[n], flat[n + 1]);
    if (isClosed) shape.lineTo(flat[0], flat[1]); // closePath takes quadratic time over many rings
  }
  return shape;
}
