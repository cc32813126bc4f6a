// A job's diff: which commits it shows, its layout, its tree, and moving through it.

import { fold, forgetFiles, load, watchFiles } from "./files.js";
import { $, $$, explained, get, on, shortcuts } from "./page.js";

const diff = $("#diff");
const bar = $("#changes .bar");
const isNarrow = matchMedia("(max-width: 800px)");
const visibleFiles = () => $$(".file:not([hidden])", diff);

let turn = 0;

/** Show the diff between two commits. Resolves to whether it is now the one on screen. */
export async function showDiff(job, base, head, page = 0) {
  const mine = ++turn;
  const loaded = await explained(diff, async () => {
    const content = await get(`/jobs/${job}/files`, { base, head, page });
    if (mine !== turn) return;
    forgetFiles();
    Object.assign(diff.dataset, { job, base, head });
    $("#extent").replaceChildren($("[data-extent]", content));
    diff.replaceChildren(content);
    watchFiles(diff);
    // While the browser lays out the others.
    if ($(".file", diff)) load($(".file", diff));
  });
  return loaded && mine === turn;
}

export const isDiffInUse = () => diff.getBoundingClientRect().top < bar.offsetHeight;

/** The file with the focus if it is on screen, else the one at the top. */
export function currentFile() {
  const top = bar.getBoundingClientRect().bottom;
  const isBelowTop = (file) => file.getBoundingClientRect().bottom > top + 8;
  const focused = document.activeElement.closest(".file");
  const isOnScreen = focused?.getBoundingClientRect().top < innerHeight && isBelowTop(focused);
  return isOnScreen ? focused : visibleFiles().find(isBelowTop);
}

function goTo(file) {
  file?.scrollIntoView();
  file?.focus({ preventScroll: true });
  markInTree(file);
}

function move(step) {
  const files = visibleFiles();
  const file = currentFile();
  const hasBegun = isDiffInUse() || file?.contains(document.activeElement);
  goTo(hasBegun ? files[files.indexOf(file) + step] : file);
}

function markInTree(file) {
  $(".tree [aria-current]")?.removeAttribute("aria-current");
  if (file) $(`.tree [href="#${file.id}"]`).ariaCurrent = "true";
}

function applyLayout() {
  const split = localStorage.getItem("layout") === "split" && !isNarrow.matches;
  $("#layout").ariaPressed = split;
  diff.dataset.layout = split ? "split" : "unified";
  watchFiles(diff);
}

function filterFiles(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  const links = new Map($$(".tree a").map((link) => [link.hash, link]));
  for (const file of $$(".file", diff)) {
    const path = ($("h3", file) ?? file).textContent.toLowerCase();
    file.hidden = !words.every((word) => path.includes(word));
    links.get(`#${file.id}`).parentNode.hidden = file.hidden;
  }
  for (const folder of $$(".tree details")) {
    folder.parentNode.hidden = !$("li:not([hidden]) > a", folder);
    if (input.value) folder.open = true;
  }
  $("[data-no-match]").hidden = visibleFiles().length > 0;
}

on("input", ".tree input", filterFiles);
on("keydown", ".tree input", (_, event) => event.key === "Enter" && goTo(visibleFiles()[0]));
on("click", ".tree a", (link, event) => {
  event.preventDefault();
  goTo($(link.hash));
});
on("click", "[data-page]", async (button) => {
  const { job, base, head } = diff.dataset;
  if (await showDiff(job, base, head, button.dataset.page)) goTo(visibleFiles()[0]);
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
    goTo(file);
  },
});
applyLayout();
