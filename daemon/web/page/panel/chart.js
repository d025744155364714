// How the chosen agent's goals came to be as likely as they are.

import { duration } from "../format.js";
import { html } from "../html.js";

export function Chart({ chosen, goals }) {
  const { past, detail } = chosen;
  if (!(past?.length > 1)) return null;
  const first = past[0][0], last = past.at(-1)[0];
  const points = (id) => past.map(([t, shares]) => `${(t - first) / (last - first || 1)},${1 - (Object.hasOwn(shares, id) ? shares[id] : 0)}`).join(" ");
  const after = (n) => (n ? `after action ${n}` : "before any action");
  const [from, to] = detail.by_action ? [after(first), after(last)] : [`${duration(last - first)} earlier`, "latest"];
  return html`
    <h3>How the odds changed</h3>
    <figure id="chart">
      <div class="axis quiet"><span>100%</span><span>50%</span><span>0%</span></div>
      <svg viewBox="0 0 1 1" preserveAspectRatio="none" role="img" aria-label="The goals' probabilities so far">
        <path d="M0 0H1M0 .5H1M0 1H1" />
        ${goals.toReversed().map(({ id }) => html`<polyline points=${points(id)} style=${{ stroke: `var(--${chosen.colourOf(id)})` }} />`)}
      </svg>
      <figcaption class="quiet"><span id="from">${from}</span><span id="to">${to}</span></figcaption>
    </figure>`;
}
