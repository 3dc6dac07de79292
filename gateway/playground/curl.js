import { textOf } from "./messages.js";

/**
 * The command that asks `message` in a run of its own, after what was said in `earlier` messages.
 * The key stays out of it, as it is meant to be pasted around.
 */
export function curl(client, earlier, message, fields) {
  const said = earlier.map((each) => ({ role: each.role, content: textOf(each) }));
  const history = said.filter(({ role, content }) => role !== "tool" && content);
  const asked = history.length ? { messages: [...history, { role: "user", content: message }] } : { message };
  return [
    `curl -N ${quote(`${client.url}/v1/runs`)}`,
    client.apiKey && '-H "Authorization: Bearer $GATEWAY_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${quote(JSON.stringify({ ...asked, ...fields }, null, 2))}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

function quote(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
