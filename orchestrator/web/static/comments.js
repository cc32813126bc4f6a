// Comments, findings and drafts. Each is shown below its line; at the top of its file, if that has
// changed since; or else above the diff. The server keeps the first two, and the browser the drafts.

import { currentFile, filesByPath } from "./changes.js";
import { fold, load, onRows, placeOf, reveal } from "./files.js";
import { keep, keptUnder } from "./kept.js";
import { refresh } from "./live.js";
import {
  $,
  $$,
  announce,
  around,
  element,
  explained,
  on,
  onSubmit,
  post,
  shortcuts,
} from "./page.js";
import { onPick } from "./picking.js";

/**
 * @typedef {object} Note
 * @property {string} id
 * @property {string} path
 * @property {string} blob
 * @property {boolean} removed
 * @property {number} first_line
 * @property {number} line
 * @property {string} quote
 * @property {string} text
 * @property {string} [by] the reviewer, for a finding
 * @property {string} [severity]
 * @property {boolean} [is_older] its file has changed since
 * @property {Record<string, number>} [other_blobs]
 * @property {{ base: string, head: string, index: string }} [file] where a new comment was begun
 * @property {number} [origin] the line at which it was begun
 */

const view = $("#heading").dataset;
const jobPath = `/jobs/${view.job}`;

/**
 * Drafts by id. Each form outlives the rows around it, which a change of layout replaces.
 * @type {Map<string, { note: Note, form: HTMLFormElement }>}
 */
const drafts = new Map();
/** @type {Note[]} */
let notes = [];
let listed = "";

export const noteIds = () => notes.map((note) => note.id);

/** @param {Note} draft */
const isWritten = ({ id, text }) => text !== (notes.find((note) => note.id === id)?.text ?? "");
export const hasDrafts = () => [...drafts.values()].some(({ note }) => isWritten(note));

/** @param {Node} part */
const isCode = (part) => !(part instanceof Element && part.matches(".label, .aside"));
/** @param {Note} note */
const sideOf = (note) => (note.removed ? "old" : "new");
/** @param {Note} note */
const linesOf = ({ first_line, line }) =>
  first_line < line ? `lines ${first_line}–${line}` : `line ${line}`;

/**
 * Return the note's line in the table's version of the file, if it has one there.
 * @param {Note} note
 * @param {HTMLElement} [table]
 */
function lineIn(note, table) {
  const blob = table?.dataset[sideOf(note)];
  return blob && blob === note.blob ? note.line : note.other_blobs?.[blob];
}

/**
 * @param {Note} note
 * @param {HTMLElement} table
 */
function numberFor(note, table) {
  const line = String(lineIn(note, table));
  return $$(`[data-side=${sideOf(note)}]`, table).find((number) => number.textContent === line);
}

/**
 * @param {string} label
 * @param {() => unknown} press
 */
function button(label, press) {
  return element("button", { type: "button", className: "plain", onclick: press }, label);
}

/**
 * Build a note's card. Away from its line, the card names the file and quotes the code.
 * @param {Note} note
 * @param {"on its line" | "elsewhere" | "outbox"} place
 */
function card(note, place) {
  const about = [
    note.by ? `${note.by}, ${note.severity}` : place !== "outbox" && "Not sent yet",
    place === "on its line" ? !note.by && linesOf(note) : `${note.path}, ${linesOf(note)}`,
  ];
  const refusal = element("div", { role: "alert" });
  const remove = () =>
    explained(refusal, async () => {
      await post(`${jobPath}/${note.by ? "dismiss" : "change-comment"}`, { id: note.id });
      await refresh();
      announce(note.by ? "Finding dismissed" : "Comment deleted");
    });
  return element(
    "div",
    { className: note.by ? "comment finding" : "comment" },
    element(
      "div",
      { className: "comment-head" },
      element("span", { className: "quiet small" }, about.filter(Boolean).join(" · ")),
      note.is_older ? element("span", { className: "label older" }, "Older version") : "",
      note.by || place === "outbox" ? "" : button("Edit", () => write({ ...note })),
      button(note.by ? "Dismiss" : "Delete", remove),
    ),
    place === "on its line" || !note.quote ? "" : element("pre", {}, note.quote),
    element("p", {}, note.text),
    refusal,
  );
}

/**
 * @param {Note} note
 * @param {boolean} isOnItsLine
 */
function drawn(note, isOnItsLine) {
  const form = drafts.get(note.id)?.form;
  if (!form) return card(note, isOnItsLine ? "on its line" : "elsewhere");
  const where = isOnItsLine ? "" : ` of ${note.path}, as it was`;
  $("label span", form).textContent = `Comment on ${linesOf(note)}${where}`;
  Object.assign($("pre", form), { hidden: isOnItsLine, textContent: note.quote });
  return form;
}

const everyNote = () => [
  ...notes.filter(({ id }) => !drafts.has(id)),
  ...[...drafts.values()].map(({ note }) => note),
];

/** @param {HTMLElement} file */
function drawIn(file) {
  const table = $("table.code", file);
  for (const thread of $$(".thread", file)) thread.remove();
  for (const note of everyNote().toReversed()) {
    if (filesByPath.get(note.path) !== file) continue;
    const line = lineIn(note, table);
    const row = line && numberFor(note, table)?.closest("tr");
    if (row) {
      const colSpan = $$("col", table).length;
      const cell = element("td", { className: sideOf(note), colSpan }, drawn(note, true));
      row.after(element("tr", { className: "thread" }, cell));
    } else if (line) {
      reveal(table, sideOf(note), line);
    } else {
      $(".file-body", file)?.prepend(element("div", { className: "thread" }, drawn(note, false)));
    }
  }
}

function draw() {
  const isKnown = $("#diff").dataset.head || !view.all;
  const elsewhere = everyNote().filter((note) => isKnown && !filesByPath.has(note.path));
  $("#elsewhere").replaceChildren(...elsewhere.map((note) => drawn(note, false)));
  for (const file of $$(".file:not(.unloaded)")) drawIn(file);
}

/** @param {Note} note */
const keepDraft = (note) => keep(`draft ${note.id}`, isWritten(note) ? note : undefined);

/** @param {Note} note */
function addDraft(note) {
  /** @type {HTMLTemplateElement} */
  const template = $("#comment-form");
  const form = $("form", document.importNode(template.content, true)).closest("form");
  const field = form.querySelector("textarea");
  const close = () => {
    const table = around("table", form);
    drafts.delete(note.id);
    keep(`draft ${note.id}`);
    draw();
    if (table) numberFor(note, table)?.focus({ preventScroll: true });
  };
  field.value = note.text;
  field.addEventListener("input", () => keepDraft(Object.assign(note, { text: field.value })));
  $("[data-cancels]", form).addEventListener("click", close);
  form.addEventListener(
    "keydown",
    (event) => event.key === "Escape" && !isWritten(note) && close(),
  );
  onSubmit(form, async ({ text }) => {
    const { id, file, first_line, line } = note;
    if (file)
      await post(`${jobPath}/add-comment`, { ...file, side: sideOf(note), first_line, line, text });
    else await post(`${jobPath}/change-comment`, { id, text });
    keep(`draft ${id}`);
    await refresh();
    close();
    announce("Comment saved");
  });
  drafts.set(note.id, { note, form });
}

/** @param {Note} note */
function write(note) {
  if (!drafts.has(note.id)) addDraft(note);
  draw();
  $("textarea", drafts.get(note.id).form).focus();
}

/**
 * @param {import("./picking.js").Pick} pick
 * @param {boolean} extend
 */
function commentOn({ table, side, origin, end }, extend) {
  const [blob, path] = [table.dataset[side], table.dataset[`${side}Path`]];
  const here = everyNote().filter(
    (note) => note.file && note.blob === blob && note.path === path && sideOf(note) === side,
  );
  const { base, head, index } = placeOf(table);
  const id = `new-${Date.now()}-${drafts.size}`;
  const note = (extend
    ? here.at(-1)
    : here.find((each) => each.line === end && origin === end)) ?? {
    id,
    path,
    blob,
    origin,
    removed: side === "old",
    file: { base, head, index },
    first_line: 0,
    line: 0,
    quote: "",
    text: "",
  };
  if (extend || !note.line) {
    [note.first_line, note.line] = [Math.min(note.origin, end), Math.max(note.origin, end)];
    const numbers = $$(`[data-side=${side}]`, table).filter(
      ({ textContent }) =>
        note.first_line <= Number(textContent) && Number(textContent) <= note.line,
    );
    const codeOf = (/** @type {HTMLElement} */ number) =>
      table.matches(".split")
        ? number.parentElement.nextElementSibling
        : number.closest("tr").lastElementChild;
    note.quote = numbers
      .slice(0, 40)
      .map((number) =>
        [...codeOf(number).childNodes]
          .filter(isCode)
          .map((part) => part.textContent)
          .join(""),
      )
      .join("\n");
    keepDraft(note);
  }
  write(note);
}

/** Show the notes that the page's heading lists, if they have changed. */
export function showNotes() {
  if (listed === view.notes) return;
  listed = view.notes;
  notes = JSON.parse(listed);
  draw();
  const hint = notes.length
    ? "These comments go with it:"
    : "Click a line's number to comment on it. Comments go with the message.";
  const cards = notes.map((note) => card(note, "outbox"));
  $("#outbox").replaceChildren(element("p", { className: "quiet" }, hint), ...cards);
}

for (const note of keptUnder("draft ")) addDraft(note);
onRows(drawIn);
onPick(commentOn);
document.addEventListener("diff", draw);
on("click", "[data-restores]", async ({ dataset }) => {
  await explained($("#outcome"), () => post(`${jobPath}/change-comment`, { id: dataset.restores }));
  await refresh();
});
shortcuts.c = async () => {
  const file = currentFile();
  if (!file) return;
  if (file.matches(".unloaded")) await load(file);
  fold(file, false);
  (around("[data-side]", document.activeElement) ?? $(".number [tabindex='0']", file))?.click();
};
