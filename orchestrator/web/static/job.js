// One job: keeping the page true to it, and deciding it.

import { isDiffInUse, showDiff } from "./changes.js";
import { commentIds, hasDrafts, showComments, startComments } from "./comments.js";
import { $, $$, announce, explained, keepLive, notice, on, onSubmit, parse, post } from "./page.js";

const RUNNING_LOOK_MS = 4000;

const job = $("#heading").dataset; // kept current by keepLive
const path = `/jobs/${job.job}`;
const mergeForm = $("#merge-dialog form");
const isRunning = () => job.review === "";
const standing = () => [job.status, job.review, job.runs, job.head].join();

/** The commits on screen. A merge is pinned to this `head`. */
let shown = { base: job.base, head: job.head };
/** What the server last said of the job's files. */
let latest;
let lastStanding = standing();
let looks = Promise.resolve();
let looking = 0;

async function show(commits) {
  const before = job.beforeFollowUp;
  const base = $("#range").value === "since" && before ? before : commits.base;
  if (await showDiff(job.job, base, commits.head)) {
    shown = commits;
    $("#stale").hidden = true;
  }
}

/** Ask what the job holds now. A diff that someone may be judging is not swapped under them. */
async function takeLook() {
  const isFirst = !latest;
  latest = await post(`${path}/look`);
  $("#verdict").replaceChildren(parse(latest.html));
  const hasSameFiles = shown.trees?.join() === latest.trees.join();
  if (hasSameFiles || (shown.base === latest.base && shown.head === latest.head)) {
    shown = latest;
    $("#stale").hidden = true;
    return;
  }
  const isReading = isDiffInUse() || hasDrafts() || $("dialog[open]");
  const hasFinished = latest.settled && !shown.settled && !hasDrafts();
  if (isFirst ? !$("dialog[open]") : hasFinished || (!latest.settled && !isReading)) {
    await show(latest);
  } else {
    $("#stale").hidden = false;
  }
}

function look() {
  looking++;
  looks = looks.then(() => explained($("#verdict"), takeLook)).finally(() => looking--);
  return looks;
}

let followsActivity = true;
document.addEventListener(
  "scroll",
  ({ target }) => {
    if (target.id !== "activity") return;
    followsActivity = target.scrollHeight - target.scrollTop - target.clientHeight < 24;
  },
  true,
);

function showLiveParts() {
  if (followsActivity) $("#activity").scrollTop = $("#activity").scrollHeight;
  $("#range").hidden = !job.beforeFollowUp;
}

const refresh = keepLive(() => {
  showLiveParts();
  showComments();
  if (standing() === lastStanding) return;
  lastStanding = standing();
  $("#outcome").replaceChildren();
  announce(`This job is now: ${$("#heading .state").textContent}`);
  look();
});

/** Close the dialog, and say in the bar what happened. */
async function decided(title, message, lost = []) {
  $("dialog[open]")?.close();
  const losses = lost.length ? " These ignored files went with the worktree:" : "";
  await refresh();
  $("#outcome").replaceChildren(notice("good", title, message + losses, lost));
  if (document.activeElement === document.body) $("#changes").focus({ preventScroll: true });
}

let pinned;

function prepareMerge() {
  const { message, strategy } = mergeForm.elements;
  message.defaultValue = latest?.message ?? "";
  if (!latest) return;
  for (const note of $$("[data-refused]")) {
    note.hidden = latest.strategies.includes(note.dataset.refused);
  }
  message.disabled = strategy.value === "apply";
}

$("#merge-dialog").addEventListener("opening", () => {
  pinned = shown.head;
  $("#pinned").textContent = pinned.slice(0, 8);
  prepareMerge();
  looks.then(prepareMerge);
});
mergeForm.addEventListener("change", prepareMerge);

onSubmit(mergeForm, async ({ into, message, strategy, ...options }) => {
  const isEdited = message !== mergeForm.elements.message.defaultValue;
  const request = {
    expected_head: pinned,
    strategy,
    into: into.trim() || null,
    message: (isEdited && message?.trim()) || null,
    ...options,
  };
  let merged;
  try {
    do {
      $("#merging").textContent = merged ? "Its checks are still running…" : "Checking and merging…";
      merged = await post(`${path}/merge`, request);
    } while (merged.pending && $("#merge-dialog").open);
  } catch (refusal) {
    look();
    if (refusal.code === "HEAD_MOVED") {
      refusal.message = "The job changed after this diff was loaded. Cancel, and read the new diff.";
    }
    throw refusal;
  } finally {
    $("#merging").textContent = "";
  }
  if (merged.pending) return;
  const where = request.into ?? mergeForm.elements.into.placeholder;
  if (strategy === "apply") {
    await decided("Applied", `as uncommitted edits on ${where}.`, merged.not_recoverable);
  } else {
    const commit = merged.commit ? ` as ${merged.commit.slice(0, 8)}` : "";
    await decided("Merged", `into ${where}${commit}.`, merged.not_recoverable);
  }
});

$("#follow-up-dialog").addEventListener("opening", ({ detail: button }) => {
  $("#unsaved").hidden = !hasDrafts();
  const update = $("#follow-up-dialog [name=update]");
  if (update) update.checked = "update" in button.dataset;
});

onSubmit($("#follow-up-dialog form"), async ({ message, update = false }) => {
  await post(`${path}/follow-up`, { message, update, comment_ids: commentIds() });
  shown = { ...shown, settled: false }; // its result was asked for, so it replaces this diff
  $("#follow-up-dialog form").reset();
  $("#follow-up-dialog").close();
  await refresh();
  scrollTo(0, 0);
});

onSubmit($("#discard-dialog form"), async () => {
  const { not_recoverable } = await post(`${path}/discard`);
  await decided("Discarded.", "Undo brings it back.", not_recoverable);
});

onSubmit($("#kill-dialog form"), async () => {
  await post(`${path}/kill`);
  await decided("Stopped.", "Its work so far is kept.");
});

onSubmit($("#undo-dialog form"), async () => {
  await post("/undo", { operation_id: $("#undoable").dataset.operation });
  await decided("Undone.", "The job is back as it was.");
});

on("click", "#stale button", () => show(latest));
on("change", "#range", () => show(shown));

// Back from the editor or the terminal, where the job or its target may have changed.
addEventListener("focus", () => looking || look());
setInterval(() => isRunning() && !document.hidden && !looking && look(), RUNNING_LOOK_MS);

showLiveParts();
startComments(refresh);
// The first files go before the look, which has the whole worktree to read.
looks = show(shown).then(() => new Promise((resolve) => setTimeout(resolve, 100)));
look();
