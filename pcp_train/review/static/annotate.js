// The annotation screen. It requests only paths under "annotation/", which keep the reader blind.

import { getJson, loadImage } from "./api.js";
import { createElement, isReservedKey } from "./dom.js";
import { DraftStore } from "./drafts.js";
import { QuestionForm } from "./questions.js";
import { keepFocus, Viewer } from "./viewer.js";

const RETRY_INTERVAL_MS = 2000;
const KEY_HINTS = [
  ["1–9", "answer"],
  ["0", "cannot tell"],
  ["↑ ↓", "question"],
  ["← →", "other answer"],
  ["Del", "clear"],
  ["+ − F", "zoom"],
  ["Shift + arrows", "pan"],
];

export async function showAnnotate({ form, render, signal }) {
  const drafts = new DraftStore(form.reader);
  const viewer = new Viewer(signal);
  const questions = new QuestionForm(form, (column, answer) => {
    drafts.addAnswer(item, column, answer);
    updateCounter();
    saveAnswers();
  });
  const title = createElement("h1");
  const counter = createElement("span.muted");
  const status = createElement("p.status", { role: "status" });
  const backButton = createButton("button", "Back", "B", goBack);
  const latestButton = createButton("button", "Latest", "L", goToLatest);
  const skipButton = createButton("button", "Skip", "S", skipImage);
  const nextButton = createButton("button.primary", "Next", "Enter", submitImage);
  let item;
  let latestPosition = 0;
  let images = new Map(); // promises by key: the current image and the next
  let isNavigating = false;
  let hasUnsavedAnswers = false;
  let saveCount = 0;

  function setStatus(text, state) {
    status.textContent = text;
    status.dataset.state = state;
  }

  function updateCounter() {
    counter.textContent = item.key ? `${questions.answeredCount} of ${form.questions.length} answered` : "";
  }

  function getImage({ key, position }) {
    if (!images.has(key)) images.set(key, loadImage(`annotation/${position}/image`).catch((error) => error));
    return images.get(key);
  }

  /** Resolve to whether the current item is on disk. */
  async function saveAnswers(isFinished = false) {
    const saveNumber = ++saveCount;
    if (!hasUnsavedAnswers) setStatus("Saving…", "saving");
    try {
      await drafts.saveDraft(item, isFinished);
      hasUnsavedAnswers = false;
      if (saveNumber === saveCount) setStatus("Saved", "saved");
    } catch (error) {
      hasUnsavedAnswers = true;
      setStatus(`Not saved. ${error.message} This browser keeps the answers, and retries.`, "error");
    }
    return !hasUnsavedAnswers;
  }

  async function showItem(position) {
    const loaded = await getJson(`annotation/${position}`);
    const image = loaded.key ? await getImage(loaded) : new Error("No image is left. Go on to Results or Finish.");
    // The image and the form change together, so no answer can be given to the wrong image.
    item = loaded;
    latestPosition = Math.max(latestPosition, item.position);
    images = new Map(image instanceof Error ? [] : [[item.key, image]]);
    viewer.showImage(image);
    title.textContent = item.key ? `Image ${item.position + 1}` : "All done";
    questions.element.hidden = skipButton.disabled = nextButton.disabled = !item.key;
    backButton.disabled = item.position === 0;
    latestButton.hidden = item.position === latestPosition;
    const draft = drafts.getAnswers(item);
    questions.setAnswers({ ...item.answers, ...draft });
    questions.focusFirstUnanswered();
    updateCounter();
    if (Object.keys(draft).length) saveAnswers();
    // If the prefetch fails, `showItem` repeats the request and reports the error.
    if (item.key) getJson(`annotation/${item.position + 1}`).then((next) => next.key && getImage(next), () => {});
  }

  async function goTo(position, isFinished = false) {
    if (isNavigating) return;
    isNavigating = true;
    questions.element.classList.add("busy");
    try {
      if (!item.key || (await saveAnswers(isFinished))) await showItem(position);
    } catch (error) {
      setStatus(error.message, "error");
    } finally {
      isNavigating = false;
      questions.element.classList.remove("busy");
    }
  }

  function goBack() {
    if (item.position > 0) goTo(item.position - 1);
  }

  function goToLatest() {
    goTo("current");
  }

  function skipImage() {
    if (item.key) goTo(item.position + 1, true);
  }

  function submitImage() {
    if (questions.answeredCount) skipImage();
    else if (item.key) setStatus("Answer a question first, or skip this image.", "hint");
  }

  function handleKey(event) {
    if (isReservedKey(event) || isNavigating || (event.shiftKey && event.key.startsWith("Arrow"))) return;
    const key = event.key.toLowerCase();
    const command = { enter: submitImage, s: skipImage, b: goBack, l: goToLatest }[key];
    if (command && !event.repeat) command();
    if (command || (item.key && questions.handleKey(key, event.repeat))) event.preventDefault();
  }

  /** Show the answers that another tab has given meanwhile. */
  async function refreshAnswers() {
    const [shown, previousSaveCount] = [item, saveCount];
    const draft = drafts.getAnswers(shown);
    const stored = await getJson(`annotation/${shown.position}`).catch(() => null);
    if (stored?.key !== item.key || saveCount !== previousSaveCount) return;
    questions.setAnswers({ ...stored.answers, ...draft });
    updateCounter();
  }

  const current = await getJson("annotation/current", { signal });
  await drafts.saveEarlierDrafts(current.position);
  await showItem(current.position);
  const hints = KEY_HINTS.map(([keys, action]) => createElement("span", {}, createElement("kbd", {}, keys), action));
  const panel = createElement(
    "div.panel",
    {},
    createElement("header.panel-header", {}, title, counter, status),
    questions.element,
    createElement("footer.actions", {}, backButton, latestButton, skipButton, nextButton),
  );
  const stage = createElement("div.stage", {}, viewer.element, createElement("p.hints", {}, hints));
  render(createElement("div.workspace", {}, stage, panel));
  questions.focusFirstUnanswered();
  addEventListener("keydown", handleKey, { signal });
  addEventListener("focus", refreshAnswers, { signal });
  const retryTimer = setInterval(() => hasUnsavedAnswers && saveAnswers(), RETRY_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(retryTimer));
}

function createButton(selector, label, key, onclick) {
  const shortcut = createElement("kbd", { "aria-hidden": "true" }, key);
  return createElement(selector, { onclick, onmousedown: keepFocus }, label, shortcut);
}
