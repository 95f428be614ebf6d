// One concept: a class's images from the lowest score to the highest, beside its priors and its reliability.

import { createTile } from "./cases.js";
import { createBars, createElement, createSelect, formatCount } from "./dom.js";

export async function showConcepts({ load, navigate, parameters, render }) {
  const { classes, concepts } = await load("vocabulary");
  const index = Number(parameters.concept ?? 0);
  const concept = await load(`concepts/${index}?${new URLSearchParams({ label: parameters.label ?? "" })}`);
  const { reliability, cases } = concept;
  const priors = concept.priors.toSorted((first, second) => second[1] - first[1]);
  const conceptOptions = [...concepts.map(({ id }) => id).entries()];
  const createStepButton = (label, target) =>
    createElement("button", { disabled: !concepts[target], onclick: () => navigate({ concept: target }) }, label);
  const confounded = concept.confounded.map((other) =>
    createElement("li", {}, createElement("a", { href: `#concepts?concept=${other}` }, concepts[other].id)),
  );
  const sidebar = createElement(
    "aside",
    {},
    createElement(
      "section",
      {},
      createElement("h2", {}, "Reliability"),
      createElement("p", {}, createElement("strong", {}, reliability.name), `: ${reliability.meaning}`),
      createElement("p.muted", {}, `By ${reliability.source}.`),
    ),
    createElement(
      "section",
      {},
      createElement("h2", {}, "Cannot be told from"),
      confounded.length
        ? [
            createElement("ul.confounded", {}, confounded),
            createElement("p.muted", {}, "By the table these are one signal. Only annotated images separate them."),
          ]
        : createElement("p.muted", {}, "No other concept, by the table."),
    ),
    createElement("section", {}, createElement("h2", {}, "Priors"), createBars(priors, classes[concept.label])),
  );
  const tiles = cases.map(({ id, score }) =>
    createTile({ id, map: index }, createElement("span.caption", {}, createBars([["score", score]]))),
  );
  const sample = cases.length < concept.count ? `${cases.length} evenly spaced of ` : "";
  render(
    createElement(
      "article.page.wide",
      {},
      createElement(
        "div.toolbar",
        {},
        createSelect("Concept", conceptOptions, index, (value) => navigate({ concept: value })),
        createSelect("Within class", [...classes.entries()], concept.label, (value) => navigate({ label: value })),
        createStepButton("Previous", index - 1),
        createStepButton("Next", index + 1),
      ),
      createElement("h1", {}, concepts[index].id),
      createElement(
        "p.muted",
        {},
        concepts[index].description && createElement("span.description", {}, concepts[index].description),
        `From the lowest score to the highest: ${sample}${formatCount(concept.count, "image")}.`,
      ),
      createElement("div.with-sidebar", {}, sidebar, createElement("div.tiles.large", {}, tiles)),
    ),
  );
}
