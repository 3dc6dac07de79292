// When the model and each tool were busy, by the gateway's clock.

import { element } from "./dom.js";
import { duration, summarize } from "./format.js";
import { outcomeOf } from "./tool-card.js";

const OUTPUT = ["reasoning", "token", "tool_delta"];

export class Timeline {
  began = null;
  #done = null;
  #clock = 0;
  #model = { name: "Model", detail: "", bars: [] };
  #tools = new Map();
  #open = new Set();

  add(event) {
    this.#clock = event.at ?? this.#clock;
    if (event.type === "start") [this.began, this.#model.detail] = [event.at, event.model];
    if (event.type === "tool_request") this.#begin(event, "approval");
    if (event.type === "tool_start") this.#begin(event, "tool");
    if (event.type === "tool_result") this.#finish(event);
    if (event.type === "done") this.#end(event);
    else this.#guessModel(event);
  }

  get elapsed() {
    return (this.#done?.at ?? Math.max(Date.now(), this.#clock)) - this.began;
  }

  get firstOutput() {
    const round = this.#done?.rounds.find(({ first_token_ms }) => first_token_ms !== null);
    return round && round.at + round.first_token_ms - this.began;
  }

  /** Unfinished bars reach to the present. */
  draw() {
    const { began, elapsed } = this;
    const span = this.#done ? Math.max(elapsed, 1) : Math.max(elapsed * 1.05, 2000);
    const place = (node, from, length) => {
      node.style.left = `${(100 * from) / span}%`;
      if (length !== undefined) node.style.width = `${(100 * length) / span}%`;
      return node;
    };
    const drawBar = ({ kind, from, to = began + elapsed }) =>
      place(element(`div.bar.is-${kind}`, { title: duration(to - from) }), from - began, to - from);
    const drawRow = ({ name, detail, bars, took }) =>
      element(
        "div.row",
        element("div.label", element("b", name), element("span", detail), element("time", took)),
        element("div.track", bars.map(drawBar)),
      );
    const axis = ticks(span).map(([at, label]) => place(element("span", label), at));
    return [
      ...[this.#model, ...this.#tools.values()].map(drawRow),
      element("div.axis", { ariaHidden: "true" }, axis),
    ];
  }

  /** Tokens carry no time, so until `done` reports the rounds the model is placed between the calls. */
  #guessModel({ type, superseded }) {
    const { bars } = this.#model;
    const last = bars.at(-1);
    const isAsked =
      type === "start" || (type === "tool_result" && !superseded && !this.#open.size && last?.to);
    if (isAsked) bars.push({ kind: "model", from: this.#clock });
    else if (last && OUTPUT.includes(type)) last.to = undefined;
    else if (last && ["tool_start", "tool_request"].includes(type)) last.to ??= this.#clock;
  }

  #end(done) {
    this.#done = done;
    if (!done.rounds.length) return;
    this.#model.detail = [...new Set(done.rounds.map(({ model }) => model))].join(", ");
    this.#model.took = duration(done.rounds.reduce((sum, round) => sum + round.duration_ms, 0));
    this.#model.bars = done.rounds.flatMap(({ at, first_token_ms, duration_ms }) => {
      const waiting = { kind: "idle", from: at, to: at + (first_token_ms ?? duration_ms) };
      return first_token_ms === null
        ? [waiting]
        : [waiting, { kind: "model", from: waiting.to, to: at + duration_ms }];
    });
  }

  #begin({ call, name, arguments: values, at }, kind) {
    const bars = this.#tools.get(call)?.bars ?? [];
    if (bars.length) bars.at(-1).to = at;
    this.#tools.set(call, { name, detail: summarize(values), bars: [...bars, { kind, from: at }] });
    this.#open.add(call);
  }

  #finish(result) {
    const row = this.#tools.get(result.call);
    const bar = row?.bars.at(-1);
    if (bar?.kind === "tool") {
      // The result of a tool that started early is held back, so its own time would overstate it.
      bar.to = bar.from + result.duration_ms;
      row.took = duration(result.duration_ms);
      if (outcomeOf(result)[0] === "failed") bar.kind = "failed";
    } else if (bar) {
      bar.to ??= result.at;
    }
    this.#open.delete(result.call);
  }
}

function ticks(span) {
  const [unit, name] = span > 300_000 ? [60_000, "min"] : span > 500 ? [1000, "s"] : [1, "ms"];
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(span / 5, 1) / unit));
  const step = [1, 2, 5, 10].map((n) => n * magnitude).find((size) => span / (size * unit) <= 5);
  const tick = (_, index) => [index * step * unit, `${Number((index * step).toFixed(1))} ${name}`];
  return Array.from({ length: Math.ceil((span * 0.9) / (step * unit)) }, tick);
}
