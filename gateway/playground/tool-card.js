// One tool call, from the first fragment of its arguments to its result.

import { approvalForm, settle } from "./approval.js";
import { dataView, gallery } from "./attachments.js";
import { element, passFocus, setText } from "./dom.js";
import { duration, exactly, summarize } from "./format.js";

const PROGRESS_LINES = 200;

/** What the gateway tells the model of a call that it ended itself, which is no tool's failure. */
const ENDED_BY_THE_GATEWAY = {
  "Error: The call was cancelled.": "Cancelled",
  "Error: The run ended before this call was made.": "Not run",
  "Error: The request expired with no answer from the user.": "Expired",
  "Error: The call was interrupted, outcome unknown: it may have taken effect.": "Outcome unknown",
};

/** A result's state, and the words for it. */
export function outcomeOf({ content, is_error, superseded, denied, duration_ms }) {
  if (superseded) return ["skipped", "Superseded"];
  if (denied) return ["skipped", "Denied"];
  if (!is_error) return ["ok", duration_ms === undefined ? "Ran" : `Ran in ${duration(duration_ms)}`];
  return Object.hasOwn(ENDED_BY_THE_GATEWAY, content)
    ? ["skipped", ENDED_BY_THE_GATEWAY[content]]
    : ["failed", "Failed"];
}

export class ToolCard {
  #arguments = "";
  #gist = null;
  #log = [];
  #brief = element("span.brief");
  #status = element("span.status");
  #argumentsView = element("pre");
  #logView = element("pre");
  #resultView = element("pre");
  #news = element("span");
  #bar = element("progress", { ariaLabel: "Progress" });
  #progress = element("div.progress", { hidden: true }, this.#bar, this.#news);
  #attached = element("div.attached");
  #approval = null;

  /** `resolve(answer)` sends the user's verdict. */
  constructor(name, resolve) {
    this.resolve = resolve;
    this.summary = element("summary", element("span.mark"), element("code", name), this.#brief, this.#status);
    this.details = element(
      "details",
      this.summary,
      section("Arguments", this.#argumentsView),
      section("Progress", this.#logView),
      section("Result", this.#resultView),
    );
    this.node = element("div.tool", this.details, this.#progress, this.#attached);
    this.#setState("writing", "Preparing");
  }

  add(event) {
    switch (event.type) {
      case "tool_delta":
        this.#arguments += event.arguments;
        return;
      case "tool_request":
        this.#setArguments(event.arguments);
        if (event.needs === "result") return this.#setState("waiting", "Waits for its client");
        this.#setState("waiting", "Needs approval");
        settle();
        return this.node.append((this.#approval = approvalForm(event, this.resolve)));
      case "tool_start":
        this.#setArguments(event.arguments);
        return this.#setState("running", "Running");
      case "tool_progress":
        if (event.total) Object.assign(this.#bar, { max: event.total, value: event.progress ?? 0 });
        if (event.message) this.#log = [...this.#log.slice(1 - PROGRESS_LINES), event.message.trimEnd()];
        this.#progress.hidden = false;
        return;
      case "tool_result":
        this.#resultView.textContent = event.content || "(empty)";
        this.#attached.replaceChildren(...[gallery(event.images), dataView(event.data)].filter(Boolean));
        this.#setState(...outcomeOf(event));
        if (this.node.dataset.state === "failed") this.details.open = true;
    }
  }

  /** No more events will come. Only if they were all seen is an open call known not to have run. */
  close(sawAll) {
    const { state } = this.node.dataset;
    if (!["writing", "waiting", "running"].includes(state)) return;
    this.#setState("skipped", sawAll && state !== "running" ? "Not run" : "Outcome unknown");
  }

  draw() {
    setText(this.#brief, this.#gist ?? this.#arguments.slice(0, 200));
    setText(this.#argumentsView, this.#arguments);
    setText(this.#logView, this.#log.join("\n"));
    setText(this.#news, this.#log.at(-1) ?? "");
  }

  #setArguments(values) {
    this.#arguments = exactly(values, 2);
    this.#gist = summarize(values);
  }

  #setState(state, label) {
    this.node.dataset.state = state;
    this.#status.textContent = label;
    this.#progress.hidden = true;
    if (!this.#approval) return;
    passFocus(this.#approval, this.summary);
    settle();
    this.#approval.remove();
    this.#approval = null;
  }
}

function section(title, view) {
  return element("section", element("h3", title), view);
}
