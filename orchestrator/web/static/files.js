// Files of a diff load as they come near the screen, and a long one a part at a time.

import { $, $$, explained, get, on } from "./page.js";

const ROW_PIXELS = 20;
const ROWS_AT_ONCE = 300;
const CONTEXT = 3;
const UNFOLD_STEP = 20;
const REQUESTS_AT_ONCE = 2;

const near = new Set();
let requests = 0;

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) near.add(target);
      else near.delete(target);
    }
    loadNearest();
  },
  { rootMargin: "800px 0px" },
);

// Few at a time, so that what was merely scrolled past is never asked for.
function loadNearest() {
  const distance = (target) => {
    const { top, bottom } = target.getBoundingClientRect();
    return Math.max(top, -bottom, 0);
  };
  while (requests < REQUESTS_AT_ONCE && near.size) {
    const [target] = [...near].sort((one, other) => distance(one) - distance(other));
    forget(target);
    if (!target.isConnected) continue;
    requests++;
    (target.matches(".file") ? load(target) : unfold(target)).finally(() => {
      requests--;
      loadNearest();
    });
  }
}

function forget(target) {
  near.delete(target);
  watcher.unobserve(target);
}

/** Which diff a file belongs to is written on it, or on an element around it. */
export function placeOf(file) {
  const { job, base, head } = file.closest("[data-head]").dataset;
  return { job, base, head, index: file.dataset.index };
}

function fetchPart(file, layout, rows = {}) {
  const { job, ...which } = placeOf(file);
  return get(`/jobs/${job}/file`, { ...which, layout, ...rows });
}

function arrived(file) {
  for (const row of $$("tr.rest", file)) watcher.observe(row);
  // One line number in each file takes the Tab key; the arrows reach the others.
  if (!$(".number [tabindex='0']", file)) {
    ($(".number.ins button", file) ?? $(".number button", file))?.setAttribute("tabindex", 0);
  }
  file.dispatchEvent(new CustomEvent("rows", { bubbles: true }));
}

export async function load(file) {
  forget(file);
  const layout = file.closest("[data-layout]")?.dataset.layout ?? "unified";
  const turn = (file.turn = {});
  await explained(file, async () => {
    const content = await fetchPart(file, layout);
    if (file.turn !== turn) return;
    file.replaceChildren(content);
    file.classList.remove("unloaded");
    file.style.height = "";
    fold(file, file.classList.contains("folded"));
    arrived(file);
  });
}

/** Load, or load again, each file in `container` when it is needed. */
export function watchFiles(container) {
  for (const file of $$(".file", container)) {
    if (file.matches(".unloaded")) {
      const rows = Math.min(Number(file.dataset.lines) + 6, ROWS_AT_ONCE);
      file.style.height = `${40 + rows * ROW_PIXELS}px`;
    }
    watcher.unobserve(file);
    watcher.observe(file);
  }
}

export function forgetFiles() {
  near.clear();
  watcher.disconnect();
}

/** Replace a row that stands for others. Those from `first` to `last` are shown even if unchanged. */
async function unfold(row, first, last) {
  if (row.ariaBusy) return;
  row.ariaBusy = "true";
  const file = row.closest(".file");
  const layout = row.closest(".split") ? "split" : "unified";
  const [start, stop] = rowsOf(row);
  const [from, to] = [Math.max(start, first ?? stop), Math.min(stop, last ?? stop)];
  const parts = [
    { start, stop: from },
    { start: from, stop: to, unfold: true },
    { start: to, stop },
  ].filter((part) => part.start < part.stop);
  await explained(row.cells[0], async () => {
    const fetched = await Promise.all(parts.map((part) => fetchPart(file, layout, part)));
    const rows = fetched.flatMap((part) => [...part.children]);
    const hadFocus = row.contains(document.activeElement);
    row.replaceWith(...rows);
    if (hadFocus) $("button", rows[0]).focus({ preventScroll: true });
    arrived(file);
  });
}

const rowsOf = (row) => [Number(row.dataset.start), Number(row.dataset.stop)];

/** If this line lies in a gap, open the gap around it. */
export function reveal(table, side, line) {
  for (const gap of $$("tr.gap", table)) {
    const [start, stop] = rowsOf(gap);
    const row = start + line - Number(gap.dataset[side]);
    if (start <= row && row < stop) unfold(gap, row - CONTEXT, row + CONTEXT + 1);
  }
}

export function fold(file, folded = !file.classList.contains("folded")) {
  file.classList.toggle("folded", folded);
  $("[data-folds]", file)?.setAttribute("aria-expanded", !folded);
}

on("click", "[data-unfolds]", (button) => {
  const row = button.closest("tr");
  const [start, stop] = rowsOf(row);
  const shown = {
    all: [start, stop],
    first: [start, start + UNFOLD_STEP],
    last: [stop - UNFOLD_STEP, stop],
    rest: [],
  };
  unfold(row, ...shown[button.dataset.unfolds]);
});
on("click", "[data-folds]", (button) => {
  fold(button.closest(".file"));
  button.closest(".file-head").scrollIntoView({ block: "nearest" });
});
