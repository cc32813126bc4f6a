// The screen that compares jobs side by side.

import { onRows, retryFiles, watchFiles } from "./files.js";
import { onRefresh, refresh } from "./live.js";
import { $$ } from "./page.js";

/** @type {WeakSet<Element>} */
const watched = new WeakSet();

function watchNewFiles() {
  const files = $$(".file").filter((file) => !watched.has(file));
  for (const file of files) watched.add(file);
  watchFiles(files);
  retryFiles();
}

// Comments belong to one job's page.
onRows((file) => {
  for (const number of $$("[data-side]", file)) number.replaceWith(number.textContent);
});
onRefresh(watchNewFiles);
watchNewFiles();
refresh();
