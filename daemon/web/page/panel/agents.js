// What a newcomer sees first: what the page is for, and the list of agents.

import { goTo } from "../address.js";
import { count, percent } from "../format.js";
import { html } from "../html.js";
import { statusOf } from "../world.js";

const LISTED = 40;
const LETTERS = { ø: "o", ł: "l", đ: "d", ð: "d", ı: "i", ß: "ss", æ: "ae", œ: "oe" }; // Unicode cannot take these apart

export function Introduction({ world: { site, agents, status: { accuracy } }, open }) {
  return html`<section id="introduction">
    <h2>${site ? "Where is everyone going?" : "What is everyone trying to do?"}</h2>
    <p>
      tomd follows people and devices, called <i>agents</i>, and works out the goal of each from
      ${site ? " how it moves. Pick one to see its goals and paths." : " what it does and says. Pick one to see why."}
    </p>
    ${accuracy.trips > 0 && html`<p class="quiet">
      On the latest ${count(accuracy.trips, "trip")}, the likeliest goal was right ${percent(accuracy.tomd.top1)} of the time.
      ${" "}<button class="link" onClick=${() => open("accuracy")}>More</button>
    </p>`}
    ${!agents.size && html`<p id="nobody" class="notice info">
      Nobody is being followed. <button class="link" onClick=${() => open("sources")}>See what tomd has heard</button>
    </p>`}
  </section>`;
}

export function AgentList({ world, search, onSearch }) {
  const words = plain(search).split(/[\s,]+/).filter(Boolean), now = world.now;
  const found = words.length ? world.names.filter((name) => hasAll(plain(name), words)) : world.names;
  const listed = withFocused(found.slice(0, LISTED)), more = found.length - Math.min(found.length, LISTED);
  return html`<section hidden=${!listed.length && !search}>
    <input id="search" type="search" placeholder="Find an agent" aria-label="Find an agent" value=${search}
      onInput=${({ target }) => onSearch(target.value)} onKeyDown=${({ key }) => key === "Enter" && found.length && goTo(found[0])} />
    <ul id="agents" class="data">
      ${listed.map((name) => html`<${Row} key=${name} name=${name} world=${world} now=${now} />`)}
    </ul>
    <p id="note" class="quiet" role="status">
      ${more > 0 && `${more.toLocaleString()} more are not listed. Type part of a name to find one.`}
      ${words.length > 0 && !found.length && `No agent matches “${search.trim()}”.`}
    </p>
  </section>`;
}

function Row({ name, world, now }) {
  const posterior = world.agents.get(name)?.posterior, status = posterior ? statusOf(posterior, now) : "lost";
  const [text, p] = posterior ? gist(posterior, status, world.overdue(posterior)) : ["no longer followed"];
  return html`<li>
    <button data-name=${name} aria-pressed=${name === world.chosen?.name} onClick=${() => goTo(name)}>
      <i class="dot ${status}"></i>
      <span class="who" dir="auto">${name}</span>
      <span class="quiet cut" dir="auto">${text}</span>
      <span class="quiet">${p !== undefined && percent(p)}</span>
    </button>
  </li>`;
}

// The agent's state in a few words, and the probability of that.
function gist({ goals: [best], other, engine }, status, pending) {
  const isText = engine === "autotom";
  if (status === "lost") return ["lost"];
  if (pending && isText) return [`${count(pending, "action")} waiting`];
  if (status === "arrived" && !isText) return [best?.p > other ? `at ${best.name}` : "at an unlisted spot"];
  return best ? [isText ? best.name : `to ${best.name}`, best.p] : ["no goal yet"];
}

// The row that has the keyboard's focus stays where it is, even if its agent has gone or others now come first.
function withFocused(names) {
  const row = document.activeElement.closest("#agents li"), name = row?.firstChild.dataset.name;
  return !row || names.includes(name) ? names : names.toSpliced([...row.parentNode.children].indexOf(row), 0, name);
}

const hasAll = (text, words) => words.every((word) => text.includes(word));
const plain = (text) => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[^ -~]/g, (each) => LETTERS[each] ?? each);
