// The state of the Ask dialog. Its rules keep an answer with its question:
//
// - `draft` is what is typed, and `inquiry` is the question that was sent, with every answer to it. Asking replaces
//   the inquiry at once, so no answer outlives its question.
// - Only the `pending` request may add an answer. Starting another, or cancelling, aborts it.
// - A correction counts only once it has been answered, so one that failed is never sent again by itself.

import { request } from "../connection.js";
import { explain } from "./errors.js";

const STORED = "tomd-ask";
const BLANK = { story: "", question: "", choices: "", agent: null, isAboutAgent: false };

export class Asking {
  isOpen = false;
  draft = BLANK;
  inquiry = null; // the `question`, its `runs` with the uncorrected one first, and the index of the one that is `shown`
  editing = null; // the `place` on the page whose editor is open, and the `text` so far
  pending = null; // when the request `began`, and whether it `isCorrection`
  failure = null; // its `text`, and whether it `isCorrection`
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    Object.assign(this, JSON.parse(stored((storage) => storage.getItem(STORED)) ?? "{}"));
  }

  // The answer that is shown, with the `corrections` that led to it and the `seconds` that it took.
  get run() {
    return this.inquiry?.runs[this.inquiry.shown];
  }

  get isEdited() {
    return JSON.stringify(questionOf(this.draft)) !== JSON.stringify(this.inquiry.question);
  }

  // The box for the chosen agent is ticked when the reader asks for that, or meets a new agent with no story typed.
  open(chosen, isAboutIt = false) {
    const agent = chosen?.detail?.observations.length ? chosen.name : chosen?.name === this.draft.agent ? chosen.name : null;
    if (agent !== this.draft.agent) {
      this.draft = { ...this.draft, agent, isAboutAgent: agent !== null && !this.draft.story.trim() };
      if (this.inquiry?.question.agent) this.#drop();
    }
    if (isAboutIt) this.draft = { ...this.draft, isAboutAgent: true };
    this.#set({ isOpen: true });
  }

  close() {
    this.#set({ isOpen: false });
  }

  type(fields) {
    this.#set({ draft: { ...this.draft, ...fields } });
  }

  edit(place, text) {
    this.#set({ editing: place === null ? null : { place, text } });
  }

  ask() {
    this.#drop();
    this.inquiry = { question: questionOf(this.draft), runs: [], shown: 0 };
    return this.#send([]);
  }

  // `was` is what tomd had made of it, which is listed beside the correction.
  correct(name, text, was) {
    const { corrections } = this.run, earlier = corrections.find((each) => each.name === name);
    const others = corrections.filter((each) => each !== earlier);
    return this.#send(text === earlier?.was ? others : [...others, { name, text, was: earlier?.was ?? was }]);
  }

  undo(name) {
    return this.#send(this.run.corrections.filter((each) => each.name !== name));
  }

  cancel() {
    const { isCorrection } = this.pending;
    this.#abort();
    this.#set({ failure: { text: "Cancelled.", isCorrection } });
  }

  // Drops all that came from the daemon, and keeps what was typed.
  clear() {
    if (!this.inquiry && !this.draft.agent) return;
    this.#drop();
    this.#set({ draft: { ...this.draft, agent: null, isAboutAgent: false } });
  }

  async #send(corrections) {
    this.#abort();
    const { inquiry } = this, known = inquiry.runs.findIndex((run) => JSON.stringify(run.corrections) === JSON.stringify(corrections));
    if (known >= 0) return this.#set({ inquiry: { ...inquiry, shown: known }, editing: null, failure: null });
    const pending = { began: Date.now(), isCorrection: inquiry.runs.length > 0, controller: new AbortController() };
    this.#set({ pending, failure: null });
    const outcome = await answerTo(inquiry, corrections, pending.controller.signal).then(
      (answer) => {
        const runs = [...inquiry.runs, { answer, corrections, seconds: (Date.now() - pending.began) / 1000 }];
        return { inquiry: { ...inquiry, runs, shown: runs.length - 1 }, editing: null };
      },
      (error) => ({ failure: { text: explain(error), isCorrection: pending.isCorrection } }),
    );
    if (this.pending === pending) this.#set({ ...outcome, pending: null });
  }

  #abort() {
    this.pending?.controller.abort();
    this.pending = null;
  }

  #drop() {
    this.#abort();
    Object.assign(this, { inquiry: null, editing: null, failure: null });
  }

  // An answer about a live agent holds what it did and said, so that one is never stored.
  #set(changes) {
    const { isOpen, draft, inquiry, editing } = Object.assign(this, changes);
    const kept = this.run && !inquiry.question.agent ? { isOpen, draft, inquiry, editing } : { isOpen, draft };
    stored((storage) => storage.setItem(STORED, JSON.stringify(kept)));
    this.#onChange();
  }
}

function questionOf({ story, question, choices, agent, isAboutAgent }) {
  const listed = choices.split("\n").map((choice) => choice.trim()).filter(Boolean);
  return { story: story.trim(), question: question.trim(), choices: listed, agent: isAboutAgent ? agent : null };
}

// A correction keeps the first answer's choices, which the language model may have proposed, and its story, which a
// live agent may have added to since.
async function answerTo({ question, runs: [first] }, corrections, signal) {
  const body = {
    ...question,
    choices: first?.answer.choices ?? question.choices,
    story_id: first?.answer.story_id,
    corrections: Object.fromEntries(corrections.map(({ name, text }) => [name, text])),
  };
  const response = await request("ask", { method: "POST", body: JSON.stringify(body), signal });
  const reply = await response.json().catch(() => ({ error: `tomd gave no answer, only the status ${response.status}` }));
  if (reply.error) throw new Error(reply.error);
  return reply;
}

// The tab's own storage lasts until the tab is closed. It may be full or turned off, and the dialog works without it.
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
