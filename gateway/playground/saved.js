// What this tab remembers across a reload. Events carry no clock, so their arrival times are kept.

const NAME = `gateway:${location.pathname}`;

export function load() {
  return { turns: [], choice: { toolsOff: [] }, ...JSON.parse(sessionStorage.getItem(NAME)) };
}

export function save({ turns, ...settings }) {
  const records = turns.map(({ request, key, started, log, end }) => {
    return { request, key, started, log, failure: end?.failure, ended: end?.at };
  });
  // When storage is full the oldest turns go. The gateway still has them in the conversation.
  for (let first = 0; first < records.length; first++) {
    if (write({ ...settings, turns: records.slice(first) })) return;
  }
  // A run too long to keep is replayed from its first event.
  write({ ...settings, turns: records.slice(-1).map((last) => ({ ...last, log: last.log.slice(0, 1) })) });
}

function write(state) {
  try {
    sessionStorage.setItem(NAME, JSON.stringify(state));
    return true;
  } catch {
    return false;
  }
}
