// Wires the page together. The address says what is shown, and the gateway supplies it.

import { ChatView } from "./chat-view.js";
import { conversationList } from "./conversations.js";
import { $, ignoreRepeats, setText } from "./dom.js";
import { inbox } from "./inbox.js";
import { Inspector } from "./inspector.js";
import { askIfLocked, changeKey, connect } from "./key.js";
import { Pickers } from "./pickers.js";
import { runList } from "./run-list.js";
import { Run } from "./run.js";

const POLL_MS = 3000;
const BANNER_MS = 2 * POLL_MS;
const VIEWS = ["chat", "approvals", "runs"];

const client = connect();
const [pickers, inspector] = [new Pickers(client), new Inspector()];
const page = { client, pickers, inspector, failed, happened: () => refresh(true) };
const chats = new ChatView(page);
const [approvals, runs] = [inbox(page), runList(page)];
const conversations = conversationList(page, {
  // Or a message that waits would start the conversation anew.
  deleting: (id) => id === chats.chat.id && chats.composer.takeBack(chats.chat.stop()),
  deleted: (id) => id === chats.chat.id && newChat(),
});
let shownRun = null;
let hasFailed = false;
let bannerTimer = 0;

/** `#chat/ID`, `#approvals`, `#runs` or `#runs/ID`. Anything else is a new chat. */
function route() {
  const [, view = "chat", id] = /^#(chat|approvals|runs)(?:\/(.+))?$/.exec(location.hash) ?? [];
  const name = id && new URLSearchParams(`name=${id}`).get("name"); // never throws, unlike decoding
  for (const each of VIEWS) $(each).hidden = each !== view;
  document.body.dataset.view = view;
  for (const link of $("views").children) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  $("menu").hidePopover();
  inspector.close();
  shownRun?.leave();
  shownRun = view === "runs" && name ? new Run(client, name) : null;
  if (view !== "chat") inspector.show(shownRun);
  if (view === "chat" || !chats.chat) chats.open(view === "chat" ? name : undefined);
  if (shownRun) inspector.open(() => $("runs").querySelector("[aria-current]")?.focus());
  refresh(true);
}

function newChat() {
  history.pushState(null, "", location.pathname + location.search);
  route();
  chats.composer.focus();
}

/** What others can change is asked for again and again, and the rest with `all`. */
async function refresh(all) {
  const lists = [approvals, !$("runs").hidden && runs, all && conversations].filter(Boolean);
  for (const list of lists) list.markCurrent();
  await Promise.all(lists.map((list) => list.refresh().catch(failed)));
  const count = approvals.items.length;
  for (const badge of document.querySelectorAll(".approval-count")) {
    setText(badge, count ? `${count}${approvals.hasMore ? "+" : ""}` : "");
  }
}

/** After a failure, all that may have been missed is tried again. */
async function poll() {
  if (!document.hidden && !$("key-dialog").open) {
    const all = hasFailed;
    hasFailed = false;
    await Promise.all([
      refresh(all),
      chats.chat.isBehind && chats.chat.refresh(),
      all && pickers.load().catch(failed),
    ]);
  }
  setTimeout(poll, POLL_MS);
}

async function failed(error) {
  hasFailed = true;
  if (error.status === 401 && (await askIfLocked(client))) return;
  setText(
    $("banner"),
    error.code === "unreachable" ? "The gateway cannot be reached. Trying again…" : error.message,
  );
  clearTimeout(bannerTimer);
  bannerTimer = setTimeout(() => setText($("banner"), ""), BANNER_MS);
}

ignoreRepeats();
$("new-chat").onclick = newChat;
$("forget-key").hidden = !client.apiKey;
$("forget-key").onclick = () => {
  chats.composer.discard();
  history.replaceState(null, "", location.pathname);
  changeKey(null);
};
$("menu").onclick = ({ target }) => target.closest("a") && $("menu").hidePopover();
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  chats.chat.refresh(); // another tab may have added to it
  refresh(true);
});

route();
pickers.load().catch(failed);
setTimeout(poll, POLL_MS);
