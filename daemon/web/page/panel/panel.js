// The side panel, with a tab each for the agents, the sources and tomd's accuracy.

import { count } from "../format.js";
import { $, Component, html } from "../html.js";
import { Accuracy } from "./accuracy.js";
import { Agent } from "./agent.js";
import { AgentList, Introduction } from "./agents.js";
import { Sources, refusedLately } from "./sources.js";

export class Panel extends Component {
  state = { tab: "agents", search: "" };
  #chosen = null;

  render({ world, onAsk }, { tab, search }) {
    if (!world.status) return null;
    const refused = refusedLately(world.status), open = (tab) => this.setState({ tab });
    const button = (name, ...content) =>
      html`<button id="${name}-tab" aria-current=${name === tab} onClick=${() => open(name)}>${content}</button>`;
    return html`
      <nav>
        ${button("agents", count(world.agents.size, "agent"))}
        ${button("sources", "Sources", refused > 0 && html`<b class="badge">${refused.toLocaleString()} refused</b>`)}
        ${world.site && button("accuracy", "Accuracy")}
      </nav>
      <div id="view" key=${tab}>
        ${tab === "agents" && html`
          ${world.chosen ? html`<${Agent} world=${world} onAsk=${onAsk} />` : html`<${Introduction} world=${world} open=${open} />`}
          <${AgentList} world=${world} search=${search} onSearch=${(search) => this.setState({ search })} />`}
        ${tab === "sources" && html`<${Sources} sources=${world.status.sources} now=${world.now} />`}
        ${tab === "accuracy" && html`<${Accuracy} ...${world.status.accuracy} />`}
      </div>`;
  }

  // A new choice is brought into sight. The keyboard's focus goes with it, and comes back to its row afterwards.
  componentDidUpdate() {
    const before = this.#chosen, name = this.props.world.chosen?.name ?? null;
    if (name === before) return;
    if (name && this.state.tab !== "agents") return this.setState({ tab: "agents" });
    this.#chosen = name;
    if (name) $("view")?.scrollTo(0, 0);
    if (name && $("agents")?.contains(document.activeElement)) $("name").focus();
    if (!name && document.activeElement === document.body) $("agents")?.querySelector(`[data-name="${CSS.escape(before)}"]`)?.focus();
  }
}
