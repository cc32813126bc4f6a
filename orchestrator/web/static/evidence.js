// The job's evidence, marked on the version of each file that it is about.

import { onRows } from "./files.js";
import { $, $$, element } from "./page.js";

/** @typedef {[path: string, blob: string, isRestored: boolean, unguarded: number[][]]} OnFile */

const RESTORED = "Put back for the old tests";
const UNGUARDED = "No check fails without this hunk";
const view = $("#heading").dataset;
let listed = "";
/** @type {OnFile[]} */
let evidence = [];

/** @param {string} words */
const label = (words) => element("span", { className: "label evidence" }, words);

/** @param {HTMLElement} file */
function drawIn(file) {
  for (const each of $$(".evidence", file)) each.remove();
  for (const each of $$(".unguarded", file)) each.classList.remove("unguarded");
  const head = $(".file-head", file);
  const found = evidence.find(
    ([path, blob]) => path === file.dataset.path && blob === head?.dataset.blob,
  );
  if (!found) return;
  const [, , isRestored, unguarded] = found;
  if (isRestored) $("h3", head).after(label(RESTORED));
  if (unguarded.length && !(head.dataset.blob && $("table", file)))
    $("h3", head).after(label(UNGUARDED));
  for (const number of $$("[data-side=new]", file)) {
    const line = Number(number.textContent);
    const hunk = unguarded.find(([start, end]) => start <= line && line <= end);
    const code = number.closest("tr").lastElementChild;
    if (hunk) code.classList.add("unguarded");
    // One that only removes lines is named by the line before them.
    if (hunk?.[0] === line)
      code.append(
        label(code.matches(".ins") ? UNGUARDED : `${UNGUARDED}, which removes lines here`),
      );
  }
}

/** Show the evidence that the page's heading lists, if it has changed. */
export function showEvidence() {
  if (listed === view.evidence) return;
  listed = view.evidence;
  evidence = JSON.parse(listed);
  for (const file of $$(".file:not(.unloaded)")) drawIn(file);
}

onRows(drawIn);
