// Wires the page together: sends messages, follows their runs, and carries on after a reload.

import { Client, randomId } from "./client.js";
import { $, followEnd } from "./dom.js";
import { Inspector } from "./inspector.js";
import { Pickers } from "./pickers.js";
import { load, save } from "./saved.js";
import { Turn } from "./turn.js";

const saved = load();
const client = new Client(new URL("..", import.meta.url), { apiKey: saved.apiKey });
const pickers = new Pickers(saved.choice);
const inspector = new Inspector();
const scrollToEnd = followEnd($("scroller"), $("turns"));
const turns = [];
/** The turn being answered: `{turn, stopping, afterwards}`. */
let active = null;
let keyEntered = null;

function remember() {
  save({ turns, apiKey: client.apiKey, choice: pickers.choice, draft: $("message").value });
}

function addTurn(record) {
  const turn = new Turn(record, { client, inspect: (chosen) => inspector.open(chosen) });
  for (const { event, at } of record.log ?? []) turn.add(event, at);
  if (record.failure) turn.fail(record.failure, record.ended);
  turn.draw();
  turns.push(turn);
  $("turns").append(turn.node);
  inspector.show(turn);
  scrollToEnd();
  return turn;
}

function send(message) {
  const conversation = turns[0]?.request.conversation ?? `playground-${randomId()}`;
  const request = { message, ...pickers.fields, conversation };
  follow(addTurn({ request, key: randomId(), started: Date.now() }));
  remember();
}

async function follow(turn) {
  const current = { turn, stopping: false };
  const onConnection = (up) => {
    if (active === current) showBanner(up ? "" : "Connection lost. Reconnecting…");
  };
  setActive(current);
  animate(turn);
  try {
    await withKey(async () => {
      // A reload before the first event repeats the request, and its key joins the same run.
      const events = turn.run
        ? client.events(turn.run, { onConnection, after: turn.log.at(-1).event.seq })
        : client.run(turn.request, { onConnection, idempotencyKey: turn.key });
      for await (const event of events) {
        turn.add(event);
        if (event.type === "start" && current.stopping) stop(current);
        if (event.type === "tool_request") $("announcer").textContent = `${event.name} needs approval.`;
      }
    });
  } catch (error) {
    turn.fail({ code: error.code, message: error.message });
  }
  if (active !== current) return current.afterwards();
  setActive(null);
  $("announcer").textContent = turn.end.failure?.message ?? turn.end.done.text;
  remember();
}

/** Draws once a frame, however many events arrive. */
function animate(turn) {
  turn.draw();
  inspector.draw();
  if (!turn.end) requestAnimationFrame(() => animate(turn));
}

function setActive(current) {
  const stopHadFocus = document.activeElement === $("stop");
  active = current;
  $("send").hidden = Boolean(active);
  $("stop").hidden = !active;
  if (stopHadFocus) $("message").focus();
  showBanner("");
}

async function stop(current) {
  if (!current) return;
  const { run, request } = current.turn;
  current.stopping = true;
  try {
    // The conversation knows its run even while the model has yet to accept it.
    const id = run ?? (await client.conversation(request.conversation)).run;
    if (id) await client.cancel(id);
  } catch (error) {
    if (error.status !== 404) showBanner(`Could not stop the run. ${error.message}`);
  }
}

function newChat() {
  const conversation = turns[0]?.request.conversation;
  // Nothing can return to the old conversation, so it is not left on the gateway.
  const discard = () => conversation && client.deleteConversation(conversation).catch(() => {});
  if (active) active.afterwards = discard;
  else discard();
  stop(active);
  setActive(null);
  turns.length = 0;
  $("turns").replaceChildren();
  inspector.show(null);
  inspector.close();
  remember();
  $("message").focus();
}

/** Runs `action`, and again with a new key whenever the gateway wants one. */
async function withKey(action) {
  while (true) {
    try {
      return await action();
    } catch (error) {
      // An upstream's 401 is passed on too, and no key typed here would mend that.
      const locked = error.status === 401 && (await client.tools().catch((e) => e)).status === 401;
      if (!locked) throw error;
      if (!(await (keyEntered ??= askForKey()))) throw error;
    }
  }
}

function askForKey() {
  const dialog = $("key-dialog");
  $("key-problem").textContent = client.apiKey ? "The gateway did not accept that key." : "";
  $("key").value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (dialog.returnValue) client.apiKey = $("key").value.trim();
      keyEntered = null;
      resolve(Boolean(dialog.returnValue));
    };
  });
}

async function loadPickers() {
  try {
    await withKey(() => pickers.load(client));
  } catch (error) {
    showBanner(error.message);
  }
}

function showBanner(text) {
  $("banner").textContent = text;
}

function fitMessageBox() {
  $("message-box").dataset.text = $("message").value;
  $("send").disabled = !$("message").value.trim();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const message = $("message").value.trim();
  if (!message || active) return;
  $("message").value = "";
  fitMessageBox();
  send(message);
};
$("message").oninput = fitMessageBox;
$("message").onkeydown = (event) => {
  // Safari ends the composition before the Enter that confirms it, but still reports 229.
  if (event.isComposing || event.keyCode === 229) return;
  if (event.key === "Escape") stop(active);
  if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    $("composer").requestSubmit();
  }
};
$("stop").onclick = () => stop(active);
$("new-chat").onclick = newChat;
for (const button of $("suggestions").children) {
  button.onclick = () => send(button.lastElementChild.textContent);
}
document.addEventListener("visibilitychange", remember);
addEventListener("pagehide", remember);

$("message").value = saved.draft ?? "";
fitMessageBox();
// A run that could not be reached may still be going, so a reload tries it again.
if (saved.turns.at(-1)?.failure?.code === "unreachable") delete saved.turns.at(-1).failure;
const last = saved.turns.map(addTurn).at(-1);
if (last && !last.end) follow(last);
loadPickers();
