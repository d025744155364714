// Asks about a story or the chosen agent, draws the network behind the answer, and runs it again when corrected.

import { $, element, percent } from "./dom.js";

const ROWS = { goal: 0, preference: 0, observation: 1, belief: 2 }; // deeds and other outcomes go below
const BOX = { width: 116, height: 30, across: 136, down: 52 };

let asked, corrections = {};

export function setUpAsking(world) {
  $("open-ask").onclick = () => {
    const name = world.chosen?.observations.length ? world.chosen.name : null;
    $("about-agent").hidden = !name;
    Object.assign($("live"), { checked: Boolean(name), value: name ?? "" });
    $("live-name").textContent = name ?? "";
    $("ask").showModal();
  };
  $("close-ask").onclick = () => $("ask").close();
  $("form").onsubmit = (event) => {
    event.preventDefault();
    const choices = $("choices").value.split("\n").map((choice) => choice.trim()).filter(Boolean);
    asked = { story: $("story").value, question: $("question").value, choices, agent: $("live").checked ? $("live").value : null };
    corrections = {};
    run();
  };
}

async function run() {
  $("progress").textContent = "Thinking…";
  $("submit").disabled = true;
  try {
    const response = await fetch("v1/ask", { method: "POST", body: JSON.stringify({ ...asked, corrections }) });
    const answer = await response.json();
    if (answer.error) throw new Error(answer.error);
    asked.choices = answer.choices;
    show(answer);
    $("progress").textContent = "";
  } catch (error) {
    $("progress").textContent = error.message;
  }
  $("submit").disabled = false;
}

function show({ answer, p, choices, model, utility, tried, cost, asked: kind, agents }) {
  $("answer").hidden = false;
  $("verdict").textContent = `${choices[answer]} (${percent(p[answer])})`;
  $("account").textContent =
    `${kind}${agents.length ? ` of ${agents.join(" › ")}` : ""} · utility ${utility.toFixed(3)} · ` +
    `${cost.tokens.toLocaleString()} tokens, ${cost.depth} calls deep, ${cost.seconds.toFixed(1)} s`;
  $("tried").replaceChildren(...tried.map((each) => element("li", "quiet", `${each.utility.toFixed(3)}  ${each.variables.join(", ")}`)));
  const target = model.findLast((variable) => variable.name.split(" ")[0] === kind);
  draw(model, target, (variable) => inspect(variable, model, variable !== target));
  inspect(target, model, false);
}

function svg(tag, attributes, ...children) {
  const made = document.createElementNS($("network").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A column for each step. What holds throughout goes in the first, and what is yet to come in one of its own.
function draw(model, target, onPick) {
  const stepOf = (variable) => Number(variable.name.split(" ")[1]), rowOf = (variable) => ROWS[variable.name.split(" ")[0]] ?? 3;
  const steps = [...new Set(model.map(stepOf).filter(Boolean))], rows = [...new Set(model.map(rowOf))].sort();
  const columnOf = (variable) => (stepOf(variable) ? steps.indexOf(stepOf(variable)) : steps.length);
  const at = Object.fromEntries(model.map((each) => [each.name, [4 + columnOf(each) * BOX.across, 4 + rows.indexOf(rowOf(each)) * BOX.down]]));
  const links = model.flatMap(({ name, parents }) =>
    parents.map((parent) => {
      const [[x1, y1], [x2, y2]] = [at[parent], at[name]], { width, height } = BOX;
      const d = y1 === y2 ? `M${x1 + width} ${y1 + height / 2}H${x2}`
        : x1 > x2 ? `M${x1 + width / 2} ${y1 + height}V${y2 - 11}H${x2 + width - 20}V${y2}`
        : `M${x1 + width / 2} ${y1 + height}L${x2 + width / 2} ${y2}`;
      return svg("path", { d, "marker-end": "url(#arrow)" });
    }),
  );
  const boxes = model.map((variable) => {
    const [x, y] = at[variable.name], isSeen = /^(action|utterance) /.test(variable.name);
    const kind = variable === target ? "target" : variable.name in corrections ? "corrected" : isSeen ? "seen" : "";
    const box = svg("g", { class: kind, role: "button", tabindex: 0, transform: `translate(${x} ${y})` },
      svg("rect", { width: BOX.width, height: BOX.height, rx: isSeen ? 4 : 15 }),
      svg("text", { x: BOX.width / 2, y: BOX.height / 2 + 4 }, variable.name));
    box.onclick = () => onPick(variable);
    box.onkeydown = (event) => event.key === "Enter" && onPick(variable);
    return box;
  });
  $("graph").replaceChildren(...links, ...boxes);
  $("network").setAttribute("width", (Math.max(...model.map(columnOf)) + 1) * BOX.across);
  $("network").setAttribute("height", rows.length * BOX.down - 12);
}

function inspect({ name, parents, hypotheses, posterior, table }, model, isLatent) {
  $("variable").textContent = name;
  $("hypotheses").replaceChildren(...hypotheses.map((text, n) => element("li", "", element("b", "", percent(posterior[n])), ` ${text || "nothing"}`)));
  const sizes = parents.map((parent) => model.find((each) => each.name === parent).hypotheses.length);
  const given = (row) => parents.map((parent, n) => `${parent}: #${(Math.floor(row / sizes.slice(n + 1).reduce((a, b) => a * b, 1)) % sizes[n]) + 1}`);
  $("likelihoods").replaceChildren(...table.map((row, n) => element("li", "quiet", `${row.map(percent).join("  ")}  ${parents.length ? "given" : "beforehand"} ${given(n).join(", ")}`)));
  $("correcting").hidden = !(isLatent && name.split(" ")[0] in ROWS);
  $("correction").value = hypotheses[posterior.indexOf(Math.max(...posterior))];
  $("correct").onclick = () => {
    corrections[name] = $("correction").value;
    run();
  };
}
