// One question and the run that answers it.

import { curl } from "./curl.js";
import { copyButton, duration, element, setText } from "./dom.js";
import { Markdown } from "./markdown.js";
import { Timeline } from "./timeline.js";
import { ToolCard } from "./tool-card.js";

const ENDINGS = {
  length: "The answer was cut off at the model's length limit.",
  content_filter: "The provider's content filter stopped the answer.",
  max_rounds: "The run used all of its rounds.",
  cancelled: "Stopped.",
  interrupted: "The gateway stopped before the run finished.",
};

export class Turn {
  /** Each event with its time of arrival: `{event, at}`. */
  log = [];
  timeline = new Timeline();
  /** `{at, done}` once the run has ended, or `{at, failure}` if it could not be followed. */
  end = null;
  #cards = new Map();
  #changed = new Set();
  #streaming = null;
  #parts = element("div.parts");

  constructor({ request, key, started }, { client, inspect }) {
    Object.assign(this, { request, key, started, client });
    this.inspectButton = element("button.quiet.inspect", { onclick: () => inspect(this) }, "Timeline");
    this.footer = element("footer", this.inspectButton);
    this.node = element(
      "article.turn",
      { ariaBusy: "true" },
      element("p.question", request.message),
      this.#parts,
      this.footer,
    );
  }

  get run() {
    return this.log[0]?.event.run;
  }

  get elapsed() {
    return this.end?.at ?? Date.now() - this.started;
  }

  get curl() {
    return curl(this.client, this.request);
  }

  add(event, at = this.elapsed) {
    this.log.push({ event, at });
    this.timeline.add(event, at);
    if (event.type === "token") this.#stream(Markdown, event.text, at);
    else if (event.type === "reasoning") this.#stream(Thoughts, event.text, at);
    else if (event.type === "done") this.#finish({ at, done: event });
    else if (event.call) this.#toCard(event, at);
  }

  fail(failure, at = this.elapsed) {
    this.#finish({ at, failure });
  }

  draw() {
    for (const part of this.#changed) part.draw();
    this.#changed.clear();
  }

  #stream(Kind, text, at) {
    if (!(this.#streaming instanceof Kind)) this.#streaming = this.#show(new Kind(at), at);
    this.#streaming.append(text);
    this.#changed.add(this.#streaming);
  }

  #toCard(event, at) {
    if (!this.#cards.has(event.call)) {
      const resolve = (answer) => this.client.resolve(event.run, event.call, answer);
      this.#cards.set(event.call, this.#show(new ToolCard(event.name, resolve), at));
    }
    const card = this.#cards.get(event.call);
    card.add(event);
    this.#changed.add(card);
  }

  #show(part, at) {
    this.#streaming?.finish?.(at);
    this.#streaming = null;
    this.#parts.append(part.node);
    return part;
  }

  #finish(end) {
    const { at, done } = (this.end = end);
    // A run stopped before its first event ends in a refusal, not in `done`.
    const reason = done?.reason ?? end.failure.code;
    const error = reason !== "cancelled" && (end.failure ?? done.error)?.message;
    const notice = error || done?.refusal || ENDINGS[reason];
    this.#streaming?.finish?.(at);
    for (const card of this.#cards.values()) card.close();
    if (notice) this.#parts.append(element(error ? "p.notice.error" : "p.notice", notice));
    if (done?.text) this.footer.append(copyButton("Copy answer", () => done.text));
    this.footer.append(copyButton("Copy as curl", () => this.curl));
    this.node.ariaBusy = "false";
  }
}

/** The model's reasoning, folded away behind its latest words. */
class Thoughts {
  #title = element("b", "Thinking");
  #latest = element("span");
  #body = element("p");
  #text = "";
  node = element("details.thoughts", element("summary", this.#title, this.#latest), this.#body);

  constructor(from) {
    this.from = from;
  }

  append(text) {
    this.#text += text;
  }

  finish(at) {
    this.#title.textContent = `Thought for ${duration(at - this.from)}`;
    this.#latest.remove();
  }

  draw() {
    setText(this.#latest, this.#text.slice(-80));
    setText(this.#body, this.#text.trim());
  }
}
