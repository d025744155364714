// The story and the mind behind an answer, in words.

import { count, percent } from "../format.js";
import { html } from "../html.js";
import { Correct } from "./correct.js";

const SURE = 0.8; // a less certain mark gives its probability
const STATES = { belief: "Believes", goal: "Wants", preference: "Prefers" };

export const kindOf = (variable) => variable.name.split(" ")[0];
export const likeliest = ({ hypotheses, posterior }) => hypotheses[posterior.indexOf(Math.max(...posterior))];

export function Story({ asking, answer: { story, model, agents, forgotten } }) {
  // With several observations, a sentence could belong to any of them. Each can then be corrected in the network.
  const observations = model.filter((variable) => kindOf(variable) === "observation");
  const row = ({ text, witnessed, sight }, n) => html`<li class=${witnessed === null ? "unread" : witnessed > 0.5 ? "witnessed" : "missed"}>
    ${(agents.length > 0 || witnessed === null) && html`<b class="tag">${markOf(witnessed)}</b>`}
    <span dir="auto"><span class="text">${text}</span>${sight && html`<span class="quiet">${sight}</span>`}</span>
    ${observations.length === 1 && witnessed !== null && html`
      <button class="link" disabled=${asking.isEdited} onClick=${() => reverse(asking, observations[0], story, n)}>
        Mark as ${witnessed > 0.5 ? "missed" : "witnessed"}
      </button>`}
  </li>`;
  const unread = story.filter(({ witnessed }) => witnessed === null).length;
  return html`
    <h3>${agents.length ? `The story, and what ${agents.join(" and ")}${agents.length > 1 ? " together" : ""} witnessed` : "The story"}</h3>
    ${forgotten > 0 && html`<p id="forgotten" class="notice warning">The story lacks the agent's first ${count(forgotten, "action")}, which tomd no longer keeps.</p>`}
    ${unread > 0 && html`<p id="unread" class="notice warning">The story is too long to read whole, so tomd left out ${count(unread, "sentence")}.</p>`}
    <ol id="sentences">${story.map(row)}</ol>`;
}

function markOf(witnessed) {
  if (witnessed === null) return "left out";
  const [word, p] = witnessed > 0.5 ? ["witnessed", witnessed] : ["missed", 1 - witnessed];
  return p < SURE ? `${word} ${percent(p)}` : word;
}

// An observation is the sentences that were witnessed, each with what it let the agent see, one to a line.
function reverse(asking, observation, story, index) {
  const was = likeliest(observation), lines = new Set(was.split("\n"));
  const isKept = ({ text, witnessed }, n) => (n === index ? witnessed <= 0.5 : witnessed > 0.5 && lines.has(text));
  const kept = story.filter(isKept).flatMap(({ text, sight }) => (sight ? [text, sight] : [text]));
  asking.correct(observation.name, kept.join("\n"), was);
}

// The agent's latest belief, and its goal or preference. What is asked cannot be corrected, since it is the answer.
export function Mind({ asking, answer: { model, agents }, target }) {
  const variables = Object.keys(STATES).map((kind) => model.findLast((variable) => kindOf(variable) === kind)).filter(Boolean);
  return variables.length > 0 && html`
    <h3>${agents.length > 1 ? `The mind of ${agents.at(-1)}, as ${agents[0]} sees it` : `The mind of ${agents[0]}`}</h3>
    <dl id="mind">${variables.map((variable) => html`
      <dt class="quiet">${STATES[kindOf(variable)]}</dt>
      <dd>
        <span dir="auto">${likeliest(variable).replaceAll("\n", " ") || "nothing"}</span>
        ${" "}<span class="quiet">${percent(Math.max(...variable.posterior))}</span>${" "}
        ${variable !== target && html`<${Correct} asking=${asking} name=${variable.name} was=${likeliest(variable)} />`}
      </dd>`)}
    </dl>`;
}
