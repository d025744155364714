// Starts the page, and draws it again whenever there may be something new.

import { chosenName, goTo } from "./address.js";
import { AskDialog } from "./ask/dialog.js";
import { Asking } from "./ask/state.js";
import { $, html, render } from "./html.js";
import { Legend } from "./map/legend.js";
import { SiteMap } from "./map/map.js";
import { Header } from "./panel/header.js";
import { Panel } from "./panel/panel.js";
import { World } from "./world.js";

const EVERY = 250; // milliseconds between renderings, since "12 s ago" moves on by itself

const world = new World(), map = new SiteMap(world), asking = new Asking(show);
let shown = {};

function show() {
  const { state } = world.connection;
  if (state === "refused") asking.clear();
  shown = { at: performance.now(), state, site: world.site, chosen: world.chosen };
  document.body.classList.toggle("stale", state !== "live");
  render(html`<${Header} world=${world} onAsk=${() => asking.open(world.chosen)} />`, $("top"));
  render(html`<${Panel} world=${world} onAsk=${() => asking.open(world.chosen, true)} />`, $("panel"));
  render(html`<${Legend} world=${world} />`, $("map-foot"));
  render(asking.isOpen && html`<${AskDialog} asking=${asking} world=${world} />`, $("ask"));
  if (asking.isOpen !== $("ask").open) $("ask")[asking.isOpen ? "showModal" : "close"]();
}

function frame(now) {
  requestAnimationFrame(frame);
  const isUrgent = shown.state !== world.connection.state || shown.site !== world.site || shown.chosen !== world.chosen;
  if (isUrgent || now - shown.at > EVERY) show();
  map.draw(now);
}

addEventListener("hashchange", () => chosenName() !== world.chosen?.name && world.choose(chosenName()));
addEventListener("keydown", ({ key, target }) => key === "Escape" && world.chosen && !asking.isOpen && !target.value && goTo(null));
$("ask").addEventListener("close", () => asking.close());
world.choose(chosenName());
world.connect();
requestAnimationFrame(frame);
