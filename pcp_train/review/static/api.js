// Requests to the server. Paths are relative, so each carries the token in the page's address.

const POLL_INTERVAL_MS = 300;
const HEALTH_INTERVAL_MS = 2000;
const HEALTH_TIMEOUT_MS = 10000;
const SERVER_GONE =
  "The server is not responding. Every answer marked as saved is on disk. Run the same command again, " +
  "and open the address that it prints.";
const SERVER_RESTARTED = "The server was restarted. Open the new address that it printed.";

export async function getJson(path, options) {
  return (await sendRequest(path, options)).json();
}

export function postJson(path, message) {
  return getJson(path, { method: "POST", body: JSON.stringify(message) });
}

/** Repeat a request while the server answers 202, and pass its progress text to `onProgress`. */
export async function pollJson(path, options, onProgress) {
  for (;;) {
    const response = await sendRequest(path, options);
    const result = await response.json();
    if (response.status !== 202) return result;
    onProgress(result.progress || "Loading…");
    await sleep(POLL_INTERVAL_MS);
  }
}

/** Return a decoded image element. */
export async function loadImage(path) {
  const url = URL.createObjectURL(await (await sendRequest(path)).blob());
  const image = new Image();
  image.src = url;
  await image.decode().finally(() => URL.revokeObjectURL(url));
  return image;
}

export async function monitorConnection() {
  for (;;) {
    await sleep(HEALTH_INTERVAL_MS);
    // `sendRequest` shows a failure in the banner.
    await getJson("health", { signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS) }).catch(() => {});
  }
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

async function sendRequest(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    showConnectionError(SERVER_GONE);
    throw new Error("The server is not responding.");
  }
  showConnectionError(response.status === 403 ? SERVER_RESTARTED : "");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function showConnectionError(message) {
  const banner = document.getElementById("connection");
  if (banner.textContent !== message) banner.textContent = message;
  banner.hidden = !message;
}
