// The Ask dialog: the form, how the request is getting on, and the answer.

import { capital, duration } from "../format.js";
import { html, withCode } from "../html.js";
import { linkNotice, llmNotice } from "../panel/header.js";
import { Answer } from "./answer.js";

const EXAMPLE = {
  story: "Ada puts the key in the basket. Ada leaves. Bo moves the key to the box. Ada returns.",
  question: "Where does Ada think the key is?",
  choices: "box\nbasket",
};

export function AskDialog({ asking, world }) {
  const { draft, pending, failure } = asking, llm = world.status?.llm_status;
  const field = (name) => ({ id: name, value: draft[name], dir: "auto", onInput: ({ target }) => asking.type({ [name]: target.value }) });
  const submit = (event) => {
    event.preventDefault();
    asking.ask();
  };
  const progress = html`<${Progress} asking=${asking} llm=${llm} />`, isCorrection = (pending ?? failure)?.isCorrection;
  return html`
    <div class="title">
      <div class="heading">
        <h2 id="ask-title">Ask about a mind</h2>
        <button id="close-ask" class="close" aria-label="Close" onClick=${() => asking.close()}>×</button>
      </div>
      ${linkNotice(world, "ask-notice") ?? (!llm?.questions && llmNotice(llm, "ask-notice"))}
    </div>
    <form onSubmit=${submit}>
      <p class="quiet">
        tomd works out what someone believes, wants or will do, and shows its reasoning.${" "}
        ${!(draft.story || draft.question || draft.isAboutAgent) && html`<button type="button" class="link" onClick=${() => asking.type(EXAMPLE)}>Try an example</button>`}
      </p>
      ${draft.agent && html`<label class="tick">
        <input id="live" type="checkbox" checked=${draft.isAboutAgent} onChange=${({ target }) => asking.type({ isAboutAgent: target.checked })} />
        <span>About what <b id="live-name" dir="auto">${draft.agent}</b> has done and said</span>
      </label>`}
      <label>${draft.isAboutAgent ? "What happened before that, if anything" : "Story"} <textarea rows="3" ...${field("story")} /></label>
      <label>Question <input required autofocus ...${field("question")} /></label>
      <label>Choices, one to a line, or none to let tomd propose some <textarea rows="2" ...${field("choices")} /></label>
      <button id="submit" class="solid">Ask</button>
      ${!isCorrection && progress}
    </form>
    ${asking.run && html`<${Answer} asking=${asking} progress=${isCorrection && progress} />`}`;
}

// Questions may have a model of their own, which is fetched and loaded for the first one.
function Progress({ asking, llm }) {
  const { pending, failure } = asking, { model = "the language model", state, stage, share } = llm?.questions ?? llm ?? {};
  const isLoading = state === "loading" && stage;
  if (failure) {
    return html`<p id="failure" class="notice bad" role="alert">${withCode(failure.text)}${failure.isCorrection && " The answer is unchanged."}</p>`;
  }
  return pending && html`<p id="progress" class="notice info">
    <span role="status">${isLoading ? capital(stage) : "Waiting for"} ${model}</span>, ${duration((Date.now() - pending.began) / 1000)} so far.${" "}
    <button id="cancel" type="button" class="link" onClick=${() => asking.cancel()}>Cancel</button>
    ${isLoading && html`<progress value=${share} aria-label=${stage} />`}
  </p>`;
}
