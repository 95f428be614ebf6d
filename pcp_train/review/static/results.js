// Scores on the held-out answers, as a curve over the training answers.

import { sleep } from "./api.js";
import { createElement, createNotice, createSvgElement, createTable, formatCount } from "./dom.js";

const SCORES = [
  ["f1", "Concept F1"],
  ["accuracy", "Concept accuracy"],
  ["within_class_auroc", "Within-class AUROC"],
];
const PLOT = { left: 38, right: 346, top: 10, bottom: 196, width: 360, height: 240 };
const MIN_TICK_DISTANCE = 22;
const REFRESH_INTERVAL_MS = 700;

export async function showResults({ load, render }) {
  for (;;) {
    const results = await load("results");
    render(createPage(results));
    if (results.is_complete) return;
    await sleep(REFRESH_INTERVAL_MS);
  }
}

function createPage(results) {
  const { curve, lookup } = results;
  const counts =
    `${formatCount(results.training_count, "training image")} and ` +
    `${formatCount(results.verified_count, "held-out image")} answered.`;
  return createElement(
    "article.page",
    {},
    createElement("h1", {}, "What the answers changed"),
    createElement("p.muted", {}, `${counts} The model never learns from the held-out answers: they only score it.`),
    results.verdicts.map((verdict) => createElement("p.verdict", {}, verdict)),
    results.notices.map(createNotice),
    lookup && [
      createScoreTable(curve, lookup),
      createElement("div.charts", {}, SCORES.map(([name, title]) => createChart(name, title, curve, lookup[name]))),
      createElement(
        "p.legend",
        {},
        createElement("span.model", {}, "model"),
        createElement("span.lookup", {}, "lookup"),
        !results.is_complete && createElement("em", { role: "status" }, "Computing more points…"),
      ),
      createElement(
        "p.muted",
        {},
        "Bars and bands are 95% intervals. Every point is scored on the same held-out images. The lookup " +
          "answers from the predicted class and the table alone, so a useful model must beat it. Within-class " +
          "AUROC asks whether a concept tells images of one class apart: 0.5 is chance. It is undefined until a " +
          "concept has both answers in one class.",
      ),
    ],
  );
}

function createScoreTable(curve, lookup) {
  const rows = curve.length > 1 ? [["Model before", curve[0]], ["Model now", curve.at(-1)]] : [["Model", curve[0]]];
  return createTable(
    ["", ...SCORES.map(([, title]) => title)],
    [...rows, ["Lookup", lookup]].map(([label, scores]) => [label, ...SCORES.map(([name]) => formatScore(scores[name]))]),
  );
}

function formatScore({ score, low, high }) {
  if (score === null) return "undefined";
  const interval = low === null ? "no interval yet" : `${low.toFixed(2)} to ${high.toFixed(2)}`;
  return [score.toFixed(2), createElement("small.interval", {}, interval)];
}

function createChart(name, title, curve, lookup) {
  const points = curve.map((point) => ({ count: point.count, ...point[name] })).filter(({ score }) => score !== null);
  const caption = createElement("figcaption", {}, title);
  if (!points.length) return createElement("figure", {}, caption, createElement("p.muted", {}, "Too few answers."));
  const limits = [...points, lookup].flatMap(({ score, low, high }) => [low ?? score, high ?? score]);
  const lowest = Math.min(Math.floor(10 * Math.min(...limits)), 9); // in tenths
  const highest = Math.max(Math.ceil(10 * Math.max(...limits)), lowest + 1);
  const maxCount = points.at(-1).count;
  const getX = (count) => PLOT.left + 14 + (PLOT.right - PLOT.left - 28) * (maxCount ? count / maxCount : 0.5);
  const getY = (score) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (10 * score - lowest)) / (highest - lowest);
  const createPath = (type, d) => createSvgElement("path", { class: type, d });
  const createText = (x, y, anchor, text) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);
  const getRule = (score) => `M${PLOT.left} ${getY(score)}H${PLOT.right}`;

  const shapes = [];
  for (let tenth = lowest; tenth <= highest; tenth++) {
    shapes.push(createPath("grid", getRule(tenth / 10)));
    shapes.push(createText(PLOT.left - 6, getY(tenth / 10) + 4, "end", (tenth / 10).toFixed(1)));
  }
  if (lookup.low !== null) shapes.push(createPath("band", `${getRule(lookup.low)}V${getY(lookup.high)}H${PLOT.left}`));
  shapes.push(createPath("lookup", getRule(lookup.score)));
  shapes.push(createPath("model", `M${points.map(({ count, score }) => `${getX(count)} ${getY(score)}`).join("L")}`));
  points.forEach(({ count, score, low, high }, index) => {
    const x = getX(count);
    if (low !== null) shapes.push(createPath("interval", `M${x} ${getY(low)}V${getY(high)}`));
    shapes.push(createSvgElement("circle", { cx: x, cy: getY(score), r: 4 }));
    if (index === points.length - 1 || getX(points[index + 1].count) - x >= MIN_TICK_DISTANCE) {
      shapes.push(createText(x, PLOT.bottom + 18, "middle", String(count)));
    }
  });
  shapes.push(createText((PLOT.left + PLOT.right) / 2, PLOT.height - 6, "middle", "training images answered"));
  const attributes = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title };
  return createElement("figure", {}, caption, createSvgElement("svg", attributes, shapes));
}
