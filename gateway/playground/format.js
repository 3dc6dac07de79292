// Values as people read them.

import { stringify } from "./client.js";

export const UNKNOWN = "–";

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

/** The date is left out if it is today. */
export function moment(ms) {
  const date = new Date(ms);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString(undefined, { ...day, hour: "numeric", minute: "2-digit" });
}

export function dollars(cost) {
  if (cost == null) return UNKNOWN;
  const digits = cost && cost < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return cost.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** Invisible characters are spelt out, so that what is approved is what was shown. */
export function exactly(value, indent) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return stringify(value, indent).replace(/\p{Cf}/gu, (mark) => mark.split("").map(escape).join(""));
}

export function plainly(value) {
  return typeof value === "string" ? value.replace(/\p{Bidi_Control}/gu, "") : exactly(value);
}

/** Arguments at a glance: their values, without the names. */
export function summarize(values) {
  return Object.values(values).map(plainly).join(", ").slice(0, 200);
}
