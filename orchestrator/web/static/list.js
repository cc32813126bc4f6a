// The list of jobs: filters, selection and moving by key.

import { $, $$, announce, keepLive, on, root, shortcuts } from "./page.js";

const filters = $("#filters");
const selected = () => $$(".job-row :checked").map((box) => box.value);
const currentRow = () => document.activeElement.closest(".job-row");

let waiting = $("#jobs").dataset.waiting;

function showSelection() {
  $("#compare").disabled = selected().length < 2;
}

const refresh = keepLive(() => {
  showSelection();
  if (waiting !== $("#jobs").dataset.waiting) {
    waiting = $("#jobs").dataset.waiting;
    announce(`Jobs that need a decision: ${waiting}`);
  }
});

function applyFilters(more = {}) {
  const given = [...new FormData(filters)].filter(([, value]) => value);
  const query = new URLSearchParams([...given, ...Object.entries(more)]);
  history.replaceState(null, "", `${root}/${query.size ? "?" : ""}${query}`);
  refresh();
}

function move(step) {
  const rows = $$(".job-row");
  const row = currentRow() ? rows[rows.indexOf(currentRow()) + step] : rows[0];
  if (row) $(".name", row).focus();
}

filters.addEventListener("input", () => applyFilters());
filters.addEventListener("submit", (event) => {
  event.preventDefault();
  move(1);
});
on("click", "#older", (button) => applyFilters({ done: button.value }));
on("change", ".job-row input", showSelection);
on("click", "#compare", () => location.assign(`${root}/compare?jobs=${selected()}`));

Object.assign(shortcuts, {
  j: () => move(1),
  k: () => move(-1),
  x: () => currentRow()?.querySelector("input").click(),
});
