// The Bayesian network behind an answer, the table of one of its variables, and the models that were tried.

import { capital, percent } from "../format.js";
import { html } from "../html.js";
import { kindOf } from "./story.js";

const BOX = { width: 116, height: 32 }, CELL = { width: 144, height: 62 };
const LEVELS = { observation: 0, belief: 1, outcome: 2, goal: 3, preference: 3 }; // an outcome is an action or the like
const ROWS = 64; // the most of a table that are shown
const LEGEND = { target: "what is asked", latent: "inferred", seen: "seen in the story", corrected: "corrected by you" };

export function Network({ model, roleOf, picked, onPick }) {
  const at = layOut(model), extent = (axis) => Math.max(...[...at.values()].map((middle) => middle[axis]));
  const width = extent(0) + CELL.width / 2, height = extent(1) + CELL.height / 2;
  const box = (variable) => {
    const { name } = variable, [x, y] = at.get(name);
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
        ${model.flatMap(({ name, parents }) => parents.map((parent) => html`<path d=${arrow(at.get(parent), at.get(name))} marker-end="url(#arrow)" />`))}
        ${model.map(box)}
      </svg>
    </div>
    <ul id="network-legend" class="quiet">
      ${Object.entries(LEGEND).map(([role, meaning]) => html`<li><i class=${role}></i> ${meaning}</li>`)}
      <li>→ influences</li>
    </ul>`;
}

// The middle of each box. A step has a column, and what has no step goes in the last column, or after it if that is taken.
function layOut(model) {
  const stepOf = ({ name }) => Number(name.split(" ")[1]), rowOf = (variable) => LEVELS[kindOf(variable)] ?? LEVELS.outcome;
  const distinct = (numbers) => [...new Set(numbers)].sort((a, b) => a - b);
  const steps = distinct(model.map(stepOf).filter(Boolean)), rows = distinct(model.map(rowOf)), taken = new Set(), middles = new Map();
  for (const variable of model.toSorted((a, b) => !stepOf(a) - !stepOf(b))) {
    const row = rows.indexOf(rowOf(variable));
    let column = stepOf(variable) ? steps.indexOf(stepOf(variable)) : Math.max(steps.length - 1, 0);
    while (taken.has(`${row} ${column}`)) column++;
    taken.add(`${row} ${column}`);
    middles.set(variable.name, [(column + 0.5) * CELL.width, (row + 0.5) * CELL.height]);
  }
  return middles;
}

// From the edge of one box to the edge of another.
function arrow([x1, y1], [x2, y2]) {
  const [across, down] = y1 === y2 ? [(Math.sign(x2 - x1) * BOX.width) / 2, 0] : [0, (Math.sign(y2 - y1) * BOX.height) / 2];
  const [from, to] = [`${x1 + across} ${y1 + down}`, `${x2 - across} ${y2 - down}`], middle = (y1 + y2) / 2;
  return y1 === y2 || x1 === x2 ? `M${from}L${to}` : `M${from}V${middle}H${x2}L${to}`;
}

// A variable's hypotheses are lettered, and its table refers to them, and to its parents', by those letters.
export function Tables({ variable: { name, parents, hypotheses, posterior, table }, model, isSeen }) {
  const of = parents.map((parent) => model.find((each) => each.name === parent).hypotheses);
  const given = (row, n) => Math.floor(row / of.slice(n + 1).reduce((size, each) => size * each.length, 1)) % of[n].length;
  return html`
    <table id="hypotheses">
      <thead><tr><th scope="col">${capital(name)} may be</th><th scope="col">Given the story</th></tr></thead>
      <tbody>${hypotheses.map((text, n) => html`<tr><td dir="auto"><b>${letter(n)}</b> ${text || "nothing"}</td><td>${percent(posterior[n])}</td></tr>`)}</tbody>
    </table>
    <div class="scroller"><table id="likelihoods">
      <caption class="quiet">
        ${isSeen ? "How well each case explains it, where the best is 100%" : `How likely each is, ${parents.length ? "given what influences it" : "before any evidence"}`}
      </caption>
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
