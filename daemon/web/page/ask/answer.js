// An answer, explained in words first: the story, the belief, and then the answer itself. The network comes after.

import { count, duration, percent } from "../format.js";
import { $, Component, html } from "../html.js";
import { Correct, Corrections } from "./correct.js";
import { Network, Tables, Tried } from "./network.js";
import { Mind, Story, kindOf, likeliest } from "./story.js";

const KINDS = {
  belief: "what someone believes",
  goal: "what someone wants",
  action: "what someone will do",
  attitude: "how someone feels",
  preference: "what someone prefers",
  fact: "what really happened",
};
const LATENT = ["observation", "belief", "goal", "preference"];

export class Answer extends Component {
  #shown;

  render({ asking, progress }, { picked }) {
    const { inquiry: { question, runs: [first] }, run: { answer, corrections, seconds }, isEdited } = asking;
    const { model, asked, agents, premise, cost, llm } = answer, target = model.findLast((variable) => kindOf(variable) === asked);
    const variable = model.find(({ name }) => name === picked) ?? target;
    const roleOf = (each) =>
      corrections.some(({ name }) => name === each.name) ? "corrected" : each === target ? "target" : LATENT.includes(kindOf(each)) ? "latent" : "seen";
    return html`
      ${isEdited && html`<p id="edited" class="notice warning">You have changed the form, and this answer is to the earlier question. Press Ask for a new one.</p>`}
      <div id="answer" class=${isEdited ? "old" : ""}>
        <h2 id="asked" dir="auto">${question.question}</h2>
        <p id="account" class="quiet">
          ${question.agent && `About ${question.agent}. `}Answered by ${llm} in ${seconds < 10 ? `${seconds.toFixed(1)} s` : duration(seconds)}, with ${count(cost.tokens, "token")}.
        </p>
        <dl id="reading">
          <dt class="quiet">Asks</dt>
          <dd>${KINDS[asked]} <${Correct} asking=${asking} name="asked" was=${asked} options=${KINDS} /></dd>
          <dt class="quiet">About</dt>
          <dd>${agents.join("'s view of ") || "nobody's mind"} <${Correct} asking=${asking} name="agents" was=${agents.join(" > ")} /></dd>
          ${premise && html`<dt class="quiet">Supposes</dt><dd dir="auto">${premise}</dd>`}
        </dl>
        <${Story} asking=${asking} answer=${answer} />
        <${Mind} asking=${asking} answer=${answer} target=${target} />
        <${Verdict} answer=${answer} before=${corrections.length > 0 && first.answer} />
        <${Corrections} asking=${asking} />
        <details id="reasoning">
          <summary>The model behind this answer</summary>
          <${Network} model=${model} roleOf=${roleOf} picked=${variable.name} onPick=${(picked) => this.setState({ picked })} />
          <div id="variable">
            <${Tables} variable=${variable} model=${model} isSeen=${roleOf(variable) === "seen"} />
            ${["latent", "corrected"].includes(roleOf(variable)) && html`
              <${Correct} asking=${asking} name=${variable.name} was=${likeliest(variable)} place="box of ${variable.name}" />`}
          </div>
          <h3>Models tried</h3>
          <${Tried} ...${answer} />
        </details>
        <div class="foot">${progress}</div>
      </div>`;
  }

  componentDidMount() {
    this.#shown = this.props.asking.run;
    $("answer").scrollIntoView({ block: "nearest" });
  }

  // A correction may be made far from the answer that it changes.
  componentDidUpdate() {
    if (this.#shown !== this.props.asking.run) $("odds").scrollIntoView({ block: "nearest" });
    this.#shown = this.props.asking.run;
  }
}

function Verdict({ answer: { answer, choices, p, inverted }, before }) {
  return html`
    <h3>The answer${inverted && ", which is the least likely choice"}</h3>
    <p id="verdict" dir="auto" role="status">${choices[answer]} (${percent(p[answer])})</p>
    <table id="odds">
      <thead><tr><th scope="col">Choice</th>${before && html`<th scope="col">Before</th>`}<th scope="col">${before ? "Corrected" : "Chance"}</th></tr></thead>
      <tbody>${choices.map((choice, n) => html`<tr aria-current=${n === answer}>
        <td dir="auto">${choice}<div class="track"><div style=${{ width: percent(p[n]) }}></div></div></td>
        ${before && html`<td class="quiet">${percent(before.p[n])}</td>`}
        <td>${percent(p[n])}</td>
      </tr>`)}</tbody>
    </table>`;
}
