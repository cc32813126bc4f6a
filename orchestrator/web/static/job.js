// One job: which diff is on screen, and acting on the version that it shows.

import { act } from "./acting.js";
import { showDiff } from "./changes.js";
import { hasDrafts, noteIds, showNotes } from "./comments.js";
import { showEvidence } from "./evidence.js";
import { retryFiles } from "./files.js";
import { forgetFields } from "./kept.js";
import { onRefresh, refresh } from "./live.js";
import "./marks.js";
import { $, $$, announce, around, on, onOpening, onSubmit } from "./page.js";

/** The server's view of the job, which the loop keeps current. */
const view = $("#heading").dataset;
const path = `/jobs/${view.job}`;
/** @type {HTMLSelectElement} */
const range = $("#range");

/** The view whose files are on screen. */
let shown = { ...view };
/** The view whose files are to be shown next. */
let chosen = shown;
/** The stage at which the shown files awaited a decision, and that of the last follow-up. */
let [judgedAt, followedUpAt] = ["", ""];
/** The trees that are on screen, or on their way there. */
let drawing = { trees: "", isLoaded: Promise.resolve(true) };

/** @param {DOMStringMap} wanted */
async function show(wanted) {
  const trees = (range.value === "since" && wanted.since) || wanted.all;
  $("#unreadable").hidden = Boolean(trees);
  $("#diff").hidden = !trees;
  if (trees !== drawing.trees) {
    const [base, head] = trees.split(" ");
    drawing = { trees, isLoaded: trees ? showDiff(view.job, base, head) : Promise.resolve(true) };
  }
  const mine = drawing;
  if (!(await mine.isLoaded)) mine.trees = "to be tried again";
  if (mine !== drawing || mine.trees !== trees) return;
  if (wanted.read && wanted.undecided) judgedAt = wanted.stage;
  else if (wanted.content !== shown.content) judgedAt = "";
  shown = wanted;
  if (shown.content === view.content) $("#stale").hidden = true;
}

/** Show the job's newest diff, or only offer it to a person who is deciding on this one. */
function followFiles() {
  const isJudged = judgedAt && judgedAt !== followedUpAt;
  const isWriting = shown.read && around("form.comment", document.activeElement);
  const isDecided = view.settled && !view.undecided;
  if (view.read) {
    if (view.content === chosen.content || isDecided || !(isJudged || isWriting))
      chosen = { ...view };
    else $("#stale").hidden = false;
  }
  return show(chosen);
}

const state = () => $("#heading .state").textContent;
let announced = state();
/** How the job stood when the last answer was shown; empty until that is known. */
let answeredAt = "";

function dropOldAnswer() {
  if (!view.read) return;
  const standing = `${view.stage} ${state()} ${view.settled && view.content}`;
  if (answeredAt && answeredAt !== standing) $("#outcome").replaceChildren();
  answeredAt = standing;
}

onRefresh((isNews) => {
  retryFiles();
  followFiles();
  if (!isNews) return;
  range.hidden = !view.since;
  showNotes();
  showEvidence();
  dropOldAnswer();
  if (view.read && announced !== state()) announce(`This job is now: ${state()}`);
  if (view.read) announced = state();
});

/** @type {typeof act} */
async function actOnJob(action, ...rest) {
  const isDone = await act(`${path}/${action}`, ...rest);
  answeredAt = "";
  dropOldAnswer();
  return isDone;
}

const version = () => `${view.stage}-${shown.content}`;

for (const form of /** @type {HTMLFormElement[]} */ ($$("form[data-action]"))) {
  const { action } = form.dataset;
  const dialog = form.closest("dialog");
  let seen = "";
  onOpening(dialog, () => {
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
    const isDone = await actOnJob(action, body, dialog, () => {
      forgetFields(form);
      if (action !== "follow-up") return;
      followedUpAt = judgedAt; // its result was asked for, so it replaces this diff
      scrollTo(0, 0);
    });
    // They have now been told what became of the job, but have not read its new files.
    if (!isDone) seen = `${view.stage}-${seen.split("-")[1]}`;
  });
}

on("click", "[data-acts]", async (button) => {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  await actOnJob(button.dataset.acts, { version: version() }, button.closest("dialog"));
  button.ariaBusy = null;
});
on("click", "[data-update]", () => $("[name=update]:not(:checked)")?.click());
on("click", "#stale button", () => {
  chosen = { ...view };
  show(chosen);
});
on("change", "#range", () => show(chosen));

range.hidden = !view.since;
showNotes();
// Load the first files before the refresh, which has the whole worktree to read.
show(chosen).then(() => setTimeout(refresh, 100));
