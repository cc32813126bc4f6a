// A job's diff: which files it shows, its layout, its tree, and moving through it.

import { load, watchFiles } from "./files.js";
import { arrange } from "./morph.js";
import { $, $$, around, explained, get, on, shortcuts } from "./page.js";

const diff = $("#diff");
const bar = $("#changes .bar");
/** @type {HTMLInputElement} */
const filter = $("#filter");
const isNarrow = matchMedia("(max-width: 800px)");
export const visibleFiles = () => $$(".file:not([hidden])", diff);

/** The files on screen by path; a renamed one has two. @type {Map<string, HTMLElement>} */
export const filesByPath = new Map();

let turn = 0;

/**
 * Show this list of files. Those already on screen keep their elements, and so the reader's place.
 * @param {HTMLElement} list
 */
function drawFiles(list) {
  const shown = new Map($$(".file", diff).map((file) => [file.dataset.path, file]));
  /** @type {HTMLElement[]} */
  const toLoad = [];
  const parts = $$(":scope > *", list).map((fresh) => {
    if (!fresh.matches(".file")) return fresh;
    fresh.dataset.path = fresh.textContent;
    const file = shown.get(fresh.dataset.path) ?? fresh;
    const isSame = ["version", "oldPath"].every((key) => file.dataset[key] === fresh.dataset[key]);
    if (!isSame || file.matches(".unloaded")) toLoad.push(file);
    if (!fresh.dataset.oldPath) delete file.dataset.oldPath;
    Object.assign(file.dataset, fresh.dataset);
    file.id = fresh.id;
    return file;
  });
  arrange($(".files", diff), parts);
  watchFiles(toLoad);
  return toLoad;
}

/**
 * Show the diff between two trees. Resolves to whether it is now the one on screen.
 * @param {string} job
 * @param {string} base
 * @param {string} head
 */
export async function showDiff(job, base, head, page = 0) {
  const mine = ++turn;
  const loaded = await explained($(".files", diff), async () => {
    const content = await get(`/jobs/${job}/files`, { base, head, page });
    if (mine !== turn) return;
    Object.assign(diff.dataset, { job, base, head });
    $("#extent").replaceChildren($("[data-extent]", content));
    $(".tree > ul").replaceWith($("[data-tree]", content));
    const toLoad = drawFiles($(".files", content));
    const files = $$(".file", diff);
    diff.classList.toggle("is-empty", files.length === 0);
    filesByPath.clear();
    for (const file of files) if (file.dataset.oldPath) filesByPath.set(file.dataset.oldPath, file);
    for (const file of files) filesByPath.set(file.dataset.path, file);
    if (filter.value) filterFiles();
    // While the browser lays out the others.
    if (toLoad.includes(visibleFiles()[0])) load(visibleFiles()[0]);
    document.dispatchEvent(new Event("diff"));
  });
  return loaded && mine === turn;
}

const isDiffInUse = () => diff.getBoundingClientRect().top < bar.offsetHeight;

/** The file with the focus if it is on screen, else the one at the top. */
export function currentFile() {
  const top = bar.getBoundingClientRect().bottom;
  const isBelowTop = (/** @type {Element} */ file) => file.getBoundingClientRect().bottom > top + 8;
  const focused = around(".file", document.activeElement);
  const isOnScreen = focused?.getBoundingClientRect().top < innerHeight && isBelowTop(focused);
  return isOnScreen ? focused : visibleFiles().find(isBelowTop);
}

/** @param {HTMLElement} file */
export function goTo(file) {
  file?.scrollIntoView();
  file?.focus({ preventScroll: true });
  markInTree(file);
}

/** @param {number} step */
function move(step) {
  const files = visibleFiles();
  const file = currentFile();
  const hasBegun = isDiffInUse() || file?.contains(document.activeElement);
  goTo(hasBegun ? files[files.indexOf(file) + step] : file);
}

/** @param {HTMLElement} file */
function markInTree(file) {
  $(".tree [aria-current]")?.removeAttribute("aria-current");
  if (file) $(`.tree [href="#${file.id}"]`).ariaCurrent = "true";
}

function applyLayout() {
  const split = localStorage.getItem("layout") === "split" && !isNarrow.matches;
  $("#layout").ariaPressed = String(split);
  diff.dataset.layout = split ? "split" : "unified";
  watchFiles($$(".file", diff));
}

function filterFiles() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const matching = [...filesByPath].filter(([path]) =>
    words.every((word) => path.toLowerCase().includes(word)),
  );
  const wanted = new Set(matching.map(([, file]) => file));
  const links = new Map($$(".tree a").map((link) => [link.getAttribute("href"), link]));
  for (const file of $$(".file", diff)) {
    file.hidden = links.get(`#${file.id}`).parentElement.hidden = !wanted.has(file);
  }
  for (const folder of $$(".tree details")) {
    folder.parentElement.hidden = !$("li:not([hidden]) > a", folder);
    if (filter.value) folder.setAttribute("open", "");
  }
  const isBlank = filesByPath.size > 0 && wanted.size === 0;
  $("[data-no-match]")?.toggleAttribute("hidden", !isBlank);
}

on("input", "#filter", filterFiles);
on("keydown", ".tree input", (_, event) => event.key === "Enter" && goTo(visibleFiles()[0]));
on("click", ".tree a", (link, event) => {
  event.preventDefault();
  goTo($(link.getAttribute("href")));
});
on("click", "[data-page]", async (button) => {
  const { job, base, head } = diff.dataset;
  if (await showDiff(job, base, head, Number(button.dataset.page))) goTo(visibleFiles()[0]);
});
on("click", "#layout", () => {
  localStorage.setItem("layout", diff.dataset.layout === "split" ? "unified" : "split");
  applyLayout();
});
isNarrow.addEventListener("change", applyLayout);
document.addEventListener("scrollend", () => markInTree(currentFile()));

Object.assign(shortcuts, { j: () => move(1), k: () => move(-1) });
applyLayout();
