// The grid of cases, with its filters.

import { createElement, createSelect, formatCount, formatPercent } from "./dom.js";

const ORDERS = [
  ["", "Least confident first"],
  ["most_confident", "Most confident first"],
  ["most_unusual", "Most out of distribution first"],
];
const SPLIT_NAMES = { train: "training", val: "validation", test: "test" };

export async function showCases({ form, load, navigate, parameters, render, uploadImage }) {
  const { classes, concepts } = await load("vocabulary");
  const result = await load(`cases?${new URLSearchParams(parameters)}`);
  const page = Number(parameters.page ?? 0);
  const pageCount = Math.ceil(result.count / result.page_size);
  const createFilter = (label, name, options) =>
    createSelect(label, options, parameters[name], (value) => navigate({ [name]: value, page: 0 }));
  const listOptions = (names) => [["", "Any"], ...names.entries()];
  const createPageButton = (label, target) =>
    createElement("button", { disabled: target < 0 || target >= pageCount, onclick: () => navigate({ page: target }) }, label);
  const fileInput = createElement("input", { type: "file", hidden: true, onchange: () => uploadImage(fileInput.files[0]) });

  render(
    createElement(
      "article.page.wide",
      {},
      createElement(
        "div.toolbar",
        {},
        createFilter("Class", "label", listOptions(classes)),
        createFilter("Prediction", "mistakes", [["", "Any"], ["1", "Mistakes only"]]),
        createFilter("Predicted concept", "concept", listOptions(concepts.map((concept) => concept.id))),
        createFilter("Order", "order", ORDERS),
        createElement("button.end", { onclick: () => fileInput.click() }, "Explain another image…"),
        fileInput,
      ),
      createElement(
        "p.muted",
        {},
        `${formatCount(result.count, "image")}, as the run's model predicts them. `,
        result.hidden_count > 0 && `Hidden until answered in Annotate: ${result.hidden_count.toLocaleString("en")}. `,
        `You can drop an image of up to ${form.max_upload_megabytes} MB onto the page.`,
      ),
      createElement("div.tiles", {}, result.cases.map((each) => createTile({ id: each.id }, createCaption(each)))),
      pageCount > 1 &&
        createElement(
          "div.pager",
          {},
          createPageButton("Previous", page - 1),
          `Page ${page + 1} of ${pageCount}`,
          createPageButton("Next", page + 1),
        ),
    ),
  );
  document.getElementById("screen").scrollTop = 0;
}

/** Create a thumbnail that links to the case screen with `parameters`. */
export function createTile(parameters, caption) {
  const image = createElement("img", {
    src: `api/cases/${parameters.id}/thumbnail`,
    alt: "",
    loading: "lazy",
    onerror: () => image.replaceWith(createElement("span.unreadable", {}, "This image cannot be read.")),
  });
  return createElement("a.tile", { href: `#case?${new URLSearchParams(parameters)}` }, image, caption);
}

export function formatSplit(split) {
  return `${SPLIT_NAMES[split]} image`;
}

function createCaption({ label, predicted, confidence, ood_score: oodScore, split }) {
  return createElement(
    "span.caption",
    {},
    createElement("strong", {}, `${predicted} · ${formatPercent(confidence)}`),
    label !== predicted && createElement("span.mistake", {}, `Labeled ${label}`),
    createElement("small", {}, formatSplit(split), oodScore !== null && ` · OOD ${oodScore.toFixed(1)}`),
  );
}
