// The files that a person has folded, or marked as viewed. A mark is for one version of a file.

import { currentFile, filesByPath, goTo, visibleFiles } from "./changes.js";
import { fold, onRows } from "./files.js";
import { keep, kept } from "./kept.js";
import { $, $$, announce, around, element, on, shortcuts } from "./page.js";

const MOST_VERSIONS = 4; // of one file: each range of the diff has its own

/** The versions that were viewed, by path. @returns {Map<string, string[]>} */
const viewed = () => new Map(kept("viewed"));

/** @param {string} version */
const newSide = (version) => version.split(" ")[1];

/**
 * @param {HTMLElement} file
 * @param {string[]} versions
 */
function drawIn(file, versions = []) {
  const { path, version } = file.dataset;
  const isViewed = versions.includes(version);
  if (isViewed !== file.matches(".viewed")) {
    fold(file, isViewed);
    file.classList.toggle("viewed", isViewed);
  }
  const head = $(".file-head", file);
  if (!head) return;
  if (!$(".mark", head)) {
    const box = element("input", { type: "checkbox", ariaLabel: `Viewed ${path}` });
    const note = element("span", { className: "label older" }, "Changed since you viewed it");
    head.append(note, element("label", { className: "mark" }, box, "Viewed"));
  }
  head.querySelector("input").checked = isViewed;
  $(".older", head).hidden = !versions.length || versions.map(newSide).includes(newSide(version));
}

function draw() {
  const [marks, files, links] = [viewed(), $$("#diff .file"), $$(".tree a")];
  for (const file of files) drawIn(file, marks.get(file.dataset.path));
  const marked = new Set($$(".file.viewed").map((file) => `#${file.id}`));
  for (const link of links) link.classList.toggle("viewed", marked.has(link.getAttribute("href")));
  $("#viewed").textContent = marked.size ? `${marked.size} of ${files.length} viewed` : "";
}

/** @param {HTMLElement} file */
function toggleViewed(file) {
  const [{ path, version }, marks] = [file.dataset, viewed()];
  const others = (marks.get(path) ?? []).filter((each) => each !== version);
  const versions = file.matches(".viewed") ? [] : [...others, version].slice(-MOST_VERSIONS);
  keep("viewed", [...marks.set(path, versions)]);
  draw();
  announce(`${path}: ${versions.length ? "viewed" : "not viewed"}`);
}

/** @param {HTMLElement} file */
function keepFold(file) {
  const others = (kept("folded") ?? []).filter(
    (/** @type {string} */ each) => each !== file.dataset.path,
  );
  keep("folded", file.matches(".folded:not(.viewed)") ? [...others, file.dataset.path] : others);
}

document.addEventListener("diff", () => {
  draw();
  for (const path of kept("folded") ?? []) {
    if (filesByPath.has(path)) fold(filesByPath.get(path), true);
  }
});
addEventListener("storage", draw);
onRows((file) => drawIn(file, viewed().get(file.dataset.path)));
on("click", "[data-folds]", (button) => keepFold(around(".file", button)));
on("change", ".mark input", (box) => {
  const file = around(".file", box);
  toggleViewed(file);
  keepFold(file);
  $(".file-head", file).scrollIntoView({ block: "nearest" });
});

Object.assign(shortcuts, {
  v: () => {
    const file = currentFile();
    if (!file) return;
    fold(file);
    keepFold(file);
    goTo(file);
  },
  x: () => {
    const [file, files] = [currentFile(), visibleFiles()];
    if (!file) return;
    toggleViewed(file);
    keepFold(file);
    const next = files.slice(files.indexOf(file)).find((each) => !each.matches(".viewed"));
    goTo(next ?? file);
  },
});
