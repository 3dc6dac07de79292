// Reads a conversation's stored messages, which outlast its runs' events.

import { parse } from "./client.js";

const EDITED = /^The user changed the arguments to (\{[^\n]*\}) before it ran\.\n/;

/** Each turn's `run` and `messages`. */
export function turnsOf({ turns, messages }) {
  return turns.map(({ run, first }, place) => ({
    run,
    messages: messages.slice(first, turns[place + 1]?.first),
  }));
}

export function textOf({ content }) {
  return typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join("");
}

/** What the turn's run was sent: all up to the last of the user's messages that was not `steered`. */
export function promptOf(messages, steered) {
  const places = messages.flatMap(({ role }, place) => (role === "user" ? [place] : []));
  return messages.slice(0, (places.at(-1 - steered) ?? -1) + 1);
}

/** The events that would have come of these messages, less their times and whatever was not kept. */
export function eventsOf(messages) {
  return messages.flatMap((message) => {
    const text = textOf(message);
    if (message.role === "user") return [{ type: "steered", text, images: imagesOf(message) }];
    if (message.role === "tool") return resultOf(message.tool_call_id, text, imagesOf(message));
    if (message.role !== "assistant") return [];
    const calls = (message.tool_calls ?? []).map(({ id, function: called }) =>
      start(id, called?.arguments, called?.name),
    );
    return [...(text ? [{ type: "token", text: `${text}\n\n` }] : []), ...calls];
  });
}

function resultOf(call, content, images) {
  const edited = EDITED.exec(content);
  const told = content.slice(edited?.[0].length);
  const denied = told.startsWith("Error: The user denied this call.");
  const result = { type: "tool_result", call, content, images, denied, is_error: told.startsWith("Error:") };
  return edited ? [start(call, edited[1]), result] : [result];
}

function start(call, text = "", name = "") {
  try {
    return { type: "tool_start", call, name, arguments: parse(text) ?? {} };
  } catch {
    return { type: "tool_delta", call, name, arguments: text };
  }
}

function imagesOf({ content }) {
  return Array.isArray(content) ? content.flatMap((part) => part.image_url?.url ?? []) : [];
}
