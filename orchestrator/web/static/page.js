// What every page has: requests, live regions, dialogs, shortcuts and the theme.

export const root = document.body.dataset.root;
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const POLL_MS = 1000;
const OFFLINE = "Can't reach sidebranch. If it stopped, start it again and open its new URL.";

export class Refusal extends Error {
  constructor({ code, message, paths }) {
    super(message);
    Object.assign(this, { code, paths: paths ?? [] });
  }
}

/** Children that are strings become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Only for what the server rendered, which has escaped all that it did not write. */
export function parse(html) {
  return element("template", { innerHTML: html }).content;
}

export function on(type, selector, handler) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handler(target, event);
  });
}

export function announce(text) {
  $("#announcer").textContent = text;
}

async function request(url, options) {
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new Refusal({ code: "OFFLINE", message: OFFLINE });
  }
  if (response.ok) return text;
  if (response.status === 401) throw new Refusal({ code: "OFFLINE", message: OFFLINE });
  const refusal = $("#refusal", parse(text));
  throw new Refusal({
    code: refusal?.dataset.code ?? `HTTP ${response.status}`,
    message: refusal?.textContent ?? "sidebranch failed. Its terminal has the details.",
  });
}

export async function get(path, query) {
  return parse(await request(`${root}${path}?${new URLSearchParams(query)}`));
}

export async function post(path, body = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  const answer = JSON.parse(await request(root + path, options));
  if (answer.error) throw new Refusal(answer.error);
  return answer;
}

export function notice(tone, title, message, paths = []) {
  const items = paths.slice(0, 20).map((path) => element("li", {}, element("code", {}, path)));
  if (paths.length > 20) items.push(element("li", {}, `and ${paths.length - 20} more`));
  const list = items.length ? element("ul", { className: "paths" }, ...items) : "";
  const heading = element("strong", {}, title);
  return element("div", { className: `notice ${tone}` }, heading, " ", message, list);
}

/** Run `work`; if it is refused, say why in `place`. Resolves to whether it went through. */
export async function explained(place, work) {
  try {
    await work();
    return true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    place.replaceChildren(notice("bad", error.code, error.message, error.paths));
    return false;
  }
}

/** Handle a form: one submission at a time, with any refusal shown inside it. */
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

/** Make `old` like `fresh` in place, so that focus, selection, scroll and open folds survive. */
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "selected" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const key = (node) => node.id || node.nodeName;
  const spare = Map.groupBy(old.childNodes, key);
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = spare.get(key(child))?.shift();
    if (twin && !twin.isEqualNode(child)) morph(twin, child);
    return twin ?? child;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving an element would take its focus, so text makes way for it instead.
  let next = old.firstChild;
  for (const node of wanted) {
    while (next && next !== node && node.parentNode === old && next.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
      (next?.previousSibling ?? old.lastChild).remove();
    }
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

/**
 * Keep the `data-live` regions as the server has them, while the tab is in view. Returns a function
 * that does so at once. Polling holds no connection open: a browser allows six to a server.
 */
export function keepLive(afterChange) {
  let last;
  let asked = 0;
  let shown = 0;
  async function refresh() {
    const turn = ++asked;
    const html = await request(location.href).catch((error) => {
      if ($("#offline").textContent !== error.message) $("#offline").textContent = error.message;
    });
    if (html === undefined || turn < shown) return;
    shown = turn;
    $("#offline").textContent = "";
    if (html === last) return;
    last = html;
    const page = parse(html);
    document.title = $("title", page).textContent;
    for (const fresh of $$("[data-live]", page)) morph(document.getElementById(fresh.id), fresh);
    afterChange();
  }
  async function poll() {
    if (!document.hidden) await refresh();
    setTimeout(poll, POLL_MS);
  }
  setTimeout(poll, POLL_MS);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  return refresh;
}

/** Keys with a function. Any other key presses or focuses the element with that `data-key`. */
export const shortcuts = {};

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    if (!event.target.form) return;
    event.preventDefault();
    event.target.form.requestSubmit();
    return;
  }
  const isTyping = event.target.matches?.("textarea, select, input:not([type=checkbox])");
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || isChord || $("dialog[open]") || !$("#use-keys").checked) return;
  const target = $$("[data-key]").find((each) => each.dataset.key === event.key);
  if (!target && !shortcuts[event.key]) return;
  event.preventDefault();
  if (!target) shortcuts[event.key]();
  else if (target.matches("input")) target.focus();
  else target.click();
});

$("#use-keys").checked = localStorage.getItem("keys") !== "false";
on("change", "#use-keys", (box) => localStorage.setItem("keys", box.checked));

on("click", "[data-opens]", (button) => {
  const dialog = document.getElementById(button.dataset.opens);
  $(".refusal", dialog)?.replaceChildren();
  dialog.dispatchEvent(new CustomEvent("opening", { detail: button }));
  dialog.showModal();
});
on("click", "[data-closes]", (button) => button.closest("dialog").close());

on("click", "#theme", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  const chosen = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("theme", dataset.theme);
});
