// Correcting what tomd inferred, and the list of the corrections so far.

import { capital } from "../format.js";
import { html } from "../html.js";

// A link that opens an editor for one thing. `was` is its present value, and `options` are all that it may have.
export function Correct({ asking, name, was, options, place = name }) {
  const { editing, isEdited } = asking;
  if (editing?.place !== place) {
    return html`<button class="link" aria-label="Change ${name}" disabled=${isEdited} onClick=${() => asking.edit(place, was)}>Change</button>`;
  }
  const field = { id: "correction", value: editing.text, ref: focus, onInput: ({ target }) => asking.edit(place, target.value) };
  return html`<div id="correcting">
    <label>It should be${name === "agents" && ", as in Ada > Bo for what Ada thinks that Bo thinks"}
      ${options
        ? html`<select ...${field}>${Object.entries(options).map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select>`
        : html`<textarea rows=${Math.min(was.split("\n").length + 1, 8)} dir="auto" ...${field} />`}
    </label>
    <button id="correct" class="solid" disabled=${isEdited} onClick=${() => asking.correct(name, editing.text, was)}>Run again</button>
    ${" "}<button class="outlined" onClick=${() => asking.edit(null)}>Leave it</button>
  </div>`;
}

const focus = (element) => element?.focus();

// Of a value that has several lines, only those that differ are shown.
export function Corrections({ asking }) {
  const { corrections } = asking.run;
  const only = (text, other) => text.split("\n").filter((line) => line && !other.split("\n").includes(line));
  return corrections.length > 0 && html`
    <h3>Your corrections</h3>
    <ul id="corrections">${corrections.map(({ name, text, was }) => html`<li key=${name} class="heading">
      <div>
        <b>${capital(name)}</b>
        ${only(was, text).map((line) => html`<del dir="auto">${line}</del>`)}
        ${only(text, was).map((line) => html`<ins dir="auto">${line}</ins>`)}
      </div>
      <button class="link" disabled=${asking.isEdited} onClick=${() => asking.undo(name)}>Undo</button>
    </li>`)}</ul>`;
}
