// What the page knows: the site, everyone's latest posterior, the daemon's status, and how fresh all that is.

import { Chosen } from "./chosen.js";
import { Connection, get } from "./connection.js";
import { Site } from "./site.js";

const CHANGES_EVERY = 100, STATUS_EVERY = 1000; // milliseconds
const TRAIL = 40; // positions
const BRIEF = { actions: 2, seconds: 3 };
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export class World {
  connection = new Connection(() => this.#clear());
  agents = new Map(); // by name: a `posterior`, and a `trail` of points on the site's plane
  site = null;
  status = null;
  chosen = null;
  swap = null; // the latest change of site: `at` what time, and `from` which name
  changes = 0; // goes up whenever there is something new to draw
  #cursor = "";
  #clock = null; // the daemon's time at the latest answer, and ours
  #names = null;

  connect() {
    this.connection.poll(CHANGES_EVERY, () => this.#catchUp());
    this.connection.poll(STATUS_EVERY, async () => (this.status = await get("status")));
  }

  // In seconds, by the daemon's clock. It runs on while the daemon is silent, so that posteriors still expire.
  get now() {
    if (!this.#clock) return Date.now() / 1000;
    return this.#clock.theirs + (this.isLive ? 0 : (Date.now() - this.#clock.ours) / 1000);
  }

  get isLive() {
    return this.connection.state === "live";
  }

  get names() {
    return (this.#names ??= [...this.agents.keys()].sort(byName));
  }

  // How many of an agent's actions its goals leave out. The usual brief wait for the language model does not count.
  overdue({ pending = 0, t, goals }) {
    const isBrief = this.status?.llm_status?.state === "ready" && goals.length && pending <= BRIEF.actions && this.now - t < BRIEF.seconds;
    return isBrief ? 0 : pending;
  }

  choose(name) {
    this.chosen = name ? new Chosen(name, this) : null;
    this.changes++;
  }

  async #catchUp() {
    const { cursor, now, site, posteriors, remaining } = await get(`changes?since=${this.#cursor}`);
    const hasMissedSome = this.#clock !== null && !this.isLive, isNewSite = site !== (this.site?.digest ?? null);
    if (isNewSite) this.#useSite(await get("site"));
    if (remaining) this.#keepOnly(new Set(remaining));
    if (hasMissedSome || isNewSite) this.#startAfresh();
    for (const posterior of posteriors) this.#hear(posterior);
    this.#cursor = cursor;
    this.#clock = { theirs: now, ours: Date.now() };
  }

  #useSite(sketch) {
    if (this.#clock) this.swap = { at: Date.now(), from: this.site?.name };
    this.site = sketch && new Site(sketch);
  }

  #keepOnly(names) {
    for (const name of this.agents.keys()) {
      if (names.has(name)) continue;
      this.agents.delete(name);
      this.#names = null;
      if (name === this.chosen?.name) this.choose(name);
      this.changes++;
    }
  }

  // Drops all that the page has pieced together itself, since it may have gaps or belong to another site.
  #startAfresh() {
    for (const agent of this.agents.values()) agent.trail = [this.site?.locate(agent.posterior.position)].filter(Boolean);
    this.choose(this.chosen?.name);
  }

  #hear(posterior) {
    const agent = this.agents.get(posterior.agent) ?? { trail: [] }, before = agent.posterior;
    const point = this.site?.locate(posterior.position);
    // A lower `seq` means that a tracker has given the id to someone else.
    if (!point || posterior.seq < before?.seq || posterior.position.floor !== before?.position?.floor) agent.trail = [];
    if (point && (posterior.seq !== before?.seq || !agent.trail.length)) {
      if (agent.trail.push(point) > TRAIL) agent.trail.shift();
      Object.assign(agent, { interval: performance.now() - agent.movedAt, movedAt: performance.now() });
    }
    if (!before) this.#names = null;
    this.agents.set(posterior.agent, Object.assign(agent, { posterior }));
    if (posterior.agent === this.chosen?.name) this.chosen.hear(posterior, before);
    this.changes++;
  }

  #clear() {
    this.#keepOnly(new Set());
    Object.assign(this, { site: null, status: null, swap: null });
    [this.#cursor, this.#clock] = ["", null];
  }
}

export const statusOf = (posterior, now) => (now >= posterior.expires ? "lost" : posterior.status);
