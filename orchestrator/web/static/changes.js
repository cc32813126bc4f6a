// A job's diff: which files it shows, its layout, its tree, and moving through it.

import { fold, forgetFiles, load, watchFiles } from "./files.js";
import { keep, kept } from "./kept.js";
import { $, $$, around, explained, get, on, shortcuts } from "./page.js";

const diff = $("#diff");
const bar = $("#changes .bar");
/** @type {HTMLInputElement} */
const filter = $("#filter");
const isNarrow = matchMedia("(max-width: 800px)");
const visibleFiles = () => $$(".file:not([hidden])", diff);

/** The files on screen by path; a renamed one has two. @type {Map<string, HTMLElement>} */
export const filesByPath = new Map();

let turn = 0;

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
    forgetFiles();
    Object.assign(diff.dataset, { job, base, head });
    $("#extent").replaceChildren($("[data-extent]", content));
    $(".tree > ul").replaceWith($("[data-tree]", content));
    $(".files", diff).replaceWith($(".files", content));
    const files = $$(".file", diff);
    filesByPath.clear();
    for (const file of files) if (file.dataset.oldPath) filesByPath.set(file.dataset.oldPath, file);
    for (const file of files) filesByPath.set(file.textContent, file);
    watchFiles(files);
    for (const path of kept("folded") ?? []) filesByPath.get(path)?.classList.add("folded");
    if (filter.value) filterFiles();
    // While the browser lays out the others.
    for (const file of visibleFiles().slice(0, 1)) load(file);
    document.dispatchEvent(new Event("diff"));
  });
  return loaded && mine === turn;
}

export const isDiffInUse = () => diff.getBoundingClientRect().top < bar.offsetHeight;

/** The file with the focus if it is on screen, else the one at the top. */
export function currentFile() {
  const top = bar.getBoundingClientRect().bottom;
  const isBelowTop = (/** @type {Element} */ file) => file.getBoundingClientRect().bottom > top + 8;
  const focused = around(".file", document.activeElement);
  const isOnScreen = focused?.getBoundingClientRect().top < innerHeight && isBelowTop(focused);
  return isOnScreen ? focused : visibleFiles().find(isBelowTop);
}

/** @param {HTMLElement} file */
function goTo(file) {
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

function keepFolds() {
  const folded = new Set(kept("folded"));
  for (const [path, file] of filesByPath) {
    if (file.matches(".folded")) folded.add(path);
    else folded.delete(path);
  }
  keep("folded", [...folded]);
}

on("input", "#filter", filterFiles);
on("click", "[data-folds]", keepFolds);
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

// File headers stick below the bar, whose height depends on what it says.
new ResizeObserver(() => {
  $("#changes").style.setProperty("--bar", `${bar.offsetHeight}px`);
}).observe(bar);

Object.assign(shortcuts, {
  j: () => move(1),
  k: () => move(-1),
  v: () => {
    const file = currentFile();
    if (!file) return;
    fold(file);
    keepFolds();
    goTo(file);
  },
});
applyLayout();
