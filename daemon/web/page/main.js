// Starts the page. The address after # names the chosen agent.

import { setUpAsking } from "./ask.js";
import { $ } from "./dom.js";
import { SiteMap } from "./map.js";
import { showAccuracy, showAgents, showChosen, showSources } from "./panel.js";
import { World, get } from "./world.js";

const PANEL_EVERY = 250, STATUS_EVERY = 1000; // milliseconds

const world = new World();
let map, reloads, clockOffset = 0, shown = { at: -Infinity };

function follow() {
  world.choose(new URLSearchParams(`name=${location.hash.slice(1)}`).get("name"));
  const position = world.agents.get(world.chosen?.name)?.posterior.position;
  if (position) map?.view.reveal(position);
  if (world.chosen) document.querySelector("aside").scrollTo(0, 0);
}

async function poll() {
  let trouble;
  try {
    const status = await get("status");
    if (status.reloads !== reloads) useSite(await get("site"));
    [reloads, trouble, clockOffset] = [status.reloads, status.trouble, status.now - Date.now() / 1000];
    showSources(status);
    showAccuracy(status.accuracy);
    $("open-ask").hidden = !status.llm;
  } catch {
    [reloads, trouble] = [undefined, "no daemon"];
  }
  trouble ??= world.isLive ? null : "connecting";
  Object.assign($("state"), { textContent: trouble ?? "live", className: trouble ? "" : "live" });
  shown.changes = undefined; // "12 s ago" moves on by itself
  setTimeout(poll, STATUS_EVERY);
}

function useSite(site) {
  if (!site) return;
  $("site").textContent = site.name;
  if (map) map.use(site);
  else map = new SiteMap(site, world);
}

function frame(now) {
  requestAnimationFrame(frame);
  map?.draw(now);
  if (shown.changes !== world.changes && now - shown.at > PANEL_EVERY) {
    showAgents(world);
    showChosen(world, Date.now() / 1000 + clockOffset);
    shown = { at: now, changes: world.changes };
  }
}

$("search").oninput = () => showAgents(world);
$("close").onclick = () => (location.hash = "");
addEventListener("keydown", (event) => event.key === "Escape" && !$("ask").open && (location.hash = ""));
addEventListener("hashchange", follow);
setUpAsking(world);
follow();
world.connect();
poll();
requestAnimationFrame(frame);
