// Which model and tools the next run gets. The choice holds whether or not their lists have loaded.

import { $, element } from "./dom.js";
import { load, save } from "./saved.js";

export class Pickers {
  #choice = { toolsOff: [], ...load("choice") };
  #models = null;
  #tools = null;
  #usable = null;

  constructor(client) {
    this.client = client;
    $("model").onchange = () => this.#choose({ model: $("model").value });
    $("tool-list").onchange = ({ target: { name, checked } }) => {
      const others = this.#choice.toolsOff.filter((off) => off !== name);
      this.#choose({ toolsOff: checked ? others : [...others, name] });
      this.#count();
    };
    this.#showModels();
  }

  /** Fetches the lists that are missing. Each is shown as it comes: the models may wait on an upstream. */
  load() {
    return Promise.all([this.#models ?? this.#loadModels(), this.#tools ?? this.#loadTools()]);
  }

  /** A request names the tools that are on, so with any turned off it needs today's list. */
  async ready() {
    if (!this.#choice.toolsOff.length) return;
    await this.#loadTools();
    this.#usable = await this.client.tools({ model: this.fields.model }); // an agent has fewer
  }

  /** The picked fields of a run request. */
  get fields() {
    return {
      model: $("model").value || undefined,
      server_tools: this.#choice.toolsOff.length ? this.#on(this.#usable ?? this.#tools) : undefined,
    };
  }

  #on(tools) {
    return (tools ?? []).map(({ name }) => name).filter((name) => !this.#choice.toolsOff.includes(name));
  }

  #choose(change) {
    save("choice", Object.assign(this.#choice, change));
  }

  async #loadModels() {
    this.#models = (await this.client.models()).map(({ id }) => id);
    this.#showModels();
  }

  /** The gateway lists its default first. */
  #showModels() {
    const { model } = this.#choice;
    const ids = this.#models?.length ? this.#models : [model ?? ""];
    $("model").replaceChildren(
      ...ids.map((id) => new Option(id || "Default model", id, false, id === model)),
    );
  }

  async #loadTools() {
    this.#tools = await this.client.tools();
    const row = ({ name, description, read_only, approval }) =>
      element(
        "label",
        element("input", { type: "checkbox", name, checked: !this.#choice.toolsOff.includes(name) }),
        element(
          "span",
          element("code", name),
          read_only && element("small.badge", "read-only"),
          approval && element("small.badge.warn", "needs approval"),
          element("small.description", description),
        ),
      );
    const none = element("p", "This gateway has no tools for you.");
    $("tool-list").replaceChildren(...(this.#tools.length ? this.#tools.map(row) : [none]));
    this.#count();
  }

  #count() {
    const [on, all] = [this.#on(this.#tools).length, this.#tools.length];
    $("tool-count").textContent = on < all ? `${on}/${all}` : String(on);
  }
}
