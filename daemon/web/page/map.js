// Draws the map in three layers, each only when it has to: the ground, the trails, and the people.

import { $, blank, colour, disc, line, percent } from "./dom.js";
import { View, distance } from "./view.js";

const GLIDE = 700; // the most milliseconds in which a dot moves to its new position
const TRAILS_EVERY = 500, SEGMENTS = 4000; // a crowd gets shorter trails
const CROWD = 150, LABELS = 80;
const REACH = 24; // pixels from a tap
const SCALE = 140; // the most pixels that the scale bar takes

export class SiteMap {
  #drawn = {};

  constructor(site, world) {
    $("map").hidden = false;
    $("credit").textContent = site.credit;
    this.world = world;
    this.view = new View($("people"), site, (point) => this.#tap(point));
    this.use(site);
    $("closer").onclick = () => this.view.zoom(1.6);
    $("further").onclick = () => this.view.zoom(1 / 1.6);
    $("whole").onclick = () => this.view.fit();
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.use(this.view.site);
    this.isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
  }

  use(site) {
    this.view.site = site;
    this.view.changes++;
    this.world.changes++;
    this.sprites = {};
    this.paths = new Path2D();
    for (const flat of site.paths) {
      this.paths.moveTo(flat[1], -flat[0]);
      for (let n = 2; n < flat.length; n += 2) this.paths.lineTo(flat[n + 1], -flat[n]);
    }
  }

  draw(now) {
    const drawn = this.#drawn, { view, world } = this, isMoved = drawn.view !== view.changes;
    if (isMoved) this.#ground();
    if (isMoved || (drawn.trails !== world.changes && now - drawn.trailsAt > TRAILS_EVERY)) {
      this.#trails();
      Object.assign(drawn, { trails: world.changes, trailsAt: now });
    }
    if (drawn.people !== world.changes) Object.assign(drawn, { people: world.changes, stillAt: now + GLIDE + 100 });
    if (isMoved || now < drawn.stillAt) this.#people(now);
    drawn.view = view.changes;
  }

  #ground() {
    const context = blank($("ground")), { view } = this, { places } = view.site;
    const side = Math.max(view.pixels * 11, 3);
    context.fillStyle = colour("place");
    for (const place of places.filter(({ radius }) => radius)) {
      disc(context, view.at(place), place.radius * view.pixels);
      context.fill();
    }
    for (const { spots } of places.filter(({ radius }) => !radius)) {
      for (let n = 0; n < spots.length; n += 2) {
        const point = view.atMetres(spots[n], spots[n + 1]);
        if (!view.holds(point)) continue;
        disc(context, point, spots.length > 8 ? side * 0.7 : 5);
        context.fill();
      }
    }
    context.save();
    context.translate(...view.atMetres(0, 0));
    context.scale(view.pixels, view.pixels);
    Object.assign(context, { strokeStyle: colour("path"), lineWidth: Math.min(1 / view.pixels + 0.4, 3 / view.pixels) });
    context.stroke(this.paths);
    context.restore();
    this.#scale();
  }

  #scale() {
    const most = SCALE / this.view.metre, power = 10 ** Math.floor(Math.log10(most));
    const metres = power * [5, 2, 1].find((step) => step * power <= most);
    $("scale").textContent = metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
    $("scale").style.width = `${metres * this.view.metre}px`;
  }

  #trails() {
    const context = blank($("trails")), { view } = this;
    const moving = [...this.world.agents.values()].filter(
      ({ posterior }) => posterior.position && posterior.status === "tracking" && view.holds(view.at(posterior.position)),
    );
    const length = Math.max(2, Math.round(SEGMENTS / moving.length));
    Object.assign(context, { strokeStyle: colour("tracking"), globalAlpha: 0.35, lineWidth: moving.length > CROWD ? 1 : 2 });
    for (const { trail } of moving) line(context, trail.slice(-length - 1).map((position) => view.at(position)));
  }

  #people(now) {
    const context = blank($("people")), { view, world } = this, radius = world.agents.size > CROWD ? 3 : 5;
    for (const agent of world.agents.values()) {
      const point = (agent.point = agent.trail.length ? this.#glide(agent, now) : null);
      if (!point || !view.holds(point)) continue;
      const sprite = this.#sprite(agent.posterior.status, radius);
      context.drawImage(sprite, point[0] - radius - 2, point[1] - radius - 2, 2 * radius + 4, 2 * radius + 4);
    }
    const chosen = world.agents.get(world.chosen?.name), labels = new Labels(context, view), quiet = colour("quiet");
    const named = chosen?.point ? this.#chosen(context, chosen, labels) : [];
    context.font = "11px system-ui, sans-serif";
    for (const place of view.site.places) if (!named.includes(place.id)) labels.write(place.name, view.at(place), quiet, [0]);
  }

  // Returns the places that it has named.
  #chosen(context, { point, posterior }, labels) {
    const { view, world } = this, ink = colour("ink");
    const goals = posterior.goals.filter((goal) => (goal.lat ?? goal.x) !== undefined && goal.p >= 0.045);
    Object.assign(context, { strokeStyle: ink, lineWidth: 2.5 });
    line(context, [...world.chosen.trail.slice(0, -1).map(([, lat, lon]) => view.at({ lat, lon })), point]);
    const radius = (goal) => 5 + 22 * Math.sqrt(goal.p);
    for (const goal of goals) {
      const there = view.at(goal), own = colour(world.colourOf(goal.id));
      Object.assign(context, { strokeStyle: own, fillStyle: own, lineWidth: 1 + 4 * goal.p, globalAlpha: 0.8 });
      const path = [point, ...(goal.path ?? []).map((waypoint) => view.at(waypoint))];
      line(context, path);
      context.setLineDash([1, 4 + 6 * goal.p]);
      line(context, [path.at(-1), there]);
      context.setLineDash([]);
      disc(context, there, radius(goal));
      Object.assign(context, { globalAlpha: 0.25, lineWidth: 2 });
      context.fill();
      context.globalAlpha = 1;
      context.stroke();
    }
    this.#waypoints(context, posterior.waypoints ?? [], ink);
    disc(context, point, 7);
    Object.assign(context, { fillStyle: ink, strokeStyle: colour("ground"), lineWidth: 5 });
    context.stroke();
    context.fill();
    context.font = "600 13px system-ui, sans-serif";
    labels.reserve(point, 8);
    for (const goal of goals) {
      const gap = radius(goal) + 10;
      labels.write(`${shortened(goal.name)} ${percent(goal.p)}`, view.at(goal), colour(world.colourOf(goal.id)), [-gap, gap]);
    }
    for (const goal of goals) labels.reserve(view.at(goal), radius(goal));
    labels.write(posterior.agent, point, ink, [20, -20]);
    return goals.map((goal) => goal.id);
  }

  // Each is a dot, in the circle that holds the agent nine times in ten.
  #waypoints(context, waypoints, ink) {
    Object.assign(context, { strokeStyle: ink, fillStyle: ink, lineWidth: 1 });
    for (const waypoint of waypoints) {
      const there = this.view.at(waypoint);
      context.globalAlpha = 0.35;
      disc(context, there, (waypoint.radius ?? 0) * this.view.metre);
      context.stroke();
      context.globalAlpha = 1;
      disc(context, there, 3);
      context.fill();
    }
  }

  #glide({ trail, movedAt, interval }, now) {
    const to = this.view.at(trail.at(-1)), share = Math.max(now - movedAt, 0) / Math.min(interval || GLIDE, GLIDE);
    if (share >= 1 || trail.length < 2 || this.isStill) return to;
    const from = this.view.at(trail.at(-2));
    return [from[0] + (to[0] - from[0]) * share, from[1] + (to[1] - from[1]) * share];
  }

  // Copying a small picture is far quicker than filling a circle.
  #sprite(status, radius) {
    return (this.sprites[status + radius] ??= (() => {
      const size = 4 * radius + 8, context = new OffscreenCanvas(size, size).getContext("2d");
      Object.assign(context, { fillStyle: colour(status), strokeStyle: colour("ground"), lineWidth: radius });
      disc(context, [size / 2, size / 2], 2 * radius);
      context.stroke();
      context.fill();
      return context.canvas.transferToImageBitmap();
    })());
  }

  #tap(point) {
    const near = [...this.world.agents.values()].filter((agent) => agent.point && distance(agent.point, point) < REACH);
    near.sort((a, b) => distance(a.point, point) - distance(b.point, point));
    location.hash = encodeURIComponent(near[0]?.posterior.agent ?? "");
  }
}

const shortened = (text) => (text.length > 34 ? `${text.slice(0, 32)}…` : text);

// Writes each text at the first of some heights where it covers no other, or not at all.
class Labels {
  #boxes = [];

  constructor(context, view) {
    Object.assign(this, { context, view, halo: colour("ground") });
    Object.assign(context, { textAlign: "center", textBaseline: "middle" });
  }

  reserve([x, y], radius) {
    this.#boxes.push({ x, y, across: radius, down: radius });
  }

  write(whole, [x, y], ink, offsets) {
    const { context, view } = this, text = whole.length > 40 ? shortened(whole) : whole;
    const covers = (box, y, across) => Math.abs(box.y - y) < box.down + 8 && Math.abs(box.x - x) < box.across + across + 4;
    const isFree = (y, across) => y > 8 && y < view.height - 8 && !this.#boxes.some((box) => covers(box, y, across));
    // Measuring is slow, so the narrowest text is tried first.
    if (this.#boxes.length > LABELS || !view.holds([x, y]) || !offsets.some((offset) => isFree(y + offset, 10))) return;
    const across = context.measureText(text).width / 2;
    x = Math.min(Math.max(x, across + 4), view.width - across - 4);
    y = offsets.map((offset) => y + offset).find((y) => isFree(y, across));
    if (y === undefined) return;
    this.#boxes.push({ x, y, across, down: 7 });
    Object.assign(context, { fillStyle: ink, strokeStyle: this.halo, lineWidth: 4 });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }
}
