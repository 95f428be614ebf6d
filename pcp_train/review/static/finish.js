// Writes a new run from the answers, and lists the table's cells that they contradict.

import { postJson, sleep } from "./api.js";
import { createElement, createNotice, createTable, formatCount, formatPercent } from "./dom.js";

const REFRESH_INTERVAL_MS = 500;

export async function showFinish({ load, render }) {
  let state = await load("finish");
  for (;;) {
    const { promise: click, resolve: onclick } = Promise.withResolvers();
    render(createPage(state, onclick));
    if (state.status === "running") {
      await sleep(REFRESH_INTERVAL_MS);
      state = await load("finish");
    } else {
      await click;
      state = await postJson("finish", {});
    }
  }
}

function createPage(state, onclick) {
  const createPath = (label, path) => createElement("p", {}, label, createElement("code", {}, path));
  const isRunning = state.status === "running";
  const label = state.status === "done" ? "Write another run" : "Write the new run";
  return createElement(
    "article.page",
    {},
    createElement("h1", {}, "Finish"),
    createElement(
      "p",
      {},
      `Train a new run on the answers for ${formatCount(state.training_count, "training image")}. The answers ` +
        `for ${formatCount(state.verified_count, "held-out image")} are not learned from. The old run is not ` +
        "changed, and you can go on annotating afterwards.",
    ),
    createNotice(state.notice),
    createNotice(state.blocker),
    state.status === "failed" && createElement("p.notice", { role: "alert" }, `No run was written. ${state.error}`),
    state.status === "done" &&
      createElement(
        "div.verdict",
        { role: "status" },
        createPath("The new run is in ", state.run),
        createPath("Open its report: ", state.report),
      ),
    createElement(
      "div.toolbar",
      {},
      createElement("button.primary", { onclick, disabled: isRunning || Boolean(state.blocker) }, label),
      isRunning
        ? createElement("p.muted", { role: "status" }, state.progress || "Training…")
        : createPath("to ", state.output_directory),
    ),
    createElement("h2", {}, "Cells of the table that the answers contradict"),
    createConflictTable(state.conflicts),
    createElement("h2", {}, "The answers"),
    createPath("They are saved as ordinary sheets in ", state.answers_directory),
    createElement(
      "p.muted",
      {},
      "Pass examples.csv to “pcp-train run --examples”, and verification.csv, once a held-out image is answered, to “pcp-train evaluate --data”.",
    ),
  );
}

function createConflictTable(conflicts) {
  if (!conflicts.length) return createElement("p.muted", {}, "None so far.");
  const rows = conflicts.toSorted((first, second) => second.annotated - first.annotated).map((conflict) => [
    conflict.concept,
    conflict.class,
    formatPercent(conflict.prior),
    `${Number(conflict.positive.toFixed(1))} of ${conflict.annotated}`,
    formatPercent(conflict.refined),
  ]);
  return createTable(["Concept", "Class", "In the table", "In the answers", "Refined"], rows);
}
