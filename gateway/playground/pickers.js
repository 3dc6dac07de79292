// Which model and tools the next run gets.

import { $, element } from "./dom.js";

export class Pickers {
  /** `choice` is `{model, toolsOff}`, and is kept up to date in place. */
  constructor(choice) {
    this.choice = choice;
    $("model").onchange = () => (choice.model = $("model").value);
    $("tool-list").onchange = () => {
      choice.toolsOff = this.#names(false);
      this.#count();
    };
  }

  /** Each list is shown as soon as it comes: the models may wait on a slow upstream. */
  load(client) {
    return Promise.all([
      client.models().then((models) => this.#showModels(models)),
      client.tools().then((tools) => this.#showTools(tools)),
    ]);
  }

  /** The picked fields of a run request. */
  get fields() {
    return {
      model: $("model").value || undefined,
      server_tools: this.#names(false).length ? this.#names(true) : undefined,
    };
  }

  #showModels(models) {
    const options = models.map(({ id }) => new Option(id, id, false, id === this.choice.model));
    $("model").replaceChildren(...options);
  }

  #showTools(tools) {
    const row = ({ name, description, read_only, approval }) =>
      element(
        "label",
        element("input", { type: "checkbox", name, checked: !this.choice.toolsOff.includes(name) }),
        element(
          "span",
          element("code", name),
          read_only && element("small.badge", "read-only"),
          approval && element("small.badge.warn", "needs approval"),
          element("small.description", description),
        ),
      );
    const none = element("p", "This gateway has no tools for you.");
    $("tool-list").replaceChildren(...(tools.length ? tools.map(row) : [none]));
    this.#count();
  }

  #names(checked) {
    const boxes = [...$("tool-list").querySelectorAll("input")];
    return boxes.filter((box) => box.checked === checked).map((box) => box.name);
  }

  #count() {
    const [on, off] = [this.#names(true).length, this.#names(false).length];
    $("tool-count").textContent = off ? `${on}/${on + off}` : String(on);
  }
}
