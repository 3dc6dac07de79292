// The past conversations, in the side bar.

import { confirmed } from "./confirm.js";
import { $, element } from "./dom.js";
import { moment } from "./format.js";
import { PagedList } from "./paged-list.js";
import { Run } from "./run.js";

export function conversationList({ client, failed }, { deleting, deleted }) {
  async function erase(id) {
    const title = titleOf(list.items.find((item) => item.id === id));
    if (
      !(await confirmed("Delete this conversation?", `“${title}” will be erased, with its runs.`, "Delete"))
    )
      return;
    deleting(id);
    try {
      const { run } = await client.conversation(id);
      if (run) await Promise.all([client.cancel(run), new Run(client, run).follow()]);
      await client.deleteConversation(id);
    } catch (error) {
      if (error.code !== "conversation_not_found") throw error;
    }
    deleted(id);
    await list.refresh();
  }

  const list = new PagedList($("conversations"), {
    load: (query) => client.conversations(query),
    key: ({ id }) => id,
    draw: (item) => [
      element(
        "a",
        { href: `#chat/${encodeURIComponent(item.id)}`, title: moment(item.updated) },
        titleOf(item),
      ),
      element("button.quiet.delete", {
        ariaLabel: `Delete ${titleOf(item)}`,
        title: "Delete",
        onclick: () => erase(item.id).catch(failed),
      }),
    ],
    empty: "None yet.",
    failed,
  });
  return list;
}

function titleOf({ id, title }) {
  return title || id;
}
