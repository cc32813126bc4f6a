// One job: which diff is on screen, and acting on the version that it shows.

import { act } from "./acting.js";
import { isDiffInUse, showDiff } from "./changes.js";
import { hasDrafts, noteIds, showNotes } from "./comments.js";
import { retryFiles } from "./files.js";
import { forgetFields, restoreFields } from "./kept.js";
import { onRefresh, refresh } from "./live.js";
import { $, $$, announce, on, onSubmit } from "./page.js";

/** The server's view of the job, which the loop keeps current. */
const view = $("#heading").dataset;
const path = `/jobs/${view.job}`;
/** @type {HTMLSelectElement} */
const range = $("#range");

/** The view whose files are on screen. */
let shown = { ...view };
/** The trees that are on screen, or on their way there. */
let drawn = "";

/** @param {DOMStringMap} wanted */
async function show(wanted) {
  const trees = (range.value === "since" && wanted.since) || wanted.all;
  $("#unreadable").hidden = Boolean(trees);
  $("#diff").hidden = !trees;
  if (trees && trees !== drawn) {
    const [base, head] = trees.split(" ");
    drawn = trees;
    const isLoaded = await showDiff(view.job, base, head);
    if (!isLoaded && drawn === trees) drawn = "";
    if (!isLoaded) return;
  } else if (trees && trees !== `${$("#diff").dataset.base} ${$("#diff").dataset.head}`) {
    return; // still loading
  }
  shown = wanted;
  if (shown.content === view.content) $("#stale").hidden = true;
}

/** A diff that someone may be judging is never swapped under them. */
function followFiles() {
  const isJudged = shown.read && shown.undecided;
  const isInUse = isDiffInUse() || $("dialog[open]") || (shown.read && hasDrafts());
  const isDecided = view.settled && !view.undecided;
  if (!view.read) {
    show(shown);
  } else if (view.content === shown.content) {
    // While a follow-up runs, the files that were read before it stay the ones to judge.
    show({ ...view, undecided: view.undecided || (view.settled ? "" : shown.undecided) });
  } else if (isDecided || !(isJudged || isInUse)) {
    show({ ...view });
  } else {
    $("#stale").hidden = false;
    show(shown);
  }
}

const standing = () => `${view.stage} ${$("#heading .state").textContent}`;
let lastStanding = standing();

onRefresh((isNews) => {
  retryFiles();
  followFiles();
  if (!isNews) return;
  range.hidden = !view.since;
  restoreFields();
  showNotes();
  if (!view.read || standing() === lastStanding) return;
  lastStanding = standing();
  $("#outcome").replaceChildren(); // it spoke of the job as it was
  announce(`This job is now: ${$("#heading .state").textContent}`);
});

const version = () => `${view.stage}-${shown.content}`;

for (const form of /** @type {HTMLFormElement[]} */ ($$("form[data-action]"))) {
  const { action } = form.dataset;
  const dialog = form.closest("dialog");
  let seen = "";
  dialog.addEventListener("opening", () => {
    seen = version();
    $("#unsaved").hidden = !hasDrafts();
  });
  onSubmit(form, async (fields) => {
    /** @type {Record<string, unknown>} */
    const body = { ...fields, version: seen };
    const message = $("textarea", form);
    const isUnedited =
      message instanceof HTMLTextAreaElement && message.value === message.defaultValue;
    if (isUnedited || fields.strategy === "apply") delete body.message;
    if (action === "follow-up") body.note_ids = noteIds();
    const isDone = await act(`${path}/${action}`, body, dialog, () => {
      forgetFields(form);
      if (action !== "follow-up") return;
      shown = { ...shown, undecided: "" }; // its result was asked for, so it replaces this diff
      scrollTo(0, 0);
    });
    // They have now been told what became of the job, but have not read its new files.
    if (!isDone) seen = `${view.stage}-${seen.split("-")[1]}`;
  });
}

on("click", "[data-acts]", async (button) => {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  await act(`${path}/${button.dataset.acts}`, { version: version() }, button.closest("dialog"));
  button.ariaBusy = null;
});
on("click", "[data-update]", () => $("[name=update]:not(:checked)")?.click());
on("click", "#stale button", () => show({ ...view }));
on("change", "#range", () => show(shown));

range.hidden = !view.since;
showNotes();
// The first files go before the look, which has the whole worktree to read.
show(shown).then(() => setTimeout(refresh, 100));
