import { $ } from "./dom.js";

/** Resolves to whether the user chose `action`. */
export function confirmed(question, detail, action) {
  const dialog = $("confirm-dialog");
  $("confirm-title").textContent = question;
  $("confirm-detail").textContent = detail;
  $("confirm").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(Boolean(dialog.returnValue))));
}
