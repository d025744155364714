// The side panel: the chosen agent, everyone else, tomd's accuracy, and what has become of each source's messages.

import { $, ago, blank, colour, element, line, minutes, percent, span } from "./dom.js";

const LISTED = 40, BARS = 6;
const ENGINES = { hivae: "from movement", autotom: "from words and actions", fused: "from movement and words" };
const SCORES = [
  ["brier", "Brier score (lower is better)", (score) => score.toFixed(3)],
  ["top1", "Likeliest goal is right", percent],
  ["calibration_error", "Calibration error", percent],
  ["eta_error", "ETA error", (seconds) => `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`],
];
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export function showAgents({ agents, chosen }) {
  const wanted = $("search").value.toLowerCase(), list = $("agents");
  const names = [...agents.keys()].filter((name) => name.toLowerCase().includes(wanted)).sort(byName);
  $("count").textContent = `${agents.size.toLocaleString()} ${agents.size === 1 ? "agent" : "agents"}`;
  const more = names.length > LISTED ? `and ${(names.length - LISTED).toLocaleString()} more` : "";
  $("note").textContent = agents.size ? more : "Nobody yet. Sources, below, says what has been heard.";
  // Rows are reused, since one that is replaced under the pointer would lose its click.
  while (list.children.length > Math.min(names.length, LISTED)) list.lastChild.remove();
  names.slice(0, LISTED).forEach((name, n) => {
    const button = (list.children[n] ?? list.appendChild(row())).firstChild, { status, goals } = agents.get(name).posterior;
    const [dot, ...cells] = button.children, texts = [name, goals[0]?.name ?? "unlisted", goals[0] ? percent(goals[0].p) : ""];
    Object.assign(button, { value: name, ariaPressed: name === chosen?.name });
    Object.assign(dot, { className: status, title: status });
    cells.forEach((cell, n) => cell.textContent === texts[n] || (cell.textContent = texts[n]));
  });
}

function row() {
  const button = element("button", "", element("i"), element("span", "cut"), element("span", "cut quiet"), element("span", "quiet"));
  button.onclick = () => (location.hash = encodeURIComponent(button.value));
  return element("li", "", button);
}

export function showChosen(world, now) {
  const { chosen } = world, posterior = world.agents.get(chosen?.name)?.posterior;
  $("chosen").hidden = !posterior;
  if (!posterior) return;
  const { goals, status, engine, t } = posterior, top = goals.slice(0, BARS);
  $("name").textContent = chosen.name;
  $("about").textContent = `${status}, ${ENGINES[engine]} · ${ago(now - t)}`;
  $("goals").replaceChildren(
    ...top.map((goal) => bar(goal.name, goal.p, world.colourOf(goal.id), goal.eta ? `in ${minutes(goal.eta)}` : "")),
    bar(engine === "autotom" ? "Something else" : "Somewhere else", remainder(top), "lost", ""),
  );
  showNext(posterior.next, now);
  chart(world, top, engine === "autotom");
  showEpisode(chosen);
  $("believed").hidden = !posterior.beliefs;
  $("beliefs").replaceChildren(...(posterior.beliefs ?? []).map(({ text, p }) => element("li", "", element("b", "", percent(p)), ` ${text}`)));
}

function showNext(next, now) {
  $("next").hidden = !next;
  if (!next) return;
  const top = next.goals.slice(0, BARS), wait = next.leaves - now;
  $("leaves").textContent = wait < 60 ? "may leave at any moment" : `leaves in about ${span(wait)}`;
  $("next-goals").replaceChildren(
    ...top.map((goal) => bar(goal.name, goal.p, "tracking", "")),
    bar("Somewhere else", remainder(top), "lost", ""),
  );
}

const remainder = (goals) => Math.max(1 - goals.reduce((sum, goal) => sum + goal.p, 0), 0);

function bar(name, p, own, eta) {
  const filled = element("div");
  Object.assign(filled.style, { width: percent(p), background: `var(--${own})` });
  const label = Object.assign(element("span", "cut", name), { title: name });
  return element("li", "", label, element("span", "quiet", eta), element("b", "", percent(p)), element("div", "bar", filled));
}

function chart(world, goals, byAction) {
  const past = world.chosen.past ?? [], canvas = $("chart");
  canvas.parentElement.hidden = past.length < 2;
  if (past.length < 2) return;
  const context = blank(canvas), first = past[0][0], last = past.at(-1)[0], { clientWidth: width, clientHeight: height } = canvas;
  const x = (t) => 2 + ((width - 4) * (t - first)) / (last - first || 1), y = (p) => 2 + (height - 4) * (1 - p);
  Object.assign(context, { strokeStyle: colour("line"), fillStyle: colour("quiet"), font: "10px system-ui, sans-serif" });
  for (const p of [0, 0.5, 1]) line(context, [[0, y(p)], [width, y(p)]]);
  for (const p of [0.5, 1]) context.fillText(percent(p), 0, y(p) + 12);
  for (const { id } of goals.toReversed()) {
    Object.assign(context, { strokeStyle: colour(world.colourOf(id)), lineWidth: 2 });
    line(context, past.map(([t, shares]) => [x(t), y(Object.hasOwn(shares, id) ? shares[id] : 0)]));
  }
  $("from").textContent = byAction ? `${last} actions ago` : `${minutes(last - first)} earlier`;
  $("to").textContent = "latest";
}

function showEpisode({ context, observations, weighed, particles }) {
  const list = $("actions"), shown = JSON.stringify([observations, weighed]);
  $("episode").hidden = !observations.length;
  $("context").textContent = context ?? "";
  if (list.shown !== shown) {
    list.replaceChildren(...observations.map((text, n) => element("li", n < weighed ? "" : "waiting", text)));
    Object.assign(list, { shown, scrollTop: list.scrollHeight });
  }
  const ranked = Object.entries(particles).sort((a, b) => b[1] - a[1]).slice(0, 20);
  $("particles").replaceChildren(...ranked.map(([goal, p]) => element("li", "cut", `${goal} ${percent(p)}`)));
}

export function showAccuracy({ trips, tomd, planner }) {
  $("accuracy").hidden = !trips;
  if (!trips) return;
  $("graded").textContent = `Accuracy on the latest ${trips === 1 ? "trip" : `${trips} trips`}`;
  $("scores").replaceChildren(
    ...SCORES.map(([key, name, format]) => {
      const cells = [tomd, planner].map((scores) => element("td", "", scores[key] === null ? "–" : format(scores[key])));
      return element("tr", "", Object.assign(element("th", "", name), { scope: "row" }), ...cells);
    }),
  );
}

export function showSources({ sources, now }) {
  const heard = Object.entries(sources).filter(([name, outcomes]) => name !== "http" || Object.keys(outcomes).length);
  $("sources").replaceChildren(
    ...heard.map(([name, outcomes]) => {
      const lines = Object.entries(outcomes).map(([outcome, { count, hint, last }]) => {
        const isRefusal = !["accepted", "partial", "old", "ignored"].includes(outcome);
        const summary = element("b", "", `${count.toLocaleString()} ${isRefusal ? "refused, " : ""}${outcome}`);
        return element("p", isRefusal ? "quiet refused" : "quiet", summary, ` · ${ago(now - last)}${hint && ` · ${hint}`}`);
      });
      return element("li", "", element("div", "", name), ...(lines.length ? lines : [element("p", "quiet", "nothing heard yet")]));
    }),
  );
}
