// What has become of each source's messages. Refusals come first.

import { ago } from "../format.js";
import { Component, html, withCode } from "../html.js";

const LATELY = 600; // seconds
const BUILT_IN = { tomd: "MQTT, on tomd/events", http: "HTTP, on /v1/events" };
const OUTCOMES = { accepted: "accepted", partial: "accepted in part", old: "accepted, but too old to show", ignored: "ignored" };
const REASONS = {
  malformed: "not a valid event",
  limit: "past a limit",
  future: "dated in the future",
  retained: "left on the broker from earlier",
  off_map: "off the map",
  coarse: "too inaccurate",
  late: "out of order",
  duplicate: "seen before",
  unsupported: "not usable with these settings",
  not_allowed: "not on the allowed list",
  forgotten: "from someone who was forgotten",
  failed: "a fault in tomd",
};

const isRefusal = ([outcome]) => !Object.hasOwn(OUTCOMES, outcome);
const refusals = (outcomes) => Object.entries(outcomes).filter(isRefusal).map(([, tally]) => tally);

// The count of those kinds of refusal that are still happening.
export function refusedLately({ sources, now }) {
  return Object.values(sources).flatMap(refusals).reduce((sum, { count, last }) => sum + (now - last < LATELY ? count : 0), 0);
}

export function Sources({ sources, now }) {
  const heard = Object.entries(sources).filter(([name, outcomes]) => name !== "http" || Object.keys(outcomes).length);
  return html`<div id="sources" class="data">
    ${heard.sort(([, a], [, b]) => Boolean(refusals(b).length) - Boolean(refusals(a).length)).map(([name, outcomes]) => html`
      <section key=${name}>
        <h3 class="source">${Object.hasOwn(BUILT_IN, name) ? BUILT_IN[name] : name}</h3>
        ${!Object.keys(outcomes).length && html`<p class="quiet">Nothing has been heard yet.</p>`}
        <ul>
          ${Object.entries(outcomes).sort((a, b) => isRefusal(b) - isRefusal(a)).map(([outcome, tally]) =>
            html`<${Outcome} key=${outcome} outcome=${outcome} now=${now} ...${tally} />`)}
        </ul>
      </section>`)}
  </div>`;
}

function Outcome({ outcome, count, hint, last, now }) {
  const isRefused = isRefusal([outcome]);
  return html`<li class=${isRefused ? "refused" : ""}>
    <div class="heading">
      <b title=${outcome}>${count.toLocaleString()} ${isRefused ? `refused: ${REASONS[outcome] ?? outcome}` : OUTCOMES[outcome]}</b>
      <span class="quiet">${ago(now - last)}</span>
    </div>
    ${hint && html`<p class="quiet"><span class="hint">${withCode(fieldFirst(hint))}</span> <${Copy} key=${hint} text=${`${outcome}: ${hint}`} /></p>`}
  </li>`;
}

// The decoder says "Expected `float` <= 90.0 - at `$.lat`".
const fieldFirst = (hint) => hint.replace(/^Expected (.*) - at `\$\.(.+)`$/, "`$2` should be $1").replace(", got ", ", and not ");

// A page that is neither local nor on HTTPS has no clipboard. The hint can still be selected there.
class Copy extends Component {
  render({ text }, { result = "Copy" }) {
    const copy = () => navigator.clipboard.writeText(text).then(() => "Copied", () => "Not copied").then((result) => this.setState({ result }));
    return navigator.clipboard && html`<button class="link" onClick=${copy}>${result}</button>`;
  }
}
