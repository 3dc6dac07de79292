// The side panel: one run's figures, timeline, raw events and request.

import { $, copyButton, duration, element, followEnd, setText } from "./dom.js";
import { codeBlock } from "./markdown.js";

const EVENT_ROWS = 1000;

export class Inspector {
  #turn = null;
  #listed = 0;
  #tabs = [...document.querySelectorAll("[role=tab]")];

  constructor() {
    for (const [index, tab] of this.#tabs.entries()) {
      tab.onclick = () => this.#select(tab);
      tab.onkeydown = ({ key }) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
        if (step) this.#select(this.#tabs.at((index + step) % this.#tabs.length));
      };
    }
    const lines = () => this.#turn.log.map(({ event }) => JSON.stringify(event)).join("\n");
    $("event-bar").append(copyButton("Copy all", lines));
    $("close-inspector").onclick = () => this.close();
    followEnd($("event-scroller"), $("events"));
  }

  show(turn) {
    this.#turn?.node.classList.remove("inspected");
    this.#turn = turn;
    this.#listed = 0;
    turn?.node.classList.add("inspected");
    $("inspector").classList.toggle("empty", !turn);
    $("events").replaceChildren();
    if (turn) $("request-panel").replaceChildren(codeBlock(turn.curl, "curl"));
    this.draw();
  }

  /** On a narrow screen the panel covers the chat while it is open. */
  open(turn) {
    this.show(turn);
    document.body.classList.add("inspecting");
    this.#tabs.find((tab) => tab.tabIndex === 0).focus();
  }

  close() {
    document.body.classList.remove("inspecting");
    this.#turn?.inspectButton.focus();
  }

  draw() {
    const turn = this.#turn;
    setText($("run-id"), turn?.run ?? "");
    if (!turn) return;
    if (!$("timeline-panel").hidden) this.#drawTimeline(turn);
    if (!$("events-panel").hidden) this.#drawEvents(turn.log);
  }

  #select(chosen) {
    for (const tab of this.#tabs) {
      tab.ariaSelected = String(tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
    }
    chosen.focus();
    this.draw();
  }

  #drawTimeline({ timeline, elapsed, end }) {
    const usage = end?.done?.usage;
    setText($("first-output"), timeline.firstOutput === null ? "–" : duration(timeline.firstOutput));
    setText($("elapsed"), duration(elapsed));
    setText($("tokens"), usage ? `${usage.prompt_tokens} / ${usage.completion_tokens}` : "–");
    $("timeline").replaceChildren(...timeline.draw(elapsed, !end));
  }

  #drawEvents(log) {
    const list = $("events");
    list.append(...log.slice(Math.max(this.#listed, log.length - EVENT_ROWS)).map(eventRow));
    this.#listed = log.length;
    for (let extra = list.childElementCount - EVENT_ROWS; extra > 0; extra--) list.firstChild.remove();
    const shown = log.length > EVENT_ROWS ? `The last ${EVENT_ROWS} of ` : "";
    setText($("event-count"), `${shown}${log.length} events`);
  }
}

function eventRow({ event }) {
  const { type, seq, run, ...fields } = event;
  const gist = JSON.stringify(fields).slice(0, 200);
  return element(
    "details",
    element("summary", element("i", String(seq)), element("b", type), element("span", gist)),
    element("pre", JSON.stringify(event, null, 2)),
  );
}
