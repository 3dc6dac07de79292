// What was said and done, drawn from events: messages, reasoning, text and tool cards.

import { gallery } from "./attachments.js";
import { element, setText } from "./dom.js";
import { Markdown } from "./markdown.js";
import { ToolCard } from "./tool-card.js";

const ENDINGS = {
  length: "The answer was cut off at the model's length limit.",
  content_filter: "A content filter stopped the answer.",
  max_rounds: "The run used all of its rounds.",
  cancelled: "Stopped.",
  interrupted: "The gateway stopped before the run finished.",
};

export function question({ text, images }) {
  return element("div.question", text, gallery(images));
}

export class Transcript {
  node = element("div.parts");
  #cards = new Map();
  #changed = new Set();
  #streaming = null;
  #drawn = 0;
  #isClosed = false;

  /** It starts with the `earlier` events, and goes on with those of `run`, if there is one. */
  constructor(earlier, run) {
    this.run = run;
    for (const event of earlier) this.#add(event);
    this.draw();
  }

  draw() {
    const { run } = this;
    while (this.#drawn < run?.events.length) this.#add(run.events[this.#drawn++]);
    if (run?.hasEnded && !this.#isClosed) this.#close(run);
    for (const part of this.#changed) part.draw();
    this.#changed.clear();
  }

  #add(event) {
    if (event.type === "token") this.#stream(Markdown, event.text);
    else if (event.type === "reasoning") this.#stream(Thoughts, event.text);
    else if (event.type === "steered") this.#show({ node: question(event) });
    else if (event.call) this.#toCard(event);
  }

  #stream(Kind, text) {
    if (!(this.#streaming instanceof Kind)) this.#streaming = this.#show(new Kind());
    this.#streaming.append(text);
    this.#changed.add(this.#streaming);
  }

  #toCard(event) {
    if (!this.#cards.has(event.call)) {
      const resolve = (answer) => this.run.client.resolve(event.run, event.call, answer);
      this.#cards.set(event.call, this.#show(new ToolCard(event.name, resolve)));
    }
    const card = this.#cards.get(event.call);
    card.add(event);
    this.#changed.add(card);
  }

  #show(part) {
    this.#streaming?.finish?.();
    this.#streaming = null;
    this.node.append(part.node);
    return part;
  }

  #close({ done, reason, error }) {
    this.#isClosed = true;
    this.#streaming?.finish?.();
    for (const card of this.#cards.values()) card.close(Boolean(done));
    const notice = error?.message || done?.refusal || ENDINGS[reason];
    if (notice) this.node.append(element(error ? "p.notice.error" : "p.notice", notice));
  }
}

/** The model's reasoning, folded away behind its latest words. */
class Thoughts {
  #latest = element("span");
  #body = element("p");
  #text = "";
  node = element("details.thoughts", element("summary", element("b", "Reasoning"), this.#latest), this.#body);

  append(text) {
    this.#text += text;
  }

  finish() {
    this.#latest.remove();
  }

  draw() {
    setText(this.#latest, this.#text.slice(-80));
    setText(this.#body, this.#text.trim());
  }
}
