// What this tab keeps across a reload: only what the gateway cannot know. That is the `key`, the
// `choice` of model and tools, the `draft`, and a conversation that it is still `stopping`.

const PREFIX = `gateway:${location.pathname}:`;

export function load(name) {
  return JSON.parse(sessionStorage.getItem(PREFIX + name)) ?? undefined;
}

export function save(name, value) {
  if (value) sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
  else sessionStorage.removeItem(PREFIX + name);
}
