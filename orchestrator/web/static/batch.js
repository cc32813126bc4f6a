// Merging several jobs from the list, and undoing that.

import { act } from "./acting.js";
import { $, $$, element, explained, onOpening, onSubmit, post } from "./page.js";

/** @type {HTMLDialogElement[]} */
const [merging, undoing] = [$("#merge-dialog"), $("#undo-dialog")];

/**
 * @param {() => string[]} selected the jobs of a button that names none
 * @param {(ids: string[]) => void} whenQueued
 */
export function offerBatches(selected, whenQueued) {
  /** Resolves to whether the open dialog's question has arrived. */
  let isAsked = Promise.resolve(false);
  onOpening(merging, (button) => {
    const jobs = button.dataset.jobs?.split(" ") ?? selected();
    const waiting = element("p", { className: "quiet" }, "Looking at the jobs…");
    $("#batch").replaceChildren(waiting);
    isAsked = explained(waiting, async () => waiting.replaceWith(await post("/batch", { jobs })));
  });
  const form = merging.querySelector("form");
  onSubmit(form, async (fields) => {
    // Confirmed before the question had come: that holds only if it has nothing to warn of.
    if (!$("#queue") && !((await isAsked) && merging.open && !$("[data-warns]", form))) return;
    const rows = $$("#queue > li").map(({ dataset }) => [dataset.job, dataset.version]);
    const versions = Object.fromEntries(rows);
    await act("/merge", { ...fields, versions }, merging, () => whenQueued(Object.keys(versions)));
  });
}

/** @type {DOMStringMap} */
let undone = {};
onOpening(undoing, (button) => {
  undone = { ...button.dataset };
  $("#undoable").textContent = `${undone.words}.`;
});
onSubmit(undoing.querySelector("form"), () =>
  act(`/jobs/${undone.job}/undo`, { version: undone.version }, undoing),
);
