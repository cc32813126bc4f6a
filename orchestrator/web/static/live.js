// The polling loop that keeps a screen current: it asks for the screen again, and redraws what is
// `data-live`. It holds no connection open, as a browser allows six to a server.

import { morphRegion } from "./morph.js";
import { $, $$, Refusal, request } from "./page.js";

const EVERY_MS = 1000;
const INCOMPLETE_MS = 200;
const PATIENCE_MS = 60_000;

/** @type {((isNews: boolean) => unknown)[]} */
const listeners = [];
let last = "";
let isComplete = false;
let timer = 0;
let asking = Promise.resolve();
/** @type {Promise<void> | null} */
let waiting = null;

/**
 * Call `listener` after each answer. It is told whether anything was redrawn.
 * @param {(isNews: boolean) => unknown} listener
 */
export function onRefresh(listener) {
  listeners.push(listener);
}

/** @param {string} html */
function draw(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const atEnd = $$("[data-follows]").filter(
    (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 24 || !last,
  );
  document.title = page.title;
  isComplete = !("incomplete" in page.body.dataset);
  for (const fresh of $$("[data-live]", page)) {
    const region = document.getElementById(fresh.id);
    // An answer that lacks the job's blockers would take away the ticks that accept them.
    if (isComplete || !region.querySelector("dialog[open] :checked")) morphRegion(region, fresh);
  }
  for (const log of atEnd) log.scrollTop = log.scrollHeight;
}

/** @param {"now" | "when due"} look */
async function ask(look) {
  clearTimeout(timer);
  let pause = EVERY_MS;
  try {
    const { href } = location;
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const html = await request(href, { method: "POST", headers: { look }, signal });
    if (href !== location.href) return;
    $("#offline").textContent = "";
    const isNews = html !== last;
    if (isNews) draw(html);
    last = html;
    if (!isComplete) pause = INCOMPLETE_MS;
    for (const listener of listeners) listener(isNews);
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    else if ($("#offline").textContent !== error.message) $("#offline").textContent = error.message;
  } finally {
    timer = setTimeout(() => document.hidden || refresh("when due"), pause);
  }
}

/**
 * Resolves once the screen shows an answer that was asked for after this call.
 * @param {"now" | "when due"} look
 */
export function refresh(look = "now") {
  waiting ??= asking = asking.then(() => {
    waiting = null;
    return ask(look);
  });
  return waiting;
}

// Back from the editor or the terminal, where a job or its target may have changed.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("focus", () => refresh());
addEventListener("online", () => refresh());
