// Draws what tomd expects of the chosen agent: its goals, the path to each with its spread, and its next trip.

import { percent, span } from "../format.js";
import { statusOf } from "../world.js";
import { colour, disc, distance, line, sweep } from "./canvas.js";
import { shortened } from "./labels.js";

const LEAST = 0.045; // a less likely goal is left off the map
const NEXT = 3; // the most goals of a next trip
// Bands for unlikely goals, or for a whole path, would hide one another and the map.
const SPREAD = { above: 0.15, waypoints: 8 };
const DOOR = 60; // metres; on a campus a path ends at a door, which is joined to its place's middle if that is so near
const TIMES = [2, 8, 20, 60, 120, 300, 600]; // seconds ahead that may be marked on the likeliest path

export class Forecast {
  constructor({ chosen, site, now, isLive }, view) {
    const { posterior } = chosen, status = statusOf(posterior, now), isMoving = isLive && status === "tracking";
    const onMap = (goals) => goals.filter((goal) => goal.p >= LEAST && site.locate(goal)).map((goal) => ({ ...goal, point: site.locate(goal) }));
    const located = (path) => path.map((each) => ({ ...each, point: site.locate(each) })).filter(({ point }) => point);
    this.view = view;
    this.floor = posterior.position?.floor;
    this.trip = located(chosen.detail?.trail ?? []);
    this.next = onMap((status === "arrived" && posterior.next?.goals.slice(0, NEXT)) || []);
    this.goals = onMap(posterior.goals).map((goal) => ({
      ...goal,
      ink: status === "lost" ? "lost" : chosen.colourOf(goal.id),
      path: located((isMoving && chosen.paths.get(goal.id)) || []),
    }));
  }

  // The band holds the agent nine times in ten, if that is its goal.
  drawSpread(context, here) {
    const { view } = this;
    for (const { path, ink, p } of this.goals.filter(({ p }, n) => n === 0 || p > SPREAD.above).toReversed()) {
      Object.assign(context, { fillStyle: colour(ink), globalAlpha: 0.08 + 0.16 * p });
      for (const part of byFloor([{ point: here, radius: 0, floor: this.floor }, ...path.slice(0, SPREAD.waypoints)])) {
        context.fill(sweep(part.map(({ point, radius }) => [view.at(point), radius * view.pixels])));
      }
    }
    context.globalAlpha = 1;
  }

  drawLines(context, here) {
    const { view } = this, start = { point: here, floor: this.floor };
    const stroke = (path) => byFloor(path).forEach((part) => line(context, part.map(({ point }) => view.at(point))));
    Object.assign(context, { strokeStyle: colour("ink"), lineWidth: 2, globalAlpha: 0.75 });
    stroke([...this.trip.slice(0, -1), start]);
    for (const goal of this.goals.toReversed()) {
      Object.assign(context, { strokeStyle: colour(goal.ink), fillStyle: colour(goal.ink), lineWidth: 1.2 + 3.5 * goal.p, globalAlpha: 1 });
      stroke([start, ...goal.path]);
      context.lineWidth = 1;
      if (goal.lat && goal.path.length && distance(goal.path.at(-1).point, goal.point) < DOOR) stroke([goal.path.at(-1), goal]);
      disc(context, view.at(goal.point), radiusOf(goal));
      Object.assign(context, { globalAlpha: 0.3, lineWidth: 2 });
      context.fill();
      context.globalAlpha = 1;
      context.stroke();
    }
    Object.assign(context, { strokeStyle: colour("next"), lineWidth: 2, globalAlpha: 1 });
    context.setLineDash([3, 5]);
    for (const goal of this.next) {
      disc(context, view.at(goal.point), radiusOf(goal));
      context.stroke();
    }
    context.setLineDash([]);
  }

  // Returns the ids of the places that it has named.
  drawLabels(context, labels) {
    const { view } = this, all = [...this.goals, ...this.next.map((goal) => ({ ...goal, ink: "next", lead: "next: " }))];
    context.font = "600 13px system-ui, sans-serif";
    for (const goal of all) {
      const gap = radiusOf(goal) + 11, text = `${goal.lead ?? ""}${shortened(goal.name)} ${percent(goal.p)}`;
      labels.write(text, view.at(goal.point), colour(goal.ink), [-gap, gap, -gap - 17, gap + 17]);
    }
    for (const goal of all) labels.reserve(view.at(goal.point), radiusOf(goal));
    this.#drawTimes(context, labels);
    return all.map((goal) => goal.id);
  }

  #drawTimes(context, labels) {
    const { path = [], ink } = this.goals[0] ?? {};
    context.font = "11px system-ui, sans-serif";
    for (const { t, point } of path.slice(0, -1).filter(({ t }) => TIMES.includes(t))) {
      if (!labels.write(span(t), this.view.at(point), colour(ink), [-13, 13])) continue;
      Object.assign(context, { fillStyle: colour("ground"), strokeStyle: colour(ink), lineWidth: 2 });
      disc(context, this.view.at(point), 3);
      context.fill();
      context.stroke();
    }
  }
}

const radiusOf = (goal) => 5 + 14 * Math.sqrt(goal.p);

// Cuts a path where it changes floors.
function byFloor(path) {
  const starts = path.map((each, n) => (n === 0 || each.floor !== path[n - 1].floor ? n : -1)).filter((n) => n >= 0);
  return starts.map((start, n) => path.slice(start, starts[n + 1]));
}
