// What the page knows of the chosen agent beyond its posterior. It is fetched again after each new posterior.

import { get, pause } from "./connection.js";

const EVERY = 200, RETRY = 1000; // the fewest milliseconds between two requests
const MOMENTS = 600, COLOURS = 8;

export class Chosen {
  detail = null; // its trip and its episode
  past = null; // moments, each a time or a count of actions, with the goals' probabilities then
  paths = new Map(); // waypoints by the goal's id
  #slots = new Map();
  #world;
  #refreshers;

  constructor(name, world) {
    this.name = name;
    this.#world = world;
    this.#refreshers = [
      this.#refresher(() => this.#loadDetail(), { detail: null, past: null }),
      this.#refresher(() => this.#loadPaths(), { paths: new Map() }),
    ];
    if (this.posterior) this.#refresh();
  }

  get posterior() {
    return this.#world.agents.get(this.name)?.posterior;
  }

  hear(posterior, before) {
    if (posterior.seq < before?.seq) Object.assign(this, { detail: null, past: null, paths: new Map() });
    if (this.past && !this.detail.by_action && posterior.engine !== "autotom" && posterior.t > (this.past.at(-1)?.[0] ?? 0)) {
      this.past.push([posterior.t, Object.fromEntries(posterior.goals.map((goal) => [goal.id, goal.p]))]);
      if (this.past.length > MOMENTS) this.past = this.past.filter((_, n) => n % 2 === 0);
    }
    this.#refresh();
  }

  // A goal keeps its colour for as long as it stays among the likeliest.
  colourOf(id) {
    const slots = this.#slots, top = this.posterior.goals.slice(0, COLOURS);
    if (!slots.has(id) && top.some((goal) => goal.id === id)) {
      const taken = new Set(top.map((goal) => slots.get(goal.id))), used = new Set(slots.values());
      const free = [...Array(COLOURS).keys()].filter((slot) => !taken.has(slot));
      const slot = free.find((slot) => !used.has(slot)) ?? free[0];
      for (const [other, own] of slots) if (own === slot) slots.delete(other);
      slots.set(id, slot);
    }
    return slots.has(id) ? `goal-${slots.get(id)}` : "lost";
  }

  #refresh() {
    for (const refresh of this.#refreshers) refresh();
  }

  // One request at a time, until one succeeds. Whatever is heard meanwhile is covered by the next.
  // What fails to load while all else is live becomes `blank`, or it would pass for current.
  #refresher(load, blank) {
    let isDue = false, isLoading = false;
    return async () => {
      isDue = true;
      if (isLoading) return;
      isLoading = true;
      do {
        isDue = false;
        const hasFailed = await load().then(() => false, () => true);
        if (hasFailed && this.#world.isLive) Object.assign(this, blank);
        isDue ||= hasFailed;
        this.#world.changes++;
        await pause(hasFailed ? RETRY : EVERY);
      } while (isDue && this.#world.chosen === this && this.posterior);
      isLoading = false;
    };
  }

  // A trip's past is costly to replay, so it is fetched once and then extended. An episode's changes with each action.
  async #loadDetail() {
    const isWhole = !this.past || this.detail.by_action || this.posterior.engine === "autotom";
    const detail = await this.#get(isWhole ? "past" : "");
    const kept = detail.by_action || detail.began === null ? [] : this.past?.filter(([t]) => t >= detail.began);
    Object.assign(this, { detail, past: detail.past ?? kept });
  }

  async #loadPaths() {
    this.paths = new Map(Object.entries(this.posterior.position ? await this.#get("paths") : {}));
  }

  #get(query) {
    return get(`agents/${encodeURIComponent(this.name)}?${query}`);
  }
}
