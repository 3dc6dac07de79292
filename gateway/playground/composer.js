// The message box. Words that have not reached the gateway come back to it.

import { $, onSubmit, passFocus, submitOnEnter } from "./dom.js";
import { load, save } from "./saved.js";

export class Composer {
  #box = $("message");
  #restored = load("draft")?.unsent ?? [];
  #isDiscarded = false;

  /** `stop()` returns the messages that it held back, and `unsent()` those that a reload would lose. */
  constructor({ say, stop, unsent }) {
    const halt = () => this.takeBack(stop());
    onSubmit($("composer"), () => {
      const text = this.#box.value.trim();
      if (!text) return;
      this.focus();
      this.#write([]);
      say(text);
    });
    submitOnEnter(this.#box, halt);
    this.#box.oninput = () => this.#fit();
    $("stop").onclick = halt;
    for (const button of $("suggestions").children) {
      button.onclick = () => {
        this.focus();
        say(button.lastElementChild.textContent);
      };
    }
    // A phone may discard a hidden tab with no `pagehide`.
    const keep = () => save("draft", !this.#isDiscarded && { unsent: unsent(), typed: this.#box.value });
    document.addEventListener("visibilitychange", keep);
    addEventListener("pagehide", keep);
    this.#write([...this.#restored, load("draft")?.typed]);
  }

  focus() {
    this.#box.focus();
  }

  takeBack(texts) {
    if (texts.length) this.#write([...texts, this.#box.value]);
  }

  /** Stop has a place of its own, so that a second click on Send cannot land on it. */
  setBusy(isBusy) {
    if (!isBusy) passFocus($("stop"), this.#box);
    $("stop").hidden = !isBusy;
    $("chat").classList.toggle("busy", isBusy);
    this.#box.placeholder = isBusy ? "Add to your question" : "Send a message";
  }

  /** A reload can come between the gateway getting a question and the page hearing so. */
  dropIfSent(question) {
    const [first] = this.#restored.splice(0);
    if (first && first === question && this.#box.value.startsWith(first)) {
      this.#write([this.#box.value.slice(first.length).trimStart()]);
    }
  }

  /** Nothing is kept for the next load. */
  discard() {
    this.#isDiscarded = true;
  }

  #write(texts) {
    this.#box.value = texts.filter(Boolean).join("\n\n");
    this.#fit();
  }

  #fit() {
    $("message-box").dataset.text = this.#box.value;
    $("send").disabled = !this.#box.value.trim();
  }
}
