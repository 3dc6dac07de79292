// Who the page is. A change of key loads the page afresh, so nothing of the last caller's is left.

import { Client } from "./client.js";
import { $, onSubmit } from "./dom.js";
import { load, save } from "./saved.js";

const GATEWAY = new URL("..", import.meta.url);

/** A run can wait for an approval far longer than a restart takes, so streams never give up. */
export function connect() {
  return new Client(GATEWAY, { apiKey: load("key"), retries: Infinity });
}

export function changeKey(key) {
  save("key", key);
  location.reload();
}

/** Returns whether it asks. An upstream's 401 is passed on too, and no key typed here mends that. */
export async function askIfLocked(client) {
  const dialog = $("key-dialog");
  const refusal = await client.tools().catch((error) => error);
  if (refusal.status !== 401 || dialog.open) return dialog.open;
  $("key-problem").textContent = client.apiKey ? "The last key has expired or was revoked." : "";
  dialog.oncancel = (event) => event.preventDefault();
  onSubmit($("key").form, tryKey);
  dialog.showModal();
  return true;
}

async function tryKey() {
  const apiKey = $("key").value.trim();
  try {
    await new Client(GATEWAY, { apiKey }).tools();
    changeKey(apiKey);
  } catch (error) {
    $("key-problem").textContent =
      error.status === 401 ? "The gateway did not accept that key." : error.message;
  }
}
