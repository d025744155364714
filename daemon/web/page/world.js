// What the page knows: everyone's latest posterior from the stream, and more of the one who is chosen.

const TRAIL = 40, MOMENTS = 600, COLOURS = 8;

export async function get(path) {
  const response = await fetch(`v1/${path}`);
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

export class World {
  agents = new Map();
  chosen = null;
  isLive = false;
  changes = 0;

  connect() {
    const stream = new EventSource("v1/stream");
    stream.onopen = () => {
      this.agents.clear(); // all who remain are sent again
      this.isLive = true;
      this.choose(this.chosen?.name);
    };
    stream.onerror = () => {
      this.isLive = false;
      stream.close();
      setTimeout(() => this.connect(), 1000);
    };
    stream.onmessage = (event) => this.#hear(JSON.parse(event.data));
    stream.addEventListener("cleared", (event) => {
      const name = JSON.parse(event.data).agent;
      this.agents.delete(name);
      if (name === this.chosen?.name) location.hash = "";
      this.changes++;
    });
  }

  choose(name) {
    this.chosen = name ? { name, trail: [], past: null, observations: [], particles: {}, slots: new Map() } : null;
    this.changes++;
    if (this.agents.has(name)) this.#refresh(this.chosen);
  }

  // A goal keeps its colour for as long as it stays among the likeliest.
  colourOf(id) {
    const { slots, name } = this.chosen, top = this.agents.get(name).posterior.goals.slice(0, COLOURS);
    if (!slots.has(id) && top.some((goal) => goal.id === id)) {
      const taken = new Set(top.map((goal) => slots.get(goal.id))), used = new Set(slots.values());
      const free = [...Array(COLOURS).keys()].filter((slot) => !taken.has(slot));
      const slot = free.find((slot) => !used.has(slot)) ?? free[0];
      for (const [other, own] of slots) if (own === slot) slots.delete(other);
      slots.set(id, slot);
    }
    return slots.has(id) ? `goal-${slots.get(id)}` : "lost";
  }

  #hear(posterior) {
    const agent = this.agents.get(posterior.agent) ?? { trail: [] }, before = agent.posterior;
    if (posterior.position && posterior.seq !== before?.seq) {
      if (posterior.seq < before?.seq) agent.trail = []; // a tracker has given the id to someone else
      agent.trail.push(posterior.position);
      if (agent.trail.length > TRAIL) agent.trail.shift();
      Object.assign(agent, { interval: performance.now() - agent.movedAt, movedAt: performance.now() });
    }
    this.agents.set(posterior.agent, Object.assign(agent, { posterior }));
    this.changes++;
    if (posterior.agent !== this.chosen?.name) return;
    const past = this.chosen.past, shares = Object.fromEntries(posterior.goals.map((goal) => [goal.id, goal.p]));
    if (before?.engine !== posterior.engine && [before?.engine, posterior.engine].includes("autotom")) this.chosen.past = null;
    else if (past && posterior.t >= (past.at(-1)?.[0] ?? 0)) past.push([posterior.t, shares]);
    if (past?.length > MOMENTS) this.chosen.past = past.filter((_, n) => n % 2 === 0);
    this.#refresh(this.chosen);
  }

  // One request at a time. Whatever is heard meanwhile is covered by the next.
  async #refresh(chosen) {
    chosen.isStale = true;
    if (chosen.isLoading) return;
    chosen.isLoading = true;
    while (chosen.isStale && chosen === this.chosen) {
      chosen.isStale = false;
      const wantsPast = !chosen.past || this.agents.get(chosen.name)?.posterior.engine === "autotom";
      const detail = await get(`agents/${encodeURIComponent(chosen.name)}${wantsPast ? "?past" : ""}`).catch(() => null);
      if (detail) {
        const began = detail.trail[0]?.[0] ?? 0;
        Object.assign(chosen, detail, { past: detail.past ?? chosen.past?.filter(([t]) => t >= began) });
        this.changes++;
      }
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
    chosen.isLoading = false;
  }
}
