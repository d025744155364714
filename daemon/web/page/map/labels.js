// Writes each text at the first of some heights where it covers no other, or not at all.

import { colour } from "./canvas.js";

const MOST = 80, LONGEST = 36; // labels, and characters

export class Labels {
  #boxes = [];

  constructor(context, view) {
    Object.assign(this, { context, view, halo: colour("ground") });
    Object.assign(context, { textAlign: "center", textBaseline: "middle" });
    this.reserve([28, 60], 20, 50); // the buttons
    this.reserve([view.width - 70, 18], 60, 10); // the scale
  }

  reserve([x, y], across, down = across) {
    this.#boxes.push({ x, y, across, down });
  }

  // Returns whether there was room.
  write(text, [x, y], ink, offsets) {
    const { context, view } = this;
    const covers = (box, y, across) => Math.abs(box.y - y) < box.down + 8 && Math.abs(box.x - x) < box.across + across + 4;
    const isFree = (y, across) => y > 8 && y < view.height - 8 && !this.#boxes.some((box) => covers(box, y, across));
    // Measuring is slow, so the narrowest text is tried first.
    if (this.#boxes.length > MOST || !view.holds([x, y]) || !offsets.some((offset) => isFree(y + offset, 10))) return false;
    const across = context.measureText(text).width / 2;
    x = Math.min(Math.max(x, across + 4), view.width - across - 4);
    y = offsets.map((offset) => y + offset).find((y) => isFree(y, across));
    if (y === undefined) return false;
    this.reserve([x, y], across, 7);
    Object.assign(context, { fillStyle: ink, strokeStyle: this.halo, lineWidth: 3.5 });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
    return true;
  }
}

// The middle goes, since names that begin alike differ at the end.
export const shortened = (text) => (text.length > LONGEST ? `${text.slice(0, LONGEST - 14)}…${text.slice(-12)}` : text);
