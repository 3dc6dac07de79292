// Recent runs, of this caller and of its users.

import { $, element } from "./dom.js";
import { dollars, moment, UNKNOWN } from "./format.js";
import { PagedList } from "./paged-list.js";

/** By a run's reason or, until it has one, its status. */
const STATES = {
  running: ["running", "Running"],
  waiting: ["waiting", "Waiting"],
  stop: ["ok", "Answered"],
  length: ["skipped", "Cut off"],
  content_filter: ["skipped", "Filtered"],
  max_rounds: ["skipped", "Out of rounds"],
  cancelled: ["skipped", "Stopped"],
  interrupted: ["failed", "Interrupted"],
  error: ["failed", "Failed"],
};

export function runList({ client, failed }) {
  return new PagedList($("runs"), {
    load: (query) => client.runs(query),
    key: ({ id }) => id,
    draw,
    empty: "No runs yet. Finished ones are kept for a day, unless the gateway is set otherwise.",
    failed,
  });
}

function draw({ id, status, reason, model, user, started, cost }) {
  const [state, label] = STATES[reason ?? status] ?? ["skipped", reason ?? status];
  const row = element(
    "a.run",
    { href: `#runs/${id}` },
    element("span.outcome", element("span.mark"), label),
    element("time", moment(started)),
    element("span", model),
    element("span.user", user ?? UNKNOWN),
    element("span.cost", dollars(cost)),
  );
  row.dataset.state = state;
  return [row];
}
