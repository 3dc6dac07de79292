// One question and the run that answers it, with what can be done to them.

import { copyButton, element, onceAFrame, onSubmit, passFocus, quietButton, submitOnEnter } from "./dom.js";
import { eventsOf, promptOf, textOf } from "./messages.js";
import { Transcript } from "./transcript.js";

export class Turn {
  /** Whether the conversation has it for good. One that failed before the model spoke is not kept. */
  isKept = false;
  /** Its stream was refused midway, so it has to be read again. */
  isLost = false;
  /** How many of the conversation's turns come before it. */
  place = 0;
  /** If it is not kept: how many turns the conversation had when it ended. */
  shownAt = null;
  #transcript;
  #isLive;

  /**
   * `messages` are what a live run was sent, or all that is stored of one that has ended.
   * `actions` has `inspect(turn)`, `curl(turn)` and `redo(turn, messages)`.
   */
  constructor(run, messages, isLive, actions) {
    Object.assign(this, { run, messages, actions });
    this.#isLive = isLive;
    this.#transcript = new Transcript(eventsOf(messages), isLive ? run : null);
    this.inspectButton = quietButton("Timeline", () => actions.inspect(this));
    this.inspectButton.classList.add("inspect");
    this.editButton = quietButton("Edit", () => this.#edit());
    this.redoButton = quietButton("", () => actions.redo(this, this.#asked));
    this.redoButton.classList.add("redo");
    const changes = element("span.changes", this.redoButton, this.editButton);
    this.copyButton = copyButton("Copy answer", () => this.#answer);
    const curl = copyButton("Copy as curl", () => actions.curl(this));
    this.footer = element("footer", this.inspectButton, changes, this.copyButton, curl);
    this.node = element("article.turn", this.#transcript.node, this.footer);
    run.addEventListener(
      "change",
      onceAFrame(() => this.draw()),
    );
    this.draw();
  }

  get isGoing() {
    return this.#isLive && !this.run.hasEnded;
  }

  /** The user's words, those sent during the run included. */
  get text() {
    return this.messages
      .filter(({ role }) => role === "user")
      .map(textOf)
      .join("\n\n");
  }

  /** Draws a past turn from its events, which have more than its messages, if they are still kept. */
  async replay() {
    const { run } = this;
    await run.follow();
    if (!run.done || this.#transcript.run) return;
    const transcript = new Transcript(eventsOf(this.#prompt), run);
    passFocus(this.#transcript.node, this.inspectButton);
    this.#transcript.node.replaceWith(transcript.node);
    this.#transcript = transcript;
    this.draw();
  }

  draw() {
    this.#transcript.draw();
    this.node.ariaBusy = String(this.isGoing);
    this.redoButton.textContent = this.#transcript.run?.error ? "Retry" : "Regenerate";
    this.copyButton.hidden = this.isGoing || !this.#answer;
  }

  get #prompt() {
    return promptOf(this.messages, this.run.events.filter(({ type }) => type === "steered").length);
  }

  /** All but the run's own answers. Calls and results are left out, as a token may not send them. */
  get #asked() {
    const { length } = this.#prompt;
    return this.messages.filter(({ role, tool_calls }, place) =>
      role === "assistant" ? place < length && !tool_calls : role !== "tool",
    );
  }

  get #answer() {
    return (
      this.run.done?.text ??
      this.messages
        .filter(({ role }) => role === "assistant")
        .map(textOf)
        .join("\n\n")
        .trim()
    );
  }

  #edit() {
    const box = element("textarea", {
      value: this.text,
      rows: 3,
      required: true,
      ariaLabel: "Your question",
    });
    const close = () => {
      form.remove();
      this.editButton.focus();
    };
    const send = () => {
      const content = box.value.trim();
      const instructions = this.messages.filter(({ role }) => ["system", "developer"].includes(role));
      if (content) this.actions.redo(this, [...instructions, { role: "user", content }]);
    };
    const form = element(
      "form.editor",
      box,
      element("p", "This replaces the turn, and all that follow it."),
      element("button", { type: "button", onclick: close }, "Cancel"),
      element("button.primary", "Replace"),
    );
    submitOnEnter(box, close);
    this.node.prepend(onSubmit(form, send));
    box.focus();
  }
}
