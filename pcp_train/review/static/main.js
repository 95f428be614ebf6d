// Routes "#screen?parameters" to a screen, and accepts dropped images on every screen.

import { showAnnotate } from "./annotate.js";
import { getJson, monitorConnection, pollJson } from "./api.js";
import { showCase } from "./case.js";
import { showCases } from "./cases.js";
import { showConcepts } from "./concepts.js";
import { createElement, setChildren } from "./dom.js";
import { showFinish } from "./finish.js";
import { showResults } from "./results.js";

const SCREENS = new Map([
  ["annotate", showAnnotate],
  ["results", showResults],
  ["cases", showCases],
  ["case", showCase],
  ["concepts", showConcepts],
  ["finish", showFinish],
]);

const form = await getJson("annotation/form");
const main = document.getElementById("screen");
let controller = new AbortController();
let currentName;

/** Show the screen in the address. Each screen gets a context, whose `signal` aborts when it is left. */
async function showScreen() {
  const [requestedName, query] = location.hash.slice(1).split("?");
  const name = SCREENS.has(requestedName) ? requestedName : "annotate";
  const parameters = Object.fromEntries(new URLSearchParams(query));
  controller.abort();
  controller = new AbortController();
  const { signal } = controller;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === (name === "case" ? "#cases" : `#${name}`) ? "page" : null;
  }
  if (name !== currentName) showMessage("Loading…");
  currentName = name;

  function render(...children) {
    signal.throwIfAborted();
    const focusedLabel = document.activeElement.ariaLabel;
    setChildren(main, children);
    [...main.querySelectorAll("select, input")].find((control) => control.ariaLabel === focusedLabel)?.focus();
  }

  try {
    await SCREENS.get(name)({
      form,
      parameters,
      signal,
      render,
      uploadImage,
      load: (path, options) => pollJson(path, { ...options, signal }, showMessage),
      navigate: (changes) => (location.hash = `${name}?${new URLSearchParams({ ...parameters, ...changes })}`),
    });
  } catch (error) {
    if (!signal.aborted) showMessage(error.message, "alert");
  }
}

function showMessage(text, role = "status") {
  setChildren(main, createElement("p.message", { role }, text));
}

async function uploadImage(file) {
  controller.abort();
  history.pushState(null, "", "#upload"); // so that every link in the header is a navigation again
  currentName = undefined;
  if (file.size > form.max_upload_megabytes * 1e6) {
    showMessage(`${file.name} is larger than ${form.max_upload_megabytes} MB, the limit.`, "alert");
    return;
  }
  showMessage(`Reading ${file.name}…`);
  try {
    const { id } = await getJson("uploads", { method: "POST", body: file });
    location.replace(`#case?id=${id}`);
  } catch (error) {
    showMessage(error.message, "alert");
  }
}

document.getElementById("reader").textContent = `${form.reader} · `;
addEventListener("hashchange", showScreen);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) uploadImage(event.dataTransfer.files[0]);
});
monitorConnection();
showScreen();
