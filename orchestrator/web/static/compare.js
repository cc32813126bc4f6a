// Several jobs abreast, again every few seconds while one of them runs.

import { forgetFiles, watchFiles } from "./files.js";
import { $, $$, explained, on, parse, post } from "./page.js";

const AGAIN_MS = 5000;
const comparison = $("#comparison");
const job_ids = (new URLSearchParams(location.search).get("jobs") ?? "").split(",").filter(Boolean);

let states;

async function compare() {
  const { html, running } = await post("/comparison", { job_ids });
  const content = parse(html);
  const fresh = $$(".state", content).map((state) => state.textContent).join();
  if (fresh !== states) {
    states = fresh;
    forgetFiles();
    comparison.replaceChildren(content);
    watchFiles(comparison);
  }
  if (running) setTimeout(() => explained($("#outcome"), compare), AGAIN_MS);
}

// Comments belong to one job's page.
on("rows", ".file", (file) => {
  for (const number of $$("[data-side]", file)) number.replaceWith(number.textContent);
});
explained(comparison, compare);
