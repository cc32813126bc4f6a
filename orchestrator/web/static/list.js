// The list of jobs: filters, selection, merging several, and moving by key.

import { offerBatches } from "./batch.js";
import { focusOn } from "./focus.js";
import { keep, kept } from "./kept.js";
import { onRefresh, refresh } from "./live.js";
import { $, $$, announce, around, on, root, shortcuts } from "./page.js";

/** @type {HTMLFormElement} */
const filters = $("#filters");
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
  $("#merge").toggleAttribute("disabled", !rows.some((row) => "mergeable" in row.dataset));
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

offerBatches(
  () => selected().map((box) => box.value),
  (ids) => {
    for (const id of ids) ticks.delete(id);
    // These rows are about to move among the decided ones, and the keyboard should not go along.
    const rows = $$(".job-row[data-mergeable]");
    const at = rows.indexOf(currentRow());
    const onward = at < 0 ? [] : [...rows.slice(at), ...rows.slice(0, at).toReversed()];
    const next = onward.find((row) => !ids.includes(row.querySelector("input").value));
    focusOn(next ? $(".name", next) : $("#reports"));
  },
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
