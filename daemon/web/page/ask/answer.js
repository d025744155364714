// An answer, explained in words first: the story, the belief, and then the answer itself. The network comes after.

import { capital, count, duration, percent } from "../format.js";
import { Component, html } from "../html.js";
import { Network, Tables, Tried } from "./network.js";

const KINDS = {
  belief: "what they believe",
  goal: "what they want",
  action: "what they will do",
  attitude: "how they feel",
  preference: "what they prefer",
  fact: "what really happened",
};
const CORRECTABLE = ["observation", "belief", "goal", "preference"];

const kindOf = (variable) => variable.name.split(" ")[0];
const likeliest = ({ hypotheses, posterior }) => hypotheses[posterior.indexOf(Math.max(...posterior))];

export class Answer extends Component {
  render({ asking, model: llm, progress }, { picked }) {
    const { inquiry: { question, runs: [first] }, run: { answer, corrections, seconds }, isEdited } = asking;
    const { model, asked, agents, cost } = answer, target = model.findLast((variable) => kindOf(variable) === asked);
    const variable = model.find(({ name }) => name === picked) ?? target ?? model[0];
    const roleOf = (each) =>
      corrections.some(({ name }) => name === each.name) ? "corrected" : each === target ? "target" : /^(action|utterance) /.test(each.name) ? "seen" : "latent";
    const correct = (name, was, options) => html`<${Correct} asking=${asking} name=${name} was=${was} options=${options} />`;
    return html`
      ${isEdited && html`<p id="edited" class="notice warning">You have changed the form, and this answer is to the earlier question. Press Ask for a new one.</p>`}
      <div id="answer" class=${isEdited ? "old" : ""}>
        <h2 id="asked" dir="auto">${question.question}</h2>
        <p id="account" class="quiet">
          ${question.agent && `About ${question.agent}. `}Answered by ${llm} in ${seconds < 10 ? `${seconds.toFixed(1)} s` : duration(seconds)}, with ${count(cost.tokens, "token")}.
        </p>
        <h3>The question, as tomd read it</h3>
        <div id="kind">It asks <b>${KINDS[asked] ?? asked}</b>. ${correct("asked", asked, KINDS)}</div>
        <div id="whose">It is about <b dir="auto">${agents.join(" > ") || "nobody's mind"}</b>. ${correct("agents", agents.join(" > "))}</div>
        <h3>The answer</h3>
        <${Verdict} answer=${answer} before=${corrections.length > 0 && first.answer} />
        <${Corrections} asking=${asking} />
        ${progress}
        ${variable && html`<details id="reasoning">
          <summary>The model behind this answer</summary>
          <${Network} model=${model} roleOf=${roleOf} picked=${variable.name} onPick=${(picked) => this.setState({ picked })} />
          <div id="variable">
            <${Tables} variable=${variable} model=${model} />
            ${variable !== target && CORRECTABLE.includes(kindOf(variable)) && correct(variable.name, likeliest(variable))}
          </div>
          <h3>Models tried</h3>
          <${Tried} ...${answer} />
        </details>`}
      </div>`;
  }
}

function Verdict({ answer: { answer, choices, p }, before }) {
  return html`
    <p id="verdict" dir="auto">${choices[answer]} (${percent(p[answer])})</p>
    <table id="odds">
      <thead><tr><th scope="col">Choice</th>${before && html`<th scope="col">Before</th>`}<th scope="col">${before ? "Corrected" : "Chance"}</th></tr></thead>
      <tbody>${choices.map((choice, n) => html`<tr aria-current=${n === answer}>
        <td dir="auto">${choice}<div class="track"><div style=${{ width: percent(p[n]) }}></div></div></td>
        ${before && html`<td class="quiet">${percent(before.p[n])}</td>`}
        <td>${percent(p[n])}</td>
      </tr>`)}</tbody>
    </table>`;
}

function Corrections({ asking }) {
  const { corrections } = asking.run;
  return corrections.length > 0 && html`
    <h3>Your corrections</h3>
    <ul id="corrections">${corrections.map(({ name, text, was }) => html`<li key=${name} class="heading">
      <span dir="auto"><b>${capital(name)}:</b> <del>${was || "nothing"}</del> → <ins>${text || "nothing"}</ins></span>
      <button class="link" disabled=${asking.isEdited} onClick=${() => asking.undo(name)}>Undo</button>
    </li>`)}</ul>`;
}

// A link that opens an editor for one thing that tomd inferred.
function Correct({ asking, name, was, options }) {
  const { editing, isEdited } = asking;
  if (editing?.name !== name) {
    return html`<button class="link" aria-label="Correct ${name}" disabled=${isEdited} onClick=${() => asking.edit(name, was)}>Correct</button>`;
  }
  const field = { id: "correction", value: editing.text, ref: focusOnce, onInput: ({ target }) => asking.edit(name, target.value) };
  return html`<div id="correcting">
    <label>It should be${name === "agents" && ", as in Ada > Bo for what Ada thinks that Bo thinks"}
      ${options
        ? html`<select ...${field}>${Object.entries(options).map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select>`
        : html`<textarea rows="2" dir="auto" ...${field} />`}
    </label>
    <button id="correct" class="solid" disabled=${isEdited} onClick=${() => asking.correct(name, editing.text, was)}>Run again</button>
    ${" "}<button class="outlined" onClick=${() => asking.edit(null)}>Leave it</button>
  </div>`;
}

const focusOnce = (element) => element?.focus();
