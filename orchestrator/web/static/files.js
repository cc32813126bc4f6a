// Files of a diff load as they come near the screen, and a long one a part at a time.

import { $, $$, around, explained, get, on } from "./page.js";

const ROW_PIXELS = 20;
const ROWS_AT_ONCE = 300;
const CONTEXT = 3;
const UNFOLD_STEP = 20;
const REQUESTS_AT_ONCE = 2;

/** @type {Set<Element>} */
const near = new Set();
/** What could not be loaded, to be tried again. @type {Set<Element>} */
const failed = new Set();
/** The latest request for each file. @type {WeakMap<Element, object>} */
const turns = new WeakMap();
/** @type {((file: HTMLElement) => void)[]} */
const listeners = [];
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
  const distance = (/** @type {Element} */ target) => {
    const { top, bottom } = target.getBoundingClientRect();
    return Math.max(top, -bottom, 0);
  };
  while (requests < REQUESTS_AT_ONCE && near.size) {
    const [target] = [...near].sort((one, other) => distance(one) - distance(other));
    forget(target);
    if (!(target instanceof HTMLElement && target.isConnected)) continue;
    requests++;
    (target.matches(".file") ? load(target) : unfold(target)).finally(() => {
      requests--;
      loadNearest();
    });
  }
}

/** @param {Element} target */
function forget(target) {
  near.delete(target);
  watcher.unobserve(target);
}

/**
 * Return which file of which diff a part belongs to. A table says so itself, as its rows stay on
 * screen while a newer version loads.
 * @param {HTMLElement} part
 */
export function placeOf(part) {
  const { job, base, head } = around("[data-head]", part).dataset;
  return { job, base, head, index: around("[data-index]", part).dataset.index };
}

/**
 * @param {HTMLElement} part
 * @param {string} layout
 */
function fetchPart(part, layout, rows = {}) {
  const { job, ...which } = placeOf(part);
  return get(`/jobs/${job}/file`, { ...which, layout, ...rows });
}

/**
 * Call `listener` whenever a file has new rows.
 * @param {(file: HTMLElement) => void} listener
 */
export function onRows(listener) {
  listeners.push(listener);
}

/** @param {HTMLElement} file */
function arrived(file) {
  for (const row of $$("tr.rest", file)) watcher.observe(row);
  // One line number in each file takes the Tab key; the arrows reach the others.
  if (!$(".number [tabindex='0']", file)) {
    ($(".number.ins button", file) ?? $(".number button", file))?.setAttribute("tabindex", "0");
  }
  for (const listener of listeners) listener(file);
}

/** @param {HTMLElement} file */
export async function load(file) {
  forget(file);
  const layout = around("[data-layout]", file)?.dataset.layout ?? "unified";
  const turn = {};
  turns.set(file, turn);
  const isLoaded = await explained(file, async () => {
    const content = await fetchPart(file, layout, { room: $$("tr", file).length });
    if (turns.get(file) !== turn) return;
    file.replaceChildren(content);
    file.classList.remove("unloaded");
    file.style.height = "";
    fold(file, file.classList.contains("folded"));
    arrived(file);
  });
  if (!isLoaded) failed.add(file);
}

/**
 * Load, or load again, each of these files when it is needed.
 * @param {HTMLElement[]} files
 */
export function watchFiles(files) {
  for (const file of files) {
    if (file.matches(".unloaded")) {
      const rows = Math.min(Number(file.dataset.lines) + 6, ROWS_AT_ONCE);
      file.style.height = `${40 + rows * ROW_PIXELS}px`;
    }
    watcher.unobserve(file);
    watcher.observe(file);
  }
}

export function retryFiles() {
  for (const target of failed) watcher.observe(target);
  failed.clear();
}

/**
 * Replace a row that stands for others. Those from `first` to `last` are shown even if unchanged.
 * @param {HTMLElement} row
 * @param {number} [first]
 * @param {number} [last]
 */
async function unfold(row, first, last) {
  if (row.ariaBusy) return;
  row.ariaBusy = "true";
  const file = around(".file", row);
  const layout = row.closest(".split") ? "split" : "unified";
  const [start, stop] = rowsOf(row);
  const [from, to] = [Math.max(start, first ?? stop), Math.min(stop, last ?? stop)];
  const parts = [
    { start, stop: from },
    { start: from, stop: to, unfold: true },
    { start: to, stop },
  ].filter((part) => part.start < part.stop);
  const isLoaded = await explained(row.firstElementChild, async () => {
    const fetched = await Promise.all(parts.map((part) => fetchPart(row, layout, part)));
    const rows = fetched.flatMap((part) => [...part.children]);
    const hadFocus = row.contains(document.activeElement);
    row.replaceWith(...rows);
    if (hadFocus) $("button", rows[0]).focus({ preventScroll: true });
    arrived(file);
  });
  if (isLoaded) return;
  row.ariaBusy = null;
  failed.add(row);
}

/** @param {HTMLElement} row */
const rowsOf = (row) => [Number(row.dataset.start), Number(row.dataset.stop)];

/**
 * If this line lies in a gap, open the gap around it.
 * @param {HTMLElement} table
 * @param {string} side
 * @param {number} line
 */
export function reveal(table, side, line) {
  for (const gap of $$("tr.gap", table)) {
    const [start, stop] = rowsOf(gap);
    const row = start + line - Number(gap.dataset[side]);
    if (start <= row && row < stop) unfold(gap, row - CONTEXT, row + CONTEXT + 1);
  }
}

/** @param {HTMLElement} file */
export function fold(file, folded = !file.classList.contains("folded")) {
  file.classList.toggle("folded", folded);
  $("[data-folds]", file)?.setAttribute("aria-expanded", String(!folded));
}

on("click", "[data-unfolds]", (button) => {
  const row = button.closest("tr");
  const [start, stop] = rowsOf(row);
  /** @type {Record<string, number[]>} */
  const shown = {
    all: [start, stop],
    first: [start, start + UNFOLD_STEP],
    last: [stop - UNFOLD_STEP, stop],
    rest: [],
  };
  unfold(row, ...shown[button.dataset.unfolds]);
});
on("click", "[data-folds]", (button) => {
  fold(around(".file", button));
  button.closest(".file-head").scrollIntoView({ block: "nearest" });
});
