// Choosing lines to comment on: by a click, Shift-click or drag, or with the arrows.

import { $, $$, around, on } from "./page.js";

/** @typedef {{ table: HTMLElement, side: string, origin: number, end: number }} Pick */

/** Where the choice in progress began. @type {HTMLElement | null} */
let origin = null;
let isDragging = false;

/** @param {HTMLElement} number */
const lineOf = (number) => Number(number.textContent);

/**
 * Return the lines from the origin to `number`, or that line alone if the columns differ.
 * @param {HTMLElement} number
 * @returns {Pick}
 */
function pickTo(number) {
  const [table, { side }] = [around("table", number), number.dataset];
  if (around("table", origin) !== table || origin.dataset.side !== side) origin = number;
  return { table, side, origin: lineOf(origin), end: lineOf(number) };
}

/** @param {Pick} [pick] */
function mark(pick) {
  for (const number of $$(".picked")) number.classList.remove("picked");
  if (!pick) return;
  const [first, last] = [Math.min(pick.origin, pick.end), Math.max(pick.origin, pick.end)];
  for (const number of $$(`[data-side=${pick.side}]`, pick.table)) {
    if (first <= lineOf(number) && lineOf(number) <= last) number.classList.add("picked");
  }
}

/**
 * @param {HTMLElement} number
 * @param {KeyboardEvent} event
 */
function neighbour(number, { key, shiftKey }) {
  let row = around("tr", number);
  if (key === "ArrowLeft" || key === "ArrowRight") {
    return $$("[data-side]", row).find((each) => each !== number);
  }
  if (key !== "ArrowDown" && key !== "ArrowUp") return null;
  const step = () => (key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling);
  while (step()) {
    row = /** @type {HTMLElement} */ (step());
    const next =
      $(`[data-side=${number.dataset.side}]`, row) ?? (!shiftKey && $("[data-side]", row));
    if (next) return next;
  }
  return null;
}

/**
 * `extend` means that the person went on from their last choice, with Shift.
 * @param {(pick: Pick, extend: boolean) => void} choose
 */
export function onPick(choose) {
  /** @type {(number: HTMLElement, extend: boolean) => void} */
  const finish = (number, extend) => {
    const pick = pickTo(number);
    [origin, isDragging] = [null, false];
    mark();
    choose(pick, extend);
  };
  /** In the row under the pointer, wherever in that row it is. */
  const numberAt = (/** @type {HTMLElement} */ row) =>
    around("table", row) === around("table", origin) &&
    $(`[data-side=${origin.dataset.side}]`, row);
  /** @type {HTMLElement} */
  let draggedTo;

  on("mousedown", "[data-side]", (number, event) => {
    if (event.button === 0) [origin, draggedTo, isDragging] = [number, number, true];
  });
  on("mouseover", "tr", (row) => {
    if (!isDragging) return;
    draggedTo = numberAt(row) || draggedTo;
    mark(pickTo(draggedTo));
  });
  on("mouseup", "*", () => {
    if (isDragging && draggedTo !== origin) finish(draggedTo, false);
    isDragging = false;
  });
  on("click", "[data-side]", (number, event) => finish(number, event.shiftKey));
  on("focusout", "[data-side]", (_, { relatedTarget }) => {
    if (isDragging || (relatedTarget instanceof Element && relatedTarget.matches("[data-side]")))
      return;
    origin = null;
    mark();
  });
  on("keydown", "[data-side]", (number, event) => {
    const next = neighbour(number, event);
    if (!next) return;
    event.preventDefault();
    origin = event.shiftKey ? (origin ?? number) : null;
    for (const each of $$("[data-side][tabindex='0']", around("table", number))) each.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
    mark(event.shiftKey ? pickTo(next) : undefined);
  });
}
