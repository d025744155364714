// The top of the page, which never scrolls away: whether what is shown is live, and if not, why.

import { count, sentence, span } from "../format.js";
import { html, withCode } from "../html.js";

const SWAP_SHOWN = 30_000; // milliseconds
const STATES = { connecting: "connecting", live: "live", silent: "no answer", down: "no daemon", refused: "signed out" };
const LLM_STATES = {
  loading: "is loading",
  down: "is down",
  unauthorised: "is unauthorised",
  out_of_budget: "is out of budget",
  rate_limited: "is rate-limited",
};

export function Header({ world, onAsk }) {
  const [word, tone] = summary(world);
  return html`
    <div class="bar">
      <h1>tomd</h1>
      <span id="site" class="quiet cut" dir="auto">${world.site?.name}</span>
      <span id="state" class=${tone} role="status">${word}</span>
      ${world.status?.llm && html`<button id="open-ask" class="solid" onClick=${onAsk}>Ask</button>`}
    </div>
    <div id="notices">${linkNotice(world)}${world.isLive && daemonNotices(world)}</div>`;
}

function summary({ connection: { state }, status }) {
  if (state !== "live") return [STATES[state], state === "connecting" ? "" : "bad"];
  if (status.trouble) return ["not ready", "warning"];
  return status.llm_status && status.llm_status.state !== "ready" ? ["text on hold", "warning"] : ["live", "good"];
}

// Only the `title` is announced, since the rest may tick.
export function Notice({ id, tone, title, children }) {
  return html`<p id=${id} class="notice ${tone}"><b role="alert">${title}</b> ${children}</p>`;
}

export function linkNotice({ connection: { state, cause, age } }, id = "link-notice") {
  if (state === "live" || state === "connecting") return null;
  if (state === "refused") {
    return html`<${Notice} id=${id} tone="bad" title="tomd no longer accepts this page's password, so the page is cleared.">
      <button class="link" onClick=${() => location.reload()}>Sign in again</button>
    <//>`;
  }
  const title = state === "silent" ? "tomd is not answering." : cause ? `tomd cannot answer: ${cause}.` : "tomd cannot be reached.";
  return html`<${Notice} id=${id} tone="bad" title=${title}>
    ${age !== null && `What you see is ${span(age)} old. `}The page keeps trying.
  <//>`;
}

export function llmNotice(llm, id = "llm-notice") {
  if (!llm || llm.state === "ready") return null;
  const waiting = llm.pending ? `${count(llm.pending, "action")} ${llm.pending === 1 ? "is" : "are"} waiting.` : "No action is waiting.";
  return html`<${Notice} id=${id} tone="warning" title="The language model ${LLM_STATES[llm.state] ?? "is not ready"}.">
    ${sentence(llm.cause)} ${waiting}
  <//>`;
}

function daemonNotices({ status: { trouble, reload_error, llm_status }, swap, site }) {
  return html`
    ${trouble && html`<${Notice} id="trouble-notice" tone="warning" title="tomd is not taking events in time.">Cause: ${trouble}.<//>`}
    ${llmNotice(llm_status)}
    ${reload_error && html`<${Notice} id="reload-notice" tone="warning" title="A reload was refused, so the old site still serves.">
      ${withCode(reload_error)}
    <//>`}
    ${swap && !reload_error && Date.now() - swap.at < SWAP_SHOWN && html`<${Notice} id="swap-notice" tone="info" title="The site has changed.">
      ${!site ? "tomd now has no map." : site.name === swap.from ? "Its map, places or model are new." : `This is now ${site.name}.`}
    <//>`}`;
}
