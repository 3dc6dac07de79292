// The side panel: one run's figures, timeline and events, and its request or its output.

import { stringify } from "./client.js";
import { $, copyButton, onceAFrame, patch, setText } from "./dom.js";
import { EventList } from "./event-list.js";
import { dollars, duration, UNKNOWN } from "./format.js";
import { codeBlock } from "./markdown.js";
import { Timeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

const CLOCK_MS = 100;

export class Inspector {
  #run = null;
  #curl = null;
  /** The views of the run, each made when its tab is first shown. */
  #views = {};
  #timed = 0;
  #closed = null;
  #clock = 0;
  #redraw = onceAFrame(() => this.#draw());
  #tabs = [...document.querySelectorAll("[role=tab]")];

  constructor() {
    for (const tab of this.#tabs) {
      tab.onclick = () => this.#select(tab).focus();
      tab.onkeydown = ({ key }) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
        const tabs = this.#tabs.filter(({ hidden }) => !hidden);
        if (step) this.#select(tabs.at((tabs.indexOf(tab) + step) % tabs.length)).focus();
      };
    }
    $("event-bar").append(
      copyButton("Copy all", () => this.#run.events.map((event) => stringify(event)).join("\n")),
    );
    $("close-inspector").onclick = () => {
      this.close();
      this.#closed();
    };
    this.#draw();
  }

  /** A chat has its run's output already, so it gives `curl()`, which is shown in its place. */
  show(run = null, curl = null) {
    if (run === this.#run) return;
    this.#run?.removeEventListener("change", this.#redraw);
    run?.addEventListener("change", this.#redraw);
    run?.follow();
    [this.#run, this.#curl, this.#views, this.#timed] = [run, curl, {}, 0];
    $("request-tab").hidden = !curl;
    $("output-tab").hidden = Boolean(curl);
    this.#select(this.#selected.hidden ? this.#tabs[0] : this.#selected);
  }

  /** On a narrow screen the panel covers the page while it is open. */
  open(closed) {
    this.#closed = closed;
    document.body.classList.add("inspecting");
    if (!$("main").checkVisibility({ visibilityProperty: true })) $("close-inspector").focus();
  }

  close() {
    document.body.classList.remove("inspecting");
  }

  get #selected() {
    return this.#tabs.find((tab) => tab.tabIndex === 0);
  }

  #select(chosen) {
    for (const tab of this.#tabs) {
      tab.ariaSelected = String(tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
    }
    this.#draw();
    return chosen;
  }

  #draw() {
    const run = this.#run;
    const absence = absenceOf(run);
    setText($("run-id"), run?.id ?? "");
    setText($("no-run"), absence);
    $("inspector").classList.toggle("empty", Boolean(absence));
    if (absence) return;
    if (!$("timeline-panel").hidden) this.#drawTimeline(run);
    if (!$("events-panel").hidden) this.#drawIn($("events"), () => new EventList(run));
    if (!$("output-panel").hidden) this.#drawIn($("output-panel"), () => new Transcript([], run));
    if (!$("request-panel").hidden) patch($("request-panel"), [codeBlock(this.#curl(), "curl")]);
    setText($("event-count"), `${run.events.length} events`);
  }

  #drawIn(parent, make) {
    if (!this.#views[parent.id]) parent.replaceChildren((this.#views[parent.id] = make()).node);
    this.#views[parent.id].draw();
  }

  #drawTimeline({ events, done, hasEnded }) {
    const timeline = (this.#views.timeline ??= new Timeline());
    while (this.#timed < events.length) timeline.add(events[this.#timed++]);
    const { began, elapsed, firstOutput } = timeline;
    const count = (tokens) => tokens?.toLocaleString() ?? UNKNOWN;
    setText($("first-output"), firstOutput == null ? UNKNOWN : duration(firstOutput));
    setText($("elapsed"), began ? duration(elapsed) : UNKNOWN);
    setText(
      $("tokens"),
      done?.usage ? `${count(done.usage.prompt_tokens)} / ${count(done.usage.completion_tokens)}` : UNKNOWN,
    );
    setText($("cost"), dollars(done?.cost));
    patch($("timeline"), began ? timeline.draw() : []);
    clearTimeout(this.#clock);
    if (!hasEnded) this.#clock = setTimeout(this.#redraw, CLOCK_MS);
  }
}

function absenceOf(run) {
  if (!run) return "A run's timeline, tokens and cost appear here.";
  if (!run.failure || run.events.length) return "";
  return run.failure.code === "run_not_found"
    ? "This run's events are no longer kept."
    : "The run ended before the model answered.";
}
