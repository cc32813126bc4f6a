// Sending an action, and showing its result.

import { focusOn } from "./focus.js";
import { refresh } from "./live.js";
import { $, on, post, Refusal } from "./page.js";

/**
 * Post an action, refresh the screen, then show the answer. A refusal is shown in `dialog` if
 * that is still open. Resolves to whether the action succeeded.
 * @param {string} path
 * @param {object} body
 * @param {HTMLDialogElement} [dialog]
 * @param {() => void} [whenDone] runs before the screen is drawn again
 */
export async function act(path, body, dialog, whenDone) {
  let said, isDone;
  $("#outcome").replaceChildren();
  try {
    [said, isDone] = [await post(path, body), true];
    dialog?.close();
    whenDone?.();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    [said, isDone] = [error.shown, false];
  }
  await refresh();
  if (dialog?.open && !isDone) {
    $(".refusal", dialog).replaceChildren(said);
    return false;
  }
  $("#outcome").replaceChildren(said);
  if (document.activeElement.matches("body, dialog:not([open]) *")) focusOn($(".answers"));
  $("#outcome").firstElementChild?.scrollIntoView({ block: "nearest" });
  return isDone;
}

on("click", "[data-dismisses]", ({ dataset }) => act("/dismiss-report", { id: dataset.dismisses }));
