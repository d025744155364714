// The foot of the map: what its marks mean, and whose data it is.

import { html } from "../html.js";
import { statusOf } from "../world.js";

export function Legend({ world }) {
  const marks = Object.entries(marksOf(world)).filter(([, meaning]) => meaning);
  return world.site && html`
    <ul id="legend" aria-label="Legend">${marks.map(([mark, meaning]) => html`<li><i class="dot ${mark}"></i> ${meaning}</li>`)}</ul>
    <small id="credit">${world.site.credit}</small>`;
}

function marksOf({ agents, chosen, now }) {
  if (!chosen?.posterior?.position) {
    const hasPaths = [...agents.values()].some(({ posterior }) => posterior.waypoints);
    return { tracking: "on the move", arrived: "arrived", lost: "lost", place: "place", ahead: hasPaths && "path ahead" };
  }
  return {
    tracking: { trip: "trip so far", goal: "goal", path: "path ahead", spread: "90% spread" },
    arrived: { goal: "where they are", next: chosen.posterior.next && "where they may go next" },
    lost: { trip: "trip so far", lost: "last known position and goals" },
  }[statusOf(chosen.posterior, now)];
}
