// The chosen agent: its goals, its next trip, and what it has done and said.

import { goTo } from "../address.js";
import { ago, count, percent, span } from "../format.js";
import { Component, html } from "../html.js";
import { statusOf } from "../world.js";
import { Chart } from "./chart.js";

const BARS = 6, PARTICLES = 20;

export function Agent({ world, onAsk }) {
  const { name, posterior, detail } = world.chosen;
  return html`<section id="chosen">
    <div class="heading">
      <h2 id="name" tabindex="-1" dir="auto">${name}</h2>
      <button id="close" class="close" aria-label="Close" onClick=${() => goTo(null)}>×</button>
    </div>
    ${posterior ? html`<${Goals} world=${world} />` : html`<p id="about" class="quiet">tomd is not following this agent now.</p>`}
    ${posterior && detail?.observations.length > 0 && html`
      <${Episode} ...${detail} beliefs=${posterior.beliefs} />
      <button id="ask-about" class="outlined" onClick=${onAsk}>Ask about this agent</button>`}
  </section>`;
}

function Goals({ world }) {
  const { chosen, now } = world, { goals, engine, t, next, position } = chosen.posterior, pending = world.overdue(chosen.posterior);
  const status = statusOf(chosen.posterior, now), isText = engine === "autotom", isCurrent = world.isLive && status !== "lost";
  const word = { tracking: isText ? "Active" : "On the move", arrived: isText ? "Finished" : "Arrived", lost: "Lost" }[status];
  const heading = { tracking: isText ? "Trying to" : "Heading for", arrived: isText ? "The goal was to" : "Now at", lost: "Last known goals" }[status];
  const top = goals.slice(0, BARS), floor = position?.floor === undefined ? "" : ` on floor ${position.floor}`;
  const eta = (goal) => isCurrent && status === "tracking" && goal.eta > 0 && `in ${span(goal.eta < 60 ? goal.eta : goal.eta + 30)}`;
  return html`
    <p id="about" class="quiet"><i class="dot ${status}"></i> ${word}${floor} · heard ${ago(now - t)}${engine === "fused" && " · from movement and words"}</p>
    ${pending > 0 && html`<p id="pending" class="notice warning">
      ${top.length ? "These goals leave out" : "There are no goals yet, since tomd has"} ${count(pending, "action")} that the language model has yet to weigh.
    </p>`}
    ${(top.length > 0 || !pending) && html`<div class="data ${status === "lost" || (pending && isText) ? "old" : ""}">
      <h3>${heading}</h3>
      <${Bars} id="goals" goals=${top} colourOf=${(id) => chosen.colourOf(id)} noteOf=${eta} rest=${isText ? "Something else" : "Somewhere else"} />
      ${next && status !== "lost" && html`
        <div class="heading">
          <h3>Next trip</h3>
          ${isCurrent && html`<p id="leaves" class="quiet">${next.leaves - now < 60 ? "may leave at any moment" : `leaves in about ${span(next.leaves - now)}`}</p>`}
        </div>
        <${Bars} id="next-goals" goals=${next.goals.slice(0, BARS)} colourOf=${() => "next"} rest="Somewhere else" />`}
      <${Chart} chosen=${chosen} goals=${top} />
    </div>`}`;
}

export function Bars({ id, goals, colourOf, noteOf, rest }) {
  const left = Math.max(1 - goals.reduce((sum, goal) => sum + goal.p, 0), 0);
  const bar = (key, name, p, colour, note) => html`<li key=${key}>
    <span dir="auto">${name}</span><span class="quiet">${note}</span><b>${percent(p)}</b>
    <div class="track"><div style=${{ width: percent(p), background: `var(--${colour})` }}></div></div>
  </li>`;
  return html`<ol id=${id} class="bars">
    ${goals.map((goal) => bar(goal.id, goal.name, goal.p, colourOf(goal.id), noteOf?.(goal)))}
    ${rest && bar(null, rest, left, "lost")}
  </ol>`;
}

function Episode({ context, observations, folded, weighed, pending, particles, beliefs }) {
  const ranked = Object.entries(particles).sort((a, b) => b[1] - a[1]), unlisted = weighed + pending - observations.length;
  return html`<div id="episode" class="data">
    <h3>Seen and heard</h3>
    ${context && html`<p class="quiet" dir="auto">${context}</p>`}
    ${folded > 0 && html`<p id="folded" class="quiet">The goals still count the first ${count(folded, "action")}, but their text is no longer kept.</p>`}
    <${Actions} observations=${observations} folded=${folded} weighed=${weighed} />
    ${unlisted > 0 && html`<p class="quiet">${count(unlisted, "later action")} not listed</p>`}
    ${beliefs && html`
      <h3>May believe</h3>
      <ul id="beliefs">${beliefs.map(({ text, p }) => html`<li dir="auto"><b>${percent(p)}</b> ${text}</li>`)}</ul>`}
    ${ranked.length > BARS && html`<details>
      <summary>${ranked.length > PARTICLES ? `The likeliest ${PARTICLES} of the` : "All"} ${ranked.length} goals being considered</summary>
      <ul id="particles">${ranked.slice(0, PARTICLES).map(([goal, p]) => html`<li dir="auto">${goal} <b>${percent(p)}</b></li>`)}</ul>
    </details>`}
  </div>`;
}

// The list follows the newest action, unless the reader has scrolled up.
class Actions extends Component {
  #list = { current: null };
  #isAtEnd = true;

  render({ observations, folded, weighed }) {
    const note = ({ target }) => (this.#isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 4);
    return html`<ol id="actions" ref=${this.#list} start=${folded + 1} onScroll=${note}>
      ${observations.map((text, n) => html`<li key=${folded + n} class=${n < weighed ? "" : "waiting"} dir="auto">${text}</li>`)}
    </ol>`;
  }

  componentDidMount() {
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    if (this.#isAtEnd) this.#list.current.scrollTop = this.#list.current.scrollHeight;
  }
}
