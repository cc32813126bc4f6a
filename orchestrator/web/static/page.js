// What every page has: requests, dialogs, shortcuts and the theme.

import "./focus.js";

export const root = document.body.dataset.root;

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {T}
 */
export const $ = (selector, within = document) => within.querySelector(selector);

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {T[]}
 */
export const $$ = (selector, within = document) =>
  [...within.querySelectorAll(selector)].map((each) => /** @type {T} */ (each));

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} selector
 * @param {Element} inner
 * @returns {T}
 */
export const around = (selector, inner) => inner?.closest(selector);

const OFFLINE = "Can't reach sidebranch, so this may be out of date. Trying again…";
const OLD_ADDRESS =
  "This tab's URL is old, as sidebranch was started again. Open the URL that it printed; what you typed is kept.";

/** A refused request. `shown` is the server's explanation. */
export class Refusal extends Error {
  /** @param {Node | string} shown */
  constructor(shown) {
    super(typeof shown === "string" ? shown : shown.textContent.trim());
    this.shown =
      typeof shown === "string" ? element("p", { className: "notice bad" }, shown) : shown;
  }
}

/**
 * Create an element. Children that are strings become text, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Parse HTML. Use it only on what the server rendered, which escapes all untrusted text.
 * @param {string} html
 */
export function parse(html) {
  return element("template", { innerHTML: html }).content;
}

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @template {keyof DocumentEventMap} [Type=keyof DocumentEventMap]
 * @param {Type} type
 * @param {string} selector
 * @param {(target: T, event: DocumentEventMap[Type]) => unknown} handler
 */
export function on(type, selector, handler) {
  document.addEventListener(type, (event) => {
    const target = event.target instanceof Element && around(selector, event.target);
    if (target) handler(/** @type {T} */ (target), event);
  });
}

/** @param {string} text */
export function announce(text) {
  $("#announcer").textContent = text;
}

/**
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function request(url, options) {
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new Refusal(OFFLINE);
  }
  if (response.ok) return text;
  if (response.status === 401) throw new Refusal(OLD_ADDRESS);
  throw new Refusal(
    $("#refusal", parse(text)) ?? "sidebranch failed. Its terminal has the details.",
  );
}

/**
 * @param {string} path
 * @param {Record<string, unknown>} query
 */
export async function get(path, query) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  return parse(await request(`${root}${path}?${new URLSearchParams(pairs)}`));
}

/**
 * Post an action, and resolve to the server's answer.
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body) {
  const options = { method: "POST", body: JSON.stringify(body) };
  const { refused, html = "" } = JSON.parse(await request(root + path, options));
  if (refused) throw new Refusal(parse(html));
  return parse(html);
}

/**
 * Run `work`; if it is refused, say why in `place`. Resolves to whether it went through.
 * @param {Element} place
 * @param {() => Promise<unknown>} work
 */
export async function explained(place, work) {
  try {
    await work();
    return true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    place.replaceChildren(error.shown);
    return false;
  }
}

/**
 * Handle a form: one submission at a time, with any refusal shown inside it.
 * @param {HTMLFormElement} form
 * @param {(fields: Record<string, FormDataEntryValue>) => Promise<unknown>} work
 */
export function onSubmit(form, work) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    $(".refusal", form).replaceChildren();
    await explained($(".refusal", form), () => work(Object.fromEntries(new FormData(form))));
    form.ariaBusy = null;
  });
}

/**
 * Keys with a function. Any other key presses or focuses the element with that `data-key`.
 * @type {Record<string, () => unknown>}
 */
export const shortcuts = {};

/** @type {HTMLInputElement} */
const useKeys = $("#use-keys");

on("keydown", "*", (focused, event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    const form = focused.closest("form");
    if (form) event.preventDefault();
    form?.requestSubmit();
    return;
  }
  const isTyping = focused.matches("textarea, select, input:not([type=checkbox])");
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || isChord || $("dialog[open]") || !useKeys.checked) return;
  const target = $$("[data-key]").find((each) => each.dataset.key === event.key);
  if (!target && !shortcuts[event.key]) return;
  event.preventDefault();
  if (!target) shortcuts[event.key]();
  else if (target.matches("input")) target.focus();
  else target.click();
});

useKeys.checked = localStorage.getItem("keys") !== "false";
on("change", "#use-keys", () => localStorage.setItem("keys", String(useKeys.checked)));

/**
 * Call `listener` with the button that is opening the dialog, after its form has been reset.
 * @param {Element} dialog
 * @param {(button: HTMLElement) => void} listener
 */
export function onOpening(dialog, listener) {
  dialog.addEventListener("opening", (/** @type {CustomEventInit} */ event) =>
    listener(event.detail),
  );
}

on("click", "[data-opens]", (button) => {
  /** @type {HTMLDialogElement} */
  const dialog = $(`#${button.dataset.opens}`);
  $(".refusal", dialog)?.replaceChildren();
  dialog.querySelector("form:not([method=dialog])")?.closest("form").reset();
  dialog.dispatchEvent(new CustomEvent("opening", { detail: button }));
  dialog.showModal();
});
on("click", "[data-closes]", (button) => button.closest("dialog").close());

// What sticks or scrolls to the top stays below the bar, whose height depends on what it says.
for (const bar of $$(".bar")) {
  const measure = () => bar.parentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
  new ResizeObserver(measure).observe(bar);
}

on("click", "#theme", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  const chosen = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("theme", dataset.theme);
});
