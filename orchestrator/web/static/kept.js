// What a person typed or chose on a job's screen, or in the list. It outlives the page.
// A dialog keeps only its text: an option that was left ticked must not decide a later action.

import { $, $$, on, onOpening } from "./page.js";

const KEPT_MS = 30 * 24 * 3600 * 1000;
const FIELDS = "[data-kept]";

const job = $("#heading")?.dataset.job;
// A selection in the list belongs to its tab.
const storage = job ? localStorage : sessionStorage;
const prefix = `kept ${job ?? "list"} `;

/** @param {string} name */
export function kept(name) {
  return JSON.parse(storage.getItem(prefix + name))?.value;
}

/**
 * Return the saved values whose names begin with `start`.
 * @param {string} start
 */
export function keptUnder(start) {
  const keys = Object.keys(storage).filter((key) => key.startsWith(prefix + start));
  return keys.map((key) => kept(key.slice(prefix.length)));
}

/**
 * Save a value in the browser, or with no value delete it.
 * @param {string} name
 * @param {unknown} [value]
 */
export function keep(name, value) {
  try {
    if (value === undefined) storage.removeItem(prefix + name);
    else storage.setItem(prefix + name, JSON.stringify({ at: Date.now(), value }));
  } catch {
    // The browser's storage is full, so leaving would lose it.
    addEventListener("beforeunload", askFirst);
  }
}

/** @param {Event} event */
const askFirst = (event) => event.preventDefault();

/** @param {HTMLInputElement} field */
const nameOf = (field) => `field ${field.form?.dataset.action ?? ""} ${field.name}`;

/**
 * Put the saved values into their fields.
 * @param {ParentNode} within
 */
function restoreFields(within) {
  for (const field of /** @type {HTMLInputElement[]} */ ($$(FIELDS, within))) {
    const value = kept(nameOf(field));
    if (value !== undefined) field.value = value;
  }
}

/**
 * Delete the saved values of a form that has been sent.
 * @param {HTMLFormElement} form
 */
export function forgetFields(form) {
  for (const field of /** @type {HTMLInputElement[]} */ ($$(FIELDS, form))) keep(nameOf(field));
}

on("input", FIELDS, (/** @type {HTMLInputElement} */ field) => keep(nameOf(field), field.value));
for (const dialog of $$("dialog")) onOpening(dialog, () => restoreFields(dialog));

for (const key of Object.keys(storage).filter((each) => each.startsWith("kept "))) {
  if (Date.now() - JSON.parse(storage.getItem(key)).at > KEPT_MS) storage.removeItem(key);
}
restoreFields(document);
