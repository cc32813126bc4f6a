// The list of jobs: filters, selection, merging several, and moving by key.

import { act } from "./acting.js";
import { keep, kept } from "./kept.js";
import { onRefresh, refresh } from "./live.js";
import { $, $$, announce, around, element, on, onSubmit, root, shortcuts } from "./page.js";

/** @type {HTMLFormElement} */
const filters = $("#filters");
/** @type {HTMLDialogElement} */
const dialog = $("#merge-dialog");
const boxes = () => /** @type {HTMLInputElement[]} */ ($$(".job-row > input"));
const selected = () => boxes().filter((box) => box.checked);
const currentRow = () => around(".job-row", document.activeElement);

/** The ids of the selected jobs, which outlast their rows. @type {Set<string>} */
const ticks = new Set(kept("ticks"));
let waiting = $("#jobs").dataset.waiting;

function showSelection() {
  keep("ticks", [...ticks]);
  for (const box of boxes()) box.checked = ticks.has(box.value);
  const rows = selected().map((box) => box.parentElement);
  $("#selected").textContent = rows.length ? `${rows.length} selected` : "";
  $("#compare").toggleAttribute("disabled", rows.length < 2);
  $("#merge").toggleAttribute("disabled", !rows.some((row) => row.dataset.version));
}

onRefresh(() => {
  showSelection();
  if (waiting === $("#jobs").dataset.waiting) return;
  waiting = $("#jobs").dataset.waiting;
  announce(`Jobs that wait for you: ${waiting}`);
});

function applyFilters(more = {}) {
  const given = [...new FormData(filters)].map(([name, value]) => [name, String(value)]);
  const query = new URLSearchParams([
    ...given.filter(([, value]) => value),
    ...Object.entries(more),
  ]);
  history.replaceState(null, "", `${root}/?${query}`);
  return refresh("when due");
}

/** @param {number} step */
function move(step) {
  const rows = $$(".job-row");
  const row = currentRow() ? rows[rows.indexOf(currentRow()) + step] : rows[0];
  if (row) $(".name", row).focus();
}

/** The versions of the selected jobs, as their rows showed them. @type {Record<string, string>} */
let versions = {};

dialog.addEventListener("opening", () => {
  versions = {};
  const items = selected().map(({ value, parentElement: row }) => {
    if (row.dataset.version) versions[value] = row.dataset.version;
    const note = row.dataset.version ? "" : ` is left out: ${$(".state", row).textContent}`;
    return element("li", {}, element("strong", {}, $(".name", row).textContent), note);
  });
  $("#queue").replaceChildren(...items.toReversed());
});
onSubmit(dialog.querySelector("form"), (fields) =>
  act("/merge", { ...fields, versions }, dialog, () => {
    for (const id of Object.keys(versions)) ticks.delete(id);
    dialog.querySelector("form").reset();
  }),
);

on("input", "#filters, [form=filters]", () => applyFilters());
filters.addEventListener("submit", async (event) => {
  event.preventDefault();
  await applyFilters();
  move(1);
});
on("click", "#older", (button) => applyFilters({ done: button.getAttribute("value") }));
on("change", ".job-row input", (/** @type {HTMLInputElement} */ box) => {
  if (box.checked) ticks.add(box.value);
  else ticks.delete(box.value);
  showSelection();
});
on("click", "#compare", () => {
  location.assign(`${root}/compare?jobs=${selected().map((box) => box.value)}`);
});

Object.assign(shortcuts, {
  j: () => move(1),
  k: () => move(-1),
  x: () => currentRow()?.querySelector("input").click(),
});
showSelection();
refresh("when due");
