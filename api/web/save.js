/** Handing the user a file. */
import { button, h } from "./dom.js";

/**
 * @param {string} title
 * @param {string} extension
 * @param {Blob | null} content
 */
function save(title, extension, content) {
  if (!content) return;
  const href = URL.createObjectURL(content);
  h("a", { href, download: `${title.toLowerCase().replace(/\W+/g, "-")}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A spreadsheet takes text that starts like a formula for one, unless an apostrophe comes first.
 * @param {Cell} cell
 */
function csvCell(cell) {
  if (typeof cell !== "string") return `${cell ?? ""}`;
  return `"${(/^(\s*[=+\-@]|[\t\r\n])/.test(cell) ? `'${cell}` : cell).replaceAll('"', '""')}"`;
}

/**
 * The byte-order mark tells Excel that it is UTF-8.
 * @param {string} title
 * @param {() => Cell[][]} rows
 */
export function csvButton(title, rows) {
  const text = () => rows().map((row) => `${row.map(csvCell).join(",")}\r\n`);
  const element = button(
    "CSV",
    () => save(title, "csv", new Blob(["\ufeff", ...text()], { type: "text/csv" })),
    "quiet",
  );
  element.ariaLabel = `${title} as CSV`;
  return element;
}

/**
 * @param {string} title
 * @param {HTMLCanvasElement} canvas
 */
export function imageButton(title, canvas) {
  const element = button("PNG", () => canvas.toBlob((image) => save(title, "png", image)), "quiet");
  element.ariaLabel = `${title} as an image`;
  return element;
}
