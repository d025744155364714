// The Bayesian network behind an answer, the table of one of its variables, and the models that were tried.

import { capital, percent } from "../format.js";
import { html } from "../html.js";
import { Graph, layout } from "../vendor/dagre/dagre.js";

const BOX = { width: 124, height: 32 };
const ROWS = 64; // the most of a table that are shown
const LEGEND = { target: "what is asked", latent: "inferred", seen: "seen in the story", corrected: "corrected by you" };
const layouts = new WeakMap();

export function Network({ model, roleOf, picked, onPick }) {
  if (!layouts.has(model)) layouts.set(model, layOut(model));
  const graph = layouts.get(model), { width, height } = graph.graph();
  const box = (variable) => {
    const { name } = variable, { x, y } = graph.node(name);
    const onKeyDown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), onPick(name));
    return html`<g key=${name} class=${roleOf(variable)} role="button" tabindex="0" aria-pressed=${name === picked}
      transform="translate(${x} ${y})" onClick=${() => onPick(name)} onKeyDown=${onKeyDown}>
      <rect x=${-BOX.width / 2} y=${-BOX.height / 2} ...${BOX} rx=${roleOf(variable) === "seen" ? 4 : 16} />
      <text y="4">${name}</text>
    </g>`;
  };
  return html`
    <div id="scroller">
      <svg id="network" width=${width} height=${height} role="group" aria-label="The model of the mind">
        <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"><polygon points="0,0 8,4 0,8" /></marker>
        ${graph.edges().map((edge) => html`<polyline points=${graph.edge(edge).points.map(({ x, y }) => `${x},${y}`).join(" ")} marker-end="url(#arrow)" />`)}
        ${model.map(box)}
      </svg>
    </div>
    <ul id="network-legend" class="quiet">
      ${Object.entries(LEGEND).map(([role, meaning]) => html`<li><i class=${role}></i> ${meaning}</li>`)}
      <li>→ influences</li>
    </ul>`;
}

function layOut(model) {
  const graph = new Graph().setGraph({ rankdir: "TB", nodesep: 14, ranksep: 28, marginx: 4, marginy: 4 });
  for (const { name } of model) graph.setNode(name, { ...BOX });
  for (const { name, parents } of model) for (const parent of parents) graph.setEdge(parent, name, {});
  layout(graph);
  return graph;
}

// A variable's hypotheses are lettered, and its table refers to them, and to its parents', by those letters.
export function Tables({ variable: { name, parents, hypotheses, posterior, table }, model }) {
  const of = parents.map((parent) => model.find((each) => each.name === parent).hypotheses);
  const given = (row, n) => Math.floor(row / of.slice(n + 1).reduce((size, each) => size * each.length, 1)) % of[n].length;
  return html`
    <table id="hypotheses">
      <thead><tr><th scope="col">${capital(name)} may be</th><th scope="col">Given the story</th></tr></thead>
      <tbody>${hypotheses.map((text, n) => html`<tr><td dir="auto"><b>${letter(n)}</b> ${text || "nothing"}</td><td>${percent(posterior[n])}</td></tr>`)}</tbody>
    </table>
    <div class="scroller"><table id="likelihoods">
      <caption class="quiet">How likely each is ${parents.length ? "given what influences it" : "before any evidence"}</caption>
      <thead><tr>
        ${parents.map((parent) => html`<th scope="col" class="given">If ${parent} is</th>`)}
        ${hypotheses.map((_, n) => html`<th scope="col">${letter(n)}</th>`)}
      </tr></thead>
      <tbody>${table.slice(0, ROWS).map((chances, row) => html`<tr>
        ${of.map((texts, n) => html`<td class="given" dir="auto">${texts[given(row, n)] || "nothing"}</td>`)}
        ${chances.map((p) => html`<td>${percent(p)}</td>`)}
      </tr>`)}</tbody>
    </table></div>
    ${table.length > ROWS && html`<p class="quiet">These are the first ${ROWS} of ${table.length} rows.</p>`}`;
}

const letter = (n) => (n < 26 ? String.fromCharCode(65 + n) : `Z${n - 25}`);

export function Tried({ tried, utility }) {
  const chosen = tried.findLastIndex((trial) => trial.utility === utility);
  return html`<table id="tried">
    <caption class="quiet">A model's utility is higher when its answer is surer, and lower when it has more variables.</caption>
    <thead><tr><th scope="col">Variables</th><th scope="col">Utility</th></tr></thead>
    <tbody>${tried.map((trial, n) => html`<tr aria-current=${n === chosen}>
      <td>${trial.variables.join(", ")} ${n === chosen && html`<b class="tag good">chosen</b>`}</td><td>${trial.utility.toFixed(3)}</td>
    </tr>`)}</tbody>
  </table>`;
}
