/** Building blocks. Text only ever enters the page as text nodes and attribute values. */

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
const nodesOf = (children) =>
  children.flatMap((child) => (Array.isArray(child) ? nodesOf(child) : child ? [child] : []));

/**
 * An element. An attribute that is a function listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, Cell | ((event: Event) => unknown)>} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes))
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined && value !== null)
      element.setAttribute(name, `${value}`);
  element.append(...nodesOf(children));
  return element;
}

/**
 * @param {Element} element
 * @param {...Child} children
 */
export const fill = (element, ...children) => element.replaceChildren(...nodesOf(children));

/**
 * @param {string} style
 * @param {...Child} children
 */
export const box = (style, ...children) => h("div", { class: style }, children);

/**
 * @param {string} title
 * @param {...Child} children
 */
export const card = (title, ...children) =>
  h("section", { class: "card" }, h("h2", {}, title), children);

/** @param {...Child} children */
export const faint = (...children) => h("p", { class: "faint" }, children);

/**
 * @param {string} href
 * @param {Child} text
 * @param {string} [style]
 */
export const link = (href, text, style) => h("a", { href, class: style }, text);

/** @param {string} text */
export const warning = (text) => h("p", { class: "notice" }, text);

/** @param {unknown} error */
export const failure = (error) =>
  h("p", { class: "notice", role: "alert" }, error instanceof Error ? error.message : `${error}`);

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export const field = (label, control, help) =>
  h("label", { class: "field" }, h("span", {}, label), control, help && h("small", {}, help));

/**
 * @param {string} label
 * @param {() => unknown} click
 * @param {string} [style]
 */
export const button = (label, click, style) =>
  h("button", { type: "button", class: style, click }, label);

/**
 * Runs some work, and shows its failure in `status`.
 * @param {Element} status
 * @param {() => Promise<unknown>} work
 */
export async function attempt(status, work) {
  fill(status);
  try {
    await work();
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "AbortError"))
      fill(status, failure(error));
  }
}

/**
 * A form that runs `work`, once at a time.
 * @param {Element} status
 * @param {() => Promise<unknown>} work
 * @param {...Child} children
 */
export function form(status, work, ...children) {
  const element = h("form", { class: "stack" }, children, status);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    await attempt(status, work);
    element.ariaBusy = "false";
  });
  return element;
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export const table = (headings, rows) =>
  box(
    "scroll",
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headings.map((text) => h("th", { scope: "col" }, text)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) =>
          h(
            "tr",
            {},
            row.map((cell) => h("td", {}, cell)),
          ),
        ),
      ),
    ),
  );

/**
 * Headline figures: each a label, a value and perhaps a note.
 * @param {(false | null | undefined | (string | false | undefined)[])[]} items
 */
export const figures = (items) =>
  h(
    "dl",
    { class: "figures" },
    items.map(
      (item) =>
        item &&
        h(
          "div",
          {},
          h("dt", {}, item[0]),
          h("dd", {}, item[1], item[2] && h("small", {}, item[2])),
        ),
    ),
  );

/**
 * Lines for a shell or a program.
 * @param {string} title
 * @param {string} text
 */
export function snippet(title, text) {
  const lines = h("pre", {}, text);
  // Pages served over plain HTTP from another host have no clipboard.
  const copy = () => {
    getSelection()?.selectAllChildren(lines);
    return navigator.clipboard?.writeText(text);
  };
  return h(
    "div",
    {},
    box("row", h("h3", { class: "grow" }, title), button("Copy", copy, "quiet")),
    lines,
  );
}

/**
 * @param {string} text
 * @param {number} done
 * @param {number} total
 */
export const progressBar = (text, done, total) =>
  h(
    "label",
    { class: "field" },
    h("span", {}, text),
    h("progress", total ? { value: done, max: total } : {}),
  );
