/** The command that sends `request`. The key stays out of it, as it is meant to be pasted around. */
export function curl(client, request) {
  return [
    `curl -N ${quote(`${client.url}/v1/runs`)}`,
    client.apiKey && '-H "Authorization: Bearer $GATEWAY_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${quote(JSON.stringify(request, null, 2))}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

function quote(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
