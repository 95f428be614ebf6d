// An image with zoom and pan, by mouse, touch and keyboard.

import { createElement, isReservedKey, setChildren } from "./dom.js";

const ZOOM_STEP = 1.4;
const MAX_ZOOM = 8; // of the larger of the fitted size and the actual size
const PAN_STEP_PX = 80;
const PAN_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class Viewer {
  #layers = createElement("div.layers");
  #surface = createElement("div.surface", {}, this.#layers);
  #message = createElement("p.message", { role: "alert", hidden: true });
  #pointers = new Map();
  #image = null;
  #zoom = 1; // relative to the fitted size
  #offset = [0, 0]; // of the image's center from the viewer's, in CSS pixels

  /** The viewer handles keys until `signal` aborts. */
  constructor(signal) {
    const createButton = (text, label, onclick) =>
      createElement("button", { onclick, "aria-label": label, title: label, onmousedown: keepFocus }, text);
    const controls = createElement(
      "div.zoom",
      {},
      createButton("−", "Zoom out (−)", () => this.#zoomBy(1 / ZOOM_STEP)),
      createButton("+", "Zoom in (+)", () => this.#zoomBy(ZOOM_STEP)),
      createButton("1:1", "Actual size", () => this.#zoomBy(1 / (this.#zoom * this.#getFittedScale()))),
      createButton("Fit", "Fit to the window (F)", () => this.#resetView()),
    );
    this.element = createElement("div.viewer", {}, this.#surface, this.#message, controls);
    const surface = this.#surface;
    surface.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    surface.addEventListener("dblclick", (event) => this.#zoomBy(2, this.#getPoint(event)));
    surface.addEventListener("pointerdown", (event) => {
      surface.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#getPoint(event));
    });
    surface.addEventListener("pointermove", (event) => this.#handleMove(event));
    surface.addEventListener("lostpointercapture", (event) => this.#pointers.delete(event.pointerId));
    addEventListener("keydown", (event) => this.#handleKey(event), { signal });
    new ResizeObserver(() => this.#updateTransform()).observe(surface);
  }

  /** Show an image element, or the message of an `Error`. */
  showImage(image) {
    const isError = image instanceof Error;
    this.#message.hidden = !isError;
    this.#message.textContent = isError ? image.message : "";
    this.#image = isError ? null : Object.assign(image, { alt: "The image under review", draggable: false });
    this.showOverlay(null);
    this.#resetView();
  }

  /** Stretch an image element over the image, or remove it if `overlay` is null. */
  showOverlay(overlay) {
    setChildren(this.#layers, this.#image, overlay && Object.assign(overlay, { alt: "", className: "overlay" }));
  }

  #getFittedScale() {
    if (!this.#image) return 1;
    const { clientWidth, clientHeight } = this.#surface;
    return Math.min(clientWidth / this.#image.naturalWidth, clientHeight / this.#image.naturalHeight);
  }

  #getPoint(event) {
    const { left, top, width, height } = this.#surface.getBoundingClientRect();
    return [event.clientX - left - width / 2, event.clientY - top - height / 2];
  }

  #resetView() {
    this.#zoom = 1;
    this.#offset = [0, 0];
    this.#updateTransform();
  }

  #zoomBy(factor, fixedPoint = [0, 0]) {
    const actualZoom = 1 / this.#getFittedScale();
    const zoom = clamp(this.#zoom * factor, Math.min(1, actualZoom), MAX_ZOOM * Math.max(1, actualZoom));
    this.#offset = fixedPoint.map((value, axis) => value + ((this.#offset[axis] - value) * zoom) / this.#zoom);
    this.#zoom = zoom;
    this.#updateTransform();
  }

  #panBy(shift) {
    this.#offset = this.#offset.map((value, axis) => value + shift[axis]);
    this.#updateTransform();
  }

  #updateTransform() {
    if (!this.#image) return;
    const scale = this.#zoom * this.#getFittedScale();
    const size = [this.#image.naturalWidth * scale, this.#image.naturalHeight * scale];
    const viewport = [this.#surface.clientWidth, this.#surface.clientHeight];
    this.#offset = this.#offset.map((value, axis) => {
      const limit = Math.max(0, size[axis] - viewport[axis]) / 2;
      return clamp(value, -limit, limit);
    });
    const [left, top] = this.#offset.map((value, axis) => value + (viewport[axis] - size[axis]) / 2);
    Object.assign(this.#layers.style, {
      width: `${size[0]}px`,
      height: `${size[1]}px`,
      translate: `${left}px ${top}px`,
    });
  }

  #handleWheel(event) {
    event.preventDefault();
    this.#zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 400), this.#getPoint(event));
  }

  #handleMove(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const point = this.#getPoint(event);
    this.#pointers.set(event.pointerId, point);
    const other = [...this.#pointers.values()].find((each) => each !== point);
    if (other) {
      const getDistance = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
      this.#zoomBy(getDistance(point) / getDistance(previous), other);
    } else {
      this.#panBy(point.map((value, axis) => value - previous[axis]));
    }
  }

  #handleKey(event) {
    if (isReservedKey(event)) return;
    if (event.key === "+" || event.key === "=") this.#zoomBy(ZOOM_STEP);
    else if (event.key === "-") this.#zoomBy(1 / ZOOM_STEP);
    else if (event.key.toLowerCase() === "f") this.#resetView();
    else if (event.shiftKey && event.key in PAN_KEYS) this.#panBy(PAN_KEYS[event.key].map((x) => x * PAN_STEP_PX));
    else return;
    event.preventDefault();
  }
}

/** A mousedown listener. A button that took the focus would also take the next Enter. */
export function keepFocus(event) {
  event.preventDefault();
}

function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}
