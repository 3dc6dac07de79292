// When the model and each tool were busy. Times are milliseconds since the request was sent.

import { duration, element } from "./dom.js";
import { summarize } from "./tool-card.js";

const MODEL_ACTIVITY = { reasoning: "reasoning", token: "answer", tool_delta: "arguments" };

export class Timeline {
  #model = { name: "Model", detail: "", bars: [{ kind: "idle", from: 0 }] };
  #tools = new Map();
  #open = new Set();
  firstOutput = null;

  add(event, at) {
    const activity = MODEL_ACTIVITY[event.type];
    if (activity) this.#modelSpoke(activity, at);
    if (event.type === "start") this.#model.detail = event.model;
    if (event.type === "tool_request") this.#begin(event, "approval", at);
    if (event.type === "tool_start") this.#begin(event, "tool", at);
    if (event.type === "tool_result") this.#finish(event, at);
  }

  /** Unfinished bars reach to `now`. */
  draw(now, running) {
    const rows = [this.#model, ...this.#tools.values()];
    const span = running ? Math.max(now * 1.05, 2000) : Math.max(now, 1);
    const place = (node, from, to) => {
      node.style.left = `${(100 * from) / span}%`;
      if (to !== undefined) node.style.width = `${(100 * (Math.min(to, span) - from)) / span}%`;
      return node;
    };
    const drawRow = ({ name, detail, bars, took }) =>
      element(
        "div.row",
        element("div.label", element("b", name), element("span", detail), element("time", took)),
        element(
          "div.track",
          bars.map(({ kind, from, to = now }) =>
            place(element(`div.bar.is-${kind}`, { title: duration(to - from) }), from, to),
          ),
        ),
      );
    const axis = ticks(span).map((at) => place(element("span", `${at / 1000} s`), at));
    return [...rows.map(drawRow), element("div.axis", { ariaHidden: "true" }, axis)];
  }

  #modelSpoke(kind, at) {
    this.firstOutput ??= at;
    const last = this.#model.bars.at(-1);
    if (last.kind === kind) last.to = at;
    else this.#model.bars.push({ kind, from: (last.to ??= at), to: at });
  }

  #begin({ call, name, arguments: values }, kind, at) {
    if (!this.#tools.has(call)) this.#tools.set(call, { name, detail: summarize(values), bars: [] });
    const { bars } = this.#tools.get(call);
    if (bars.length) bars.at(-1).to = at;
    bars.push({ kind, from: at });
    this.#open.add(call);
  }

  #finish(result, at) {
    const row = this.#tools.get(result.call);
    const bar = row?.bars.at(-1);
    if (bar?.kind === "tool") {
      // The result of a tool that started early is held back, so its arrival would overstate it.
      bar.to = bar.from + result.duration_ms;
      row.took = duration(result.duration_ms);
      if (result.is_error) bar.kind = "failed";
    } else if (bar) {
      bar.to = at;
    }
    this.#open.delete(result.call);
    const modelIsAskedAgain = !this.#open.size && !result.superseded;
    if (modelIsAskedAgain && this.#model.bars.at(-1).kind !== "idle") {
      this.#model.bars.push({ kind: "idle", from: at });
    }
  }
}

function ticks(span) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(span / 5, 1)));
  const step = [1, 2, 5, 10].map((n) => n * magnitude).find((size) => span / size <= 5);
  return Array.from({ length: Math.ceil((span * 0.92) / step) }, (_, index) => index * step);
}
