// One tool call, from the first fragment of its arguments to its result.

import { duration, element, setText } from "./dom.js";

const PROGRESS_LINES = 200;

export class ToolCard {
  #arguments = "";
  #log = [];
  #brief = element("span.brief");
  #status = element("span.status");
  #argumentsView = element("pre");
  #logView = element("pre");
  #resultView = element("pre");
  #news = element("span");
  #bar = element("progress", { ariaLabel: "Progress" });
  #progress = element("div.progress", { hidden: true }, this.#bar, this.#news);
  #approval = null;

  /** `resolve(answer)` sends the user's verdict, and rejects if the gateway refuses it. */
  constructor(name, resolve) {
    this.name = name;
    this.resolve = resolve;
    this.details = element(
      "details",
      element("summary", element("span.mark"), element("code", name), this.#brief, this.#status),
      section("Arguments", this.#argumentsView),
      section("Progress", this.#logView),
      section("Result", this.#resultView),
    );
    this.node = element("div.tool", this.details, this.#progress);
    this.#setState("writing", "Preparing");
  }

  add(event) {
    switch (event.type) {
      case "tool_delta":
        this.#arguments += event.arguments;
        return;
      case "tool_request":
        this.#setArguments(event.arguments);
        this.#setState("waiting", "Needs approval");
        return this.#ask();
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
        if (event.superseded) return this.#setState("skipped", "Superseded");
        if (event.denied) return this.#setState("skipped", "Denied");
        if (!event.is_error) return this.#setState("ok", duration(event.duration_ms));
        this.#setState("failed", "Failed");
        this.details.open = true;
    }
  }

  /** The run is over, so a call that is still open will stay so. */
  close() {
    if (["writing", "waiting"].includes(this.node.dataset.state)) this.#setState("skipped", "Not run");
    if (this.node.dataset.state === "running") this.#setState("skipped", "Outcome unknown");
  }

  draw() {
    setText(this.#brief, (this.brief ?? this.#arguments).slice(0, 200));
    setText(this.#argumentsView, this.#arguments);
    setText(this.#logView, this.#log.join("\n"));
    setText(this.#news, this.#log.at(-1) ?? "");
  }

  #setArguments(values) {
    // Invisible characters are spelt out, so that what is approved is what was shown.
    const spell = (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`;
    this.#arguments = JSON.stringify(values, null, 2).replace(/\p{Cf}/gu, spell);
    this.brief = summarize(values);
  }

  #setState(state, label) {
    this.node.dataset.state = state;
    this.#status.textContent = label;
    this.#progress.hidden = true;
    if (!this.#approval) return;
    if (this.#approval.contains(document.activeElement)) this.details.firstChild.focus();
    this.#approval.remove();
    this.#approval = null;
    this.details.open = false;
  }

  #ask() {
    const reason = element("input", { placeholder: "Reason to deny", ariaLabel: "Reason to deny" });
    const problem = element("p.problem", { role: "alert" });
    const answer = (verdict) => async () => {
      if (form.ariaBusy) return;
      form.ariaBusy = "true";
      try {
        await this.resolve(verdict());
      } catch (error) {
        problem.textContent = error.message;
        form.ariaBusy = null;
      }
    };
    const deny = answer(() => ({ approved: false, reason: reason.value.trim() || undefined }));
    const form = element(
      "div.approval",
      { role: "group", ariaLabel: `Approval for ${this.name}` },
      reason,
      element("button", { onclick: deny }, "Deny"),
      element("button.primary", { onclick: answer(() => ({ approved: true })) }, "Approve"),
      problem,
    );
    this.#approval = form;
    this.details.open = true;
    this.node.append(form);
  }
}

/** Arguments at a glance: their values, without the names. */
export function summarize(values) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return Object.values(values).map(text).join(", ").slice(0, 200);
}

function section(title, view) {
  return element("section", element("h3", title), view);
}
