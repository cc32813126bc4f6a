// Comments on lines. The server keeps them; this shows each below its line, and edits them.

import { currentFile } from "./changes.js";
import { fold, load, placeOf, reveal } from "./files.js";
import { $, $$, announce, element, explained, on, onSubmit, post, shortcuts } from "./page.js";

const heading = $("#heading");
const jobPath = `/jobs/${heading.dataset.job}`;

// Open forms, by id. Each outlives the rows around it, which a change of layout replaces.
const drafts = new Map();
let comments = [];
let listed;
let refresh;
let writingIn; // keeps the focus while its rows are replaced

export const commentIds = () => comments.map((comment) => comment.id);

const sideOf = (anchor) => (anchor.removed ? "old" : "new");
const linesOf = ({ first_line, line }) =>
  first_line < line ? `lines ${first_line}–${line}` : `line ${line}`;

// The path counts too, as files with equal content share a blob.
const isIn = (anchor, { dataset }) =>
  dataset[sideOf(anchor)] === anchor.blob && dataset[`${sideOf(anchor)}Path`] === anchor.path;

function numberFor(anchor, table) {
  const numbers = $$(`[data-side=${sideOf(anchor)}]`, table);
  return numbers.find((number) => Number(number.textContent) === anchor.line);
}

function card(comment, ...more) {
  const place = element("span", { className: "quiet small" }, ...more, linesOf(comment));
  const remove = element("button", { type: "button", className: "plain" }, "Delete");
  const made = element(
    "div",
    { className: "comment" },
    element("div", { className: "comment-head" }, place, remove),
    element("p", {}, comment.text),
  );
  remove.addEventListener("click", () =>
    explained(made.lastChild, async () => {
      const file = made.closest(".file");
      await post(`${jobPath}/change-comment`, { id: comment.id });
      await refresh();
      (file ?? $("#follow-up-dialog textarea")).focus({ preventScroll: true });
      announce("Comment deleted");
    }),
  );
  return made;
}

function editableCard(comment) {
  const made = card(comment, "Not sent yet · ");
  const edit = element("button", { type: "button", className: "plain" }, "Edit");
  edit.addEventListener("click", () =>
    openDraft(comment, (text) => post(`${jobPath}/change-comment`, { id: comment.id, text })),
  );
  $("button", made).before(edit);
  return made;
}

function draw(within = $("#diff")) {
  for (const row of $$("tr.thread", within)) row.remove();
  const anchors = [...comments.filter(({ id }) => !drafts.has(id)), ...drafts.values()];
  for (const table of $$("table.code", within)) {
    for (const anchor of anchors.filter((each) => isIn(each, table)).reverse()) {
      const row = numberFor(anchor, table)?.closest("tr");
      if (!row) {
        reveal(table, sideOf(anchor), anchor.line);
        continue;
      }
      const cell = element("td", { className: sideOf(anchor) }, anchor.form ?? editableCard(anchor));
      cell.colSpan = $$("col", table).length;
      row.after(element("tr", { className: "thread" }, cell));
    }
  }
  writingIn?.focus({ preventScroll: true });
}

function drawOutbox() {
  const cards = comments.map((comment) => {
    const made = card(comment, `${comment.path}, `);
    made.lastChild.before(element("pre", {}, comment.quote));
    return made;
  });
  const hint = cards.length
    ? "These comments go with it:"
    : "Click a line's number to comment on it. Comments go with the message.";
  $("#outbox").replaceChildren(element("p", { className: "quiet" }, hint), ...cards);
}

function label(draft) {
  $("label span", draft.form).textContent = `Comment on ${linesOf(draft)}`;
}

function openDraft(anchor, save) {
  if (!drafts.has(anchor.id)) {
    const form = $("#comment-form").content.firstElementChild.cloneNode(true);
    const draft = { ...anchor, form };
    const close = () => {
      const table = form.closest("table");
      drafts.delete(draft.id);
      draw();
      if (table) numberFor(draft, table)?.focus({ preventScroll: true });
    };
    $("textarea", form).value = anchor.text ?? "";
    $("[data-cancels]", form).addEventListener("click", close);
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && $("textarea", form).value === (anchor.text ?? "")) close();
    });
    onSubmit(form, async ({ text }) => {
      await save(text, draft);
      await refresh();
      close();
      announce("Comment saved");
    });
    label(draft);
    drafts.set(draft.id, draft);
    draw();
  }
  $("textarea", drafts.get(anchor.id).form).focus();
}

function commentAt(number, extend) {
  const { side } = number.dataset;
  const table = number.closest("table");
  const [blob, path] = [table.dataset[side], table.dataset[`${side}Path`]];
  const line = Number(number.textContent);
  const begun = [...drafts.values()].findLast(
    (draft) => draft.blob === blob && draft.path === path && !draft.text,
  );
  if (extend && begun) {
    begun.first_line = Math.min(begun.first_line, line);
    begun.line = Math.max(begun.line, line);
    label(begun);
    draw();
    $("textarea", begun.form).focus();
    return;
  }
  const { job, ...file } = placeOf(number.closest(".file"));
  const id = [path, blob, line].join();
  openDraft({ id, path, blob, removed: side === "old", first_line: line, line }, (text, draft) => {
    const lines = { first_line: draft.first_line, line: draft.line };
    return post(`/jobs/${job}/add-comment`, { ...file, side, ...lines, text });
  });
}

function moveByLine(number, event) {
  const isDown = event.key === "ArrowDown";
  let next;
  if (event.key === "ArrowLeft" || event.key === "ArrowRight") {
    next = $$("[data-side]", number.closest("tr")).find((each) => each !== number);
  } else if (isDown || event.key === "ArrowUp") {
    let row = number.closest("tr");
    while (!next && (row = isDown ? row.nextElementSibling : row.previousElementSibling)) {
      next = $(`[data-side=${number.dataset.side}]`, row) ?? $("[data-side]", row);
    }
  }
  if (!next) return;
  event.preventDefault();
  for (const each of $$("[data-side][tabindex='0']", number.closest("table"))) each.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

export const hasDrafts = () =>
  [...drafts.values()].some(({ form, text }) => $("textarea", form).value !== (text ?? ""));

/** Show the comments that the page's heading lists, if they have changed. */
export function showComments() {
  if (listed === heading.dataset.comments) return;
  listed = heading.dataset.comments;
  comments = JSON.parse(listed);
  draw();
  drawOutbox();
}

export function startComments(refreshPage) {
  refresh = refreshPage;
  showComments();
  on("rows", ".file", (file) => draw(file));
  on("click", "[data-side]", (number, event) => commentAt(number, event.shiftKey));
  on("keydown", "[data-side]", moveByLine);
  for (const type of ["focusin", "pointerdown"]) {
    on(type, "*", (target) => (writingIn = target.closest("form.comment :is(textarea, button)")));
  }
  addEventListener("beforeunload", (event) => hasDrafts() && event.preventDefault());
  shortcuts.c = async () => {
    const file = currentFile();
    if (!file) return;
    if (file.matches(".unloaded")) await load(file);
    fold(file, false);
    const number = document.activeElement.closest("[data-side]") ?? $(".number [tabindex='0']", file);
    if (number) commentAt(number, false);
  };
}
