// One case: its explanation, its concept maps, and answers that can be changed without being saved.

import { loadImage, postJson } from "./api.js";
import { formatSplit } from "./cases.js";
import { createBars, createElement, createNotice, createSelect, formatPercent, setChildren } from "./dom.js";
import { Viewer } from "./viewer.js";

const MAX_SHOWN_CLASSES = 5;

export async function showCase({ form, load, parameters, render, signal }) {
  const path = `cases/${encodeURIComponent(parameters.id)}`;
  const conceptIds = (await load("vocabulary")).concepts.map((concept) => concept.id);
  const original = await load(`${path}/explanation`, { method: "POST", body: JSON.stringify({ answers: {} }) });
  const viewer = new Viewer(signal);
  const summary = createElement("div.summary", { "aria-live": "polite" });
  const otherTerms = createElement("div.muted.terms");
  const corrections = new Map();
  const rows = new Map(form.questions.map((question) => [question.column, createRow(question)]));
  const mapField = createSelect("Map", [["", "None"], ...conceptIds.entries()], parameters.map, showMap);
  const mapSelect = mapField.querySelector("select");
  let requestCount = 0;

  function createRow({ column, answers }) {
    const options = answers.map(({ name }) => [name, name]);
    const field = createSelect(column, [["", ""], ...options], "", (answer) => {
      if (answer) corrections.set(column, answer);
      else corrections.delete(column);
      updateExplanation();
    });
    const select = field.querySelector("select");
    select.options[0].text = `Model: ${original.answers[column] ?? "no answer"}`;
    const evidence = createElement("div.evidence");
    return { element: createElement("li.reason", {}, evidence, select), evidence, select };
  }

  async function showMap(conceptIndex) {
    mapSelect.value = conceptIndex;
    const overlay = conceptIndex === "" ? null : await loadImage(`${path}/maps/${conceptIndex}`).catch(showError);
    if (mapSelect.value === String(conceptIndex)) viewer.showOverlay(overlay);
  }

  function showError(error) {
    summary.append(createElement("p.notice", { role: "alert" }, error.message));
  }

  async function updateExplanation() {
    const requestNumber = ++requestCount;
    const answers = Object.fromEntries(corrections);
    const explanation = await postJson(`${path}/explanation`, { answers }).catch(showError);
    if (explanation && requestNumber === requestCount) showExplanation(explanation);
  }

  function resetCorrections() {
    corrections.clear();
    for (const { select } of rows.values()) select.value = "";
    updateExplanation();
  }

  function showExplanation(explanation) {
    const { label, lines, score, column: favored, against, class_probabilities: probabilities } = explanation;
    const ranked = Object.entries(probabilities).sort((first, second) => second[1] - first[1]);
    setChildren(
      summary,
      createElement("h1", {}, `${label} · ${formatPercent(explanation.probability)}`),
      createElement("p.muted", {}, describeCase(explanation)),
      createBars(ranked.slice(0, MAX_SHOWN_CLASSES), label),
    );
    const scale = Math.max(...lines.map((line) => Math.abs(line.contribution)), 1e-6);
    const linesByColumn = Map.groupBy(lines, (line) => line.variable);
    for (const [column, { element, evidence }] of rows) {
      element.classList.toggle("corrected", corrections.has(column));
      const statements = linesByColumn.get(column)?.map((line) => createStatement(line, explanation, scale));
      setChildren(evidence, statements ?? createElement("span.muted", {}, `${column}: not asked`));
    }
    const terms = explanation.other_terms.map(([name, value]) => `${name} ${formatSigned(value)}`);
    setChildren(
      otherTerms,
      score !== null && [
        createElement("p", {}, `Other terms: ${terms.join("; ")}.`),
        createElement("p", {}, `Sum, the log-odds of ${favored} over ${against}: ${formatSigned(score)}.`),
      ],
      explanation.caveats.map(createNotice),
    );
  }

  function createStatement(line, { column, against }, scale) {
    const onclick = () => showMap(conceptIds.indexOf(line.concept));
    const priors = `${formatPercent(line.prior)} of ${column}, ${formatPercent(line.other_prior)} of ${against}`;
    return createElement(
      "div.statement",
      {},
      createElement("button.link", { onclick, title: "Show its map" }, line.statement),
      line.contribution === null
        ? createElement("span.number", {}, `→ ${line.label} ${formatPercent(line.confidence)}`)
        : createContribution(line.contribution, scale),
      createElement("small", {}, `p ${line.probability.toFixed(2)} · ${priors} · ${line.reliability}`),
    );
  }

  // The order stays that of the first explanation, so that a row does not move while it is being changed.
  const mainColumns = new Set(original.lines.filter((line) => line.is_main).map((line) => line.variable));
  const otherColumns = new Set([...original.lines.map((line) => line.variable), ...rows.keys()]).difference(mainColumns);
  const createList = (columns) => createElement("ul.reasons", {}, [...columns].map((column) => rows.get(column).element));
  const heading = original.score === null ? "Questions that the model asked" : "For (+) and against (−)";
  const reasons = createElement(
    "div.scroller",
    {},
    createElement("h2", {}, heading),
    createList(mainColumns),
    otherColumns.size > 0 &&
      createElement("details", {}, createElement("summary", {}, `${otherColumns.size} more`), createList(otherColumns)),
    otherTerms,
  );
  const footer = createElement(
    "footer.actions",
    {},
    createElement("button", { onclick: () => history.back() }, "Back"),
    createElement("small", {}, "Changed answers are not saved."),
    createElement("button.end", { onclick: resetCorrections }, "Reset"),
  );
  const panel = createElement("div.panel", {}, summary, reasons, footer);
  if (original.out_of_distribution && !original.case) {
    const onclick = () => setChildren(panel, summary, reasons, footer);
    setChildren(
      panel,
      createElement(
        "div.summary",
        {},
        createElement("h1", {}, "No diagnosis"),
        createNotice(original.caveats[0]),
        createElement("button", { onclick }, "Explain it anyway"),
      ),
    );
  }
  const legend = [createElement("span.for", {}, "for the concept"), createElement("span.against", {}, "against it")];
  const stage = createElement("div.stage", {}, viewer.element, createElement("div.map-bar", {}, mapField, legend));
  showExplanation(original);
  viewer.showImage(await loadImage(`${path}/image`).catch((error) => error));
  render(createElement("div.workspace.case", {}, stage, panel));
  if (parameters.map) showMap(parameters.map);
}

function describeCase({ case: details, label_before: labelBefore, ood_score: oodScore, label }) {
  return [
    details ? `Labeled ${details.label}; ${formatSplit(details.split)} ${details.name}.` : "Your image, which is deleted when the server stops.",
    oodScore !== null && `Out-of-distribution score ${oodScore.toFixed(1)} (typical: 1).`,
    labelBefore && labelBefore !== label && `Before your changes: ${labelBefore}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function createContribution(value, scale) {
  const fill = createElement(value < 0 ? "i.negative" : "i");
  fill.style.width = formatPercent(Math.abs(value) / scale / 2);
  return createElement("span.contribution", {}, createElement("span.track", {}, fill), formatSigned(value));
}

function formatSigned(value) {
  return value.toLocaleString("en", { signDisplay: "exceptZero", minimumFractionDigits: 2, maximumFractionDigits: 2 });
}
