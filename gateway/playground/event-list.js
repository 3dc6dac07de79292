// Every event of a run. A stretch of one streamed type is one row, so that the others stand out.

import { stringify } from "./client.js";
import { element, setText } from "./dom.js";

const STREAMED = ["token", "reasoning", "tool_delta", "tool_progress"];
const GIST = 200;

export class EventList {
  node = element("div.events");
  #rows = [];
  #listed = 0;

  constructor(run) {
    this.run = run;
  }

  draw() {
    const changed = new Set();
    for (const event of this.run.events.slice(this.#listed)) {
      if (!STREAMED.includes(event.type) || this.#rows.at(-1)?.events[0].type !== event.type) {
        this.#rows.push(new Row(event));
        this.node.append(this.#rows.at(-1).node);
      }
      this.#rows.at(-1).events.push(event);
      changed.add(this.#rows.at(-1));
    }
    this.#listed = this.run.events.length;
    for (const row of changed) row.draw();
  }
}

class Row {
  events = [];
  #count = element("small");
  #gist = element("span");
  #body = element("pre");
  #shown = 0;

  constructor({ seq, type }) {
    const summary = element(
      "summary",
      element("i", String(seq)),
      element("div", element("b", type), this.#count),
      this.#gist,
    );
    this.node = element("details", { ontoggle: () => this.draw() }, summary, this.#body);
  }

  draw() {
    const { events } = this;
    const { type, seq, run, at, ...fields } = events[0];
    const isStreamed = STREAMED.includes(type);
    const pieces = () =>
      events.slice(0, GIST).map((each) => each.text ?? each.arguments ?? `${each.message ?? ""} `);
    setText(this.#gist, (isStreamed ? pieces().join("") : stringify(fields)).slice(0, GIST));
    setText(this.#count, events.length > 1 ? ` ×${events.length}` : "");
    if (!this.node.open) return;
    this.#body.append(
      events
        .slice(this.#shown)
        .map((each) => `${stringify(each, isStreamed ? 0 : 2)}\n`)
        .join(""),
    );
    this.#shown = events.length;
  }
}
