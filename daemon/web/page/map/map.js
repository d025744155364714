// Draws the map in three layers, each only when it has to: the ground, the trails, and the people.

import { goTo } from "../address.js";
import { $ } from "../html.js";
import { boundsOf, pairs } from "../site.js";
import { statusOf } from "../world.js";
import { blank, colour, disc, distance, isStill, line } from "./canvas.js";
import { Forecast } from "./forecast.js";
import { Ground } from "./ground.js";
import { Labels, shortened } from "./labels.js";
import { View } from "./view.js";

const GLIDE = 700; // the most milliseconds in which a dot moves to its new position
const CROWD = 150; // agents; a crowd gets smaller dots, and trails that are shorter and drawn less often
const SEGMENTS = 4000, CROWD_TRAILS_EVERY = 500;
const REACH = 24; // pixels from a tap
const SCALE = 120; // the most pixels that the scale bar takes
const CLOSE_UP = 2.5; // how far the view may zoom in on a chosen agent

export class SiteMap {
  #drawn = {};
  #ground = null;
  #sprites = {};
  #revealed = null; // the name of the agent that the view last went to

  constructor(world) {
    this.world = world;
    this.view = new View($("people"), (point) => this.#tap(point));
    $("closer").onclick = () => this.view.zoom(1.6);
    $("further").onclick = () => this.view.zoom(1 / 1.6);
    $("whole").onclick = () => this.view.showAll();
    matchMedia("(prefers-color-scheme: dark)").onchange = () => ([this.#sprites, this.#drawn] = [{}, {}]);
  }

  draw(now) {
    const { view, world } = this;
    if (world.site !== (this.#ground?.site ?? null)) this.#use(world.site);
    if (!world.site) return;
    // People can be lost with no news, so the clock counts as a change too.
    const drawn = this.#drawn, news = `${world.changes} ${world.isLive} ${Math.floor(world.now)}`;
    if (drawn.people !== news) {
      this.#follow();
      Object.assign(drawn, { people: news, stillAt: drawn.changes === world.changes ? now + 1 : now + GLIDE + 100, changes: world.changes });
    }
    view.advance(now);
    const isMoved = drawn.view !== view.changes;
    if (isMoved) this.#drawGround();
    if (isMoved || (drawn.trails !== news && (world.agents.size <= CROWD || now - drawn.trailsAt > CROWD_TRAILS_EVERY))) {
      this.#drawTrails();
      Object.assign(drawn, { trails: news, trailsAt: now });
    }
    if (isMoved || now < drawn.stillAt) this.#drawPeople(now);
    drawn.view = view.changes;
  }

  #use(site) {
    [this.#ground, this.#drawn] = [site && new Ground(site), {}];
    $("map").hidden = !site;
    if (site) return this.view.use(site.bounds);
    for (const canvas of $("map").querySelectorAll("canvas")) blank(canvas);
    $("label").textContent = "";
  }

  // A newly chosen agent is brought into view with its likely goals, and then kept in sight until the reader steers.
  #follow() {
    const { view, world: { chosen, agents, site } } = this, here = agents.get(chosen?.name)?.trail.at(-1);
    this.forecast = here && new Forecast(this.world, view);
    if (!chosen) this.#revealed = null;
    if (!here) return;
    if (this.#revealed === chosen.name) return view.keepInSight(here);
    this.#revealed = chosen.name;
    const goals = [...this.forecast.goals, ...this.forecast.next].filter(({ p }) => p > 0.1), marks = [chosen.posterior.position, ...goals];
    const floors = site.floors.filter(({ name }) => marks.some(({ floor }) => floor === name)).flatMap(({ box }) => pairs(box));
    const [left, bottom, right, top] = boundsOf([here, ...goals.map(({ point }) => point), ...floors]);
    const margin = 0.08 * Math.max(right - left, top - bottom);
    if (site.outline.length) view.showAll();
    else view.frame([left - margin, bottom - margin, right + margin, top + margin], floors.length ? Infinity : CLOSE_UP);
  }

  #drawGround() {
    this.#ground.draw(blank($("ground")), this.view);
    const most = SCALE / this.view.pixels, power = 10 ** Math.floor(Math.log10(most));
    const metres = power * [5, 2, 1].find((step) => step * power <= most);
    $("scale").textContent = metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
    $("scale").style.width = `${metres * this.view.pixels}px`;
  }

  #drawTrails() {
    const context = blank($("trails")), { view, world: { agents, chosen, site, now, isLive } } = this;
    const moving = [...agents.values()].filter(
      ({ posterior, trail }) => trail.length > 1 && statusOf(posterior, now) === "tracking" && view.holds(view.at(trail.at(-1))),
    );
    const length = Math.max(2, Math.round(SEGMENTS / moving.length));
    this.forecast?.drawSpread(context, agents.get(chosen.name).trail.at(-1));
    Object.assign(context, { strokeStyle: colour("tracking"), globalAlpha: 0.3, lineWidth: moving.length > CROWD ? 1 : 2 });
    for (const { trail, posterior } of moving) {
      if (posterior.agent !== chosen?.name) line(context, trail.slice(-length - 1).map((point) => view.at(point)));
    }
    if (chosen || !isLive || moving.length > CROWD) return;
    Object.assign(context, { globalAlpha: 0.9 }).setLineDash([0.1, 5]);
    for (const { trail, posterior: { waypoints = [], position } } of moving) {
      const ahead = waypoints.filter(({ floor }) => floor === position.floor).map((waypoint) => site.locate(waypoint));
      line(context, [trail.at(-1), ...ahead].map((point) => view.at(point)));
    }
  }

  #drawPeople(now) {
    const context = blank($("people")), { view, forecast, world: { agents, chosen, site, now: clock } } = this;
    const radius = agents.size > CROWD ? 3 : 6, labels = new Labels(context, view), agent = forecast && agents.get(chosen.name);
    forecast?.drawLines(context, glide(agent, now));
    for (const each of agents.values()) {
      const pixel = (each.pixel = each.trail.length ? view.at(glide(each, now)) : null);
      if (!pixel || !view.holds(pixel)) continue;
      context.drawImage(this.#sprite(statusOf(each.posterior, clock), radius), pixel[0] - radius - 2, pixel[1] - radius - 2, 2 * radius + 4, 2 * radius + 4);
      if (agents.size <= 20) labels.reserve(pixel, 2);
    }
    this.#mark(context, agent, labels);
    const named = forecast?.drawLabels(context, labels) ?? [], quiet = colour("quiet");
    context.font = "11px system-ui, sans-serif";
    for (const { id, name, at } of site.places) if (!named.includes(id)) labels.write(shortened(name), view.at(at), quiet, [0, 14, -14]);
  }

  // Rings the chosen agent, and puts its name beside it. The name is an element, so no other label can crowd it out.
  #mark(context, agent, labels) {
    const label = $("label"), { view } = this;
    label.hidden = !(agent && view.holds(agent.pixel));
    if (label.hidden) return;
    Object.assign(context, { strokeStyle: colour("ink"), lineWidth: 2.5 });
    disc(context, agent.pixel, 8);
    context.stroke();
    if (label.textContent !== shortened(agent.posterior.agent)) label.textContent = shortened(agent.posterior.agent);
    const [x, y] = agent.pixel, across = label.offsetWidth / 2, down = label.offsetHeight / 2;
    // It goes on the side away from the likeliest goal, where the path is not.
    const goal = this.forecast.goals[0], isAbove = y > 40 && (y > view.height - 80 || (goal && view.at(goal.point)[1] > y));
    const middle = [Math.min(Math.max(x, across), view.width - across), y + (isAbove ? -1 : 1) * (down + 13)];
    label.style.translate = `${middle[0] - across}px ${middle[1] - down}px`;
    labels.reserve(agent.pixel, 9);
    labels.reserve(middle, across, down);
  }

  // Copying a small picture is far quicker than filling a circle.
  #sprite(status, radius) {
    return (this.#sprites[status + radius] ??= (() => {
      const size = 4 * radius + 8, context = new OffscreenCanvas(size, size).getContext("2d");
      Object.assign(context, { fillStyle: colour(status), strokeStyle: colour("ground"), lineWidth: radius });
      disc(context, [size / 2, size / 2], 2 * radius);
      context.stroke();
      context.fill();
      return context.canvas.transferToImageBitmap();
    })());
  }

  // Someone who is tapped is in view already, so the view stays.
  #tap(pixel) {
    const near = [...this.world.agents.values()].filter((agent) => agent.pixel && distance(agent.pixel, pixel) < REACH);
    const name = near.sort((a, b) => distance(a.pixel, pixel) - distance(b.pixel, pixel))[0]?.posterior.agent;
    goTo(name);
    this.world.choose(name);
    this.#revealed = name;
    this.view.isSteered = false;
  }
}

// Where an agent's dot is on the plane, on its way to the newest position.
function glide({ trail, movedAt, interval }, now) {
  const to = trail.at(-1), from = trail.at(-2), share = Math.max(now - movedAt, 0) / Math.min(interval || GLIDE, GLIDE);
  return share >= 1 || !from || isStill.matches ? to : [from[0] + (to[0] - from[0]) * share, from[1] + (to[1] - from[1]) * share];
}
