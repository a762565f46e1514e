/** Each tensor's type, with its shares of the bytes and of the error. */
import { box, button, faint, fill, h, table } from "./dom.js";
import { bytes, number, percent } from "./format.js";
import { plot } from "./plot.js";
import { csvButton } from "./save.js";

const TITLE = "Types of tensors";

/** @type {(keyof StoredModule)[]} */
const COLUMNS = ["name", "type", "bits_per_weight", "bytes", "byte_share", "error_share"];

const SOURCES = {
  prices: "The error is the KL that each module is estimated to add, from the calibration text.",
  layers: "The error is that of each stack's output, relative to its size, as GPTQ measured it.",
};

/** @param {NonNullable<Diagnostics["tensors"]>} part */
function moduleTable({ modules, types, error_from, predicted_kl }) {
  const shown = h("div");
  const headings = ["Module", "Type", "Bits per weight", "Bytes", "Share of bytes"];
  if (error_from) headings.push("Share of error");

  /** @param {StoredModule} each */
  const cells = (each) =>
    [
      h("code", {}, each.name),
      each.group_size ? `${each.type}, groups of ${each.group_size}` : each.type,
      number(each.bits_per_weight),
      bytes(each.bytes),
      percent(each.byte_share),
      typeof each.error_share === "number" ? percent(each.error_share) : "–",
    ].slice(0, headings.length);

  /** @param {"bytes" | "error_share"} [key] the largest come first; by default the model's order */
  const show = (key) => {
    const sorted = [...modules].sort((a, b) => (key ? (b[key] ?? 0) - (a[key] ?? 0) : 0));
    fill(shown, table(headings, sorted.map(cells)));
  };

  const data = () => [COLUMNS, ...modules.map((each) => COLUMNS.map((key) => each[key]))];
  const mix = types.map(({ type, byte_share }) => `${percent(byte_share)} ${type}`).join(", ");
  return box(
    "card",
    box("row", h("h3", { class: "grow" }, TITLE), csvButton(TITLE, data)),
    h("p", {}, `By their bytes, the matrices are ${mix}.`),
    error_from &&
      faint(
        SOURCES[error_from],
        typeof predicted_kl === "number" && ` Together they predict ${number(predicted_kl)}.`,
      ),
    h(
      "details",
      { toggle: () => show(error_from ? "error_share" : "bytes") },
      h("summary", {}, `All ${modules.length} modules`),
      box(
        "row",
        error_from && button("By error", () => show("error_share"), "quiet"),
        button("By bytes", () => show("bytes"), "quiet"),
        button("In the model's order", () => show(), "quiet"),
      ),
      shown,
    ),
  );
}

/**
 * One line for each kind of module, where not all have one width.
 * @param {StoredModule[]} modules
 */
function widths(modules) {
  const inLayers = modules.filter(({ layer }) => layer !== null);
  if (new Set(inLayers.map((each) => each.bits_per_weight)).size < 2) return null;
  /** @type {Map<string, Series["points"]>} */
  const kinds = new Map();
  for (const { name, layer, bits_per_weight } of inLayers) {
    const kind = name.replace(/^.*?\.\d+\./, "");
    kinds.set(kind, [...(kinds.get(kind) ?? []), [layer ?? 0, bits_per_weight]]);
  }
  return plot({
    title: "Bits per weight by layer",
    reading: "Where the bytes went: a budget gives more bits to the modules that matter most.",
    x: { label: "layer", whole: true },
    y: { label: "bits per weight" },
    series: [...kinds].map(([name, points]) => ({ name, points })),
  });
}

/** @param {Diagnostics["tensors"]} part */
export const tensorCards = (part) => part && [moduleTable(part), widths(part.modules)];
