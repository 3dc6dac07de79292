// The form that decides a call, in the chat and in the inbox.

import { parse } from "./client.js";
import { element, onSubmit, quietButton } from "./dom.js";
import { exactly } from "./format.js";

const SETTLING_MS = 500;
let settled = 0;

/** When cards move, one that has slid under the pointer cannot be clicked for a moment. */
export function settle() {
  document.body.classList.add("settling");
  clearTimeout(settled);
  settled = setTimeout(() => document.body.classList.remove("settling"), SETTLING_MS);
}

/** `resolve(answer)` sends the verdict, and rejects if the gateway refuses it. */
export function approvalForm({ name, arguments: values }, resolve) {
  const proposed = exactly(values, 2);
  const shown = element("pre", proposed);
  const rows = Math.min(proposed.split("\n").length + 1, 20);
  const editor = element("textarea", { value: proposed, rows, spellcheck: false, ariaLabel: "Arguments" });
  const edit = quietButton("Change arguments", () => {
    shown.replaceWith(editor);
    editor.focus();
    edit.remove();
  });
  const reason = element("input", { placeholder: "Reason to deny", ariaLabel: "Reason to deny" });
  const problem = element("p.problem", { role: "alert" });

  const decide = (verdict) => async () => {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    problem.textContent = "";
    try {
      await resolve(verdict());
    } catch (error) {
      problem.textContent =
        error instanceof SyntaxError ? `That is not JSON: ${error.message}` : error.message;
      node.ariaBusy = null;
    }
  };
  const deny = decide(() => ({ approved: false, reason: reason.value.trim() || undefined }));
  const approve = decide(() => {
    return editor.value === proposed
      ? { approved: true }
      : { approved: true, arguments: objectIn(editor.value) };
  });

  // Deny is the form's only submit button, so Enter in the reason denies.
  const approveButton = element("button.primary", { type: "button", onclick: approve }, "Approve");
  const node = element(
    "div.approval",
    { role: "group", ariaLabel: `Approval for ${name}` },
    element("section", element("header", element("h3", "Arguments"), edit), shown),
    onSubmit(element("form", reason, element("button", "Deny"), approveButton, problem), deny),
  );
  return node;
}

/** To the gateway, `null` would mean the model's own arguments. */
function objectIn(text) {
  const value = parse(text);
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw new Error("The arguments must be a JSON object.");
  }
  return value;
}
