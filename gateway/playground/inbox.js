// The calls that wait for this caller's approval, in any run of its own or of its users.

import { settle } from "./approval.js";
import { $, element } from "./dom.js";
import { moment } from "./format.js";
import { PagedList } from "./paged-list.js";
import { ToolCard } from "./tool-card.js";

export function inbox({ client, failed, happened }) {
  function draw(approval) {
    const { run, call, name, user, expires } = approval;
    const card = new ToolCard(name, (answer) => client.resolve(run, call, answer).then(happened));
    card.add({ type: "tool_request", ...approval });
    card.draw();
    const about = element("span", user && element("b", user), `Expires ${moment(expires)}`);
    return [element("p.about", about, element("a", { href: `#runs/${run}` }, "See the run")), card.node];
  }

  const approvals = new PagedList($("approvals"), {
    load: (query) => client.approvals(query),
    key: ({ run, call }) => `${run}:${call}`,
    draw,
    empty: "Nothing waits for your approval.",
    failed,
  });
  new MutationObserver(settle).observe(approvals.list, { childList: true });
  return approvals;
}
