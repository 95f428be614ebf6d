// Element builders. Strings become text nodes, so no name or description is parsed as HTML.

/** Create an element from a selector such as "p.muted", attributes or `on…` listeners, and children. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return populateElement(element, attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace the children of `element`. Arrays are flattened, and false, null and "" are left out. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function createTable(headings, rows) {
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const head = createElement("thead", {}, createRow("th", headings));
  const body = createElement("tbody", {}, rows.map((cells) => createRow("td", cells)));
  return createElement("div.table", {}, createElement("table", {}, head, body));
}

/** Create a labeled drop-down list of [value, text] `options`. */
export function createSelect(label, options, value, onChange) {
  const select = createElement(
    "select",
    { "aria-label": label, onchange: () => onChange(select.value) },
    options.map(([optionValue, text]) => createElement("option", { value: optionValue }, text)),
  );
  select.value = value ?? "";
  return createElement("label.field", {}, createElement("span", {}, label), select);
}

/** Create a bar chart of [name, probability] `entries`. */
export function createBars(entries, highlightedName) {
  const rows = entries.map(([name, probability]) => {
    const fill = createElement("i");
    fill.style.width = formatPercent(probability);
    return createElement(
      name === highlightedName ? "li.highlighted" : "li",
      {},
      createElement("span", {}, name),
      createElement("span.track", {}, fill),
      createElement("span.number", {}, formatPercent(probability)),
    );
  });
  return createElement("ul.bars", {}, rows);
}

export function createNotice(text) {
  return text && createElement("p.notice", {}, text);
}

export function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : `${noun}s`}`;
}

/** Return whether a key press belongs to the browser or to a form control. */
export function isReservedKey(event) {
  const isActivation = ["Enter", " "].includes(event.key) && event.target.closest("a, button, summary");
  return event.ctrlKey || event.metaKey || event.altKey || isActivation || event.target.matches("input, select");
}

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : value);
  }
  setChildren(element, children);
  return element;
}
