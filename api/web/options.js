/** A job's form, made from the server's table of options. An empty control leaves its default. */
import { box, field, h } from "./dom.js";

const FIRST = ["method", "scheme", "target_bytes", "effort", "format", "name"];
const ELSEWHERE = ["type", "checkpoint", "adapter", "corpus"];

/**
 * @typedef {{section: string, key: string, type: string, control: HTMLInputElement |
 * HTMLSelectElement}} Entry
 */

/**
 * @param {unknown} request
 * @param {Entry} entry
 */
function valueIn(request, { section, key }) {
  const holder = section ? /** @type {Options} */ (request)[section] : request;
  return holder ? /** @type {Options} */ (holder)[key] : undefined;
}

/** @param {unknown} value */
function textOf(value) {
  if (Array.isArray(value)) return JSON.stringify(value);
  if (!value || typeof value !== "object") return `${value ?? ""}`;
  return Object.entries(value)
    .map((pair) => pair.join("="))
    .join(", ");
}

/** @param {string} text */
function listOf(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/**
 * Such as 4.5GB or 900 MiB.
 * @param {string} text
 */
function sizeOf(text) {
  const [, count, prefix, binary] = text.match(/^(\d*\.?\d+) *([kmgt])(i?)b$/i) ?? [];
  if (!count) return undefined;
  return Math.round(+count * (binary ? 1024 : 1000) ** " kmgt".indexOf(prefix.toLowerCase()));
}

/**
 * What is not a number or a list is sent as typed, for the server to name.
 * @param {Entry} entry
 */
function read({ key, type, control }) {
  const text = control.value.trim();
  if (!text) return undefined;
  if (type === "boolean") return text === "true";
  if (type === "array") return listOf(text);
  if (/_bytes$|^memory_limit$/.test(key) && sizeOf(text)) return sizeOf(text);
  if (type === "object")
    return Object.fromEntries(text.split(",").map((pair) => [...pair.trim().split(/=(.*)/), ""]));
  return type !== "string" && Number.isFinite(Number(text)) ? Number(text) : text;
}

/**
 * @param {string} section
 * @param {string} key
 * @param {Schema} schema
 * @returns {Entry}
 */
function entryOf(section, key, schema) {
  const type = `${schema.type?.[0]}`;
  const name = section ? `${section}.${key}` : key;
  const choices =
    type === "boolean" ? [true, false] : schema.enum?.filter((choice) => choice !== null);
  const control = choices
    ? h(
        "select",
        { name },
        ["", ...choices].map((choice) => h("option", { value: `${choice}` }, `${choice}`)),
      )
    : h("input", { name, autocomplete: "off", spellcheck: "false" });
  return { section, key, type, control };
}

/**
 * @param {Schema} schema JobRequest
 * @param {Options} given
 */
export function optionsForm(schema, given) {
  /** @type {Entry[]} */
  const entries = [];
  const skip = h("input", { type: "checkbox", checked: given.evaluation === false });

  /**
   * @param {string} section
   * @param {[string, Schema][]} options
   */
  const fieldsOf = (section, options) =>
    box(
      "fields",
      options.map(([key, option]) => {
        const entry = entryOf(section, key, option);
        entry.control.value = textOf(valueIn(given, entry));
        entries.push(entry);
        return field(key, entry.control, option.description?.replaceAll("`", ""));
      }),
    );

  /** @param {Schema} parent */
  const optionsIn = (parent) =>
    Object.entries(parent.properties ?? {}).filter(
      ([key, option]) =>
        option["x-job-types"]?.includes("quantize") &&
        (parent !== schema || !ELSEWHERE.includes(key)),
    );

  const all = optionsIn(schema);
  const plain = all.filter(([key, option]) => !option.properties && !FIRST.includes(key));
  const element = h(
    "div",
    {},
    fieldsOf(
      "",
      FIRST.flatMap((first) => all.filter(([key]) => key === first)),
    ),
    all
      .filter(([, option]) => option.properties)
      .map(([section, option]) =>
        h(
          "details",
          { open: section in given },
          h("summary", {}, section, h("span", { class: "faint" }, ` · ${option.description}`)),
          section === "evaluation" && h("label", {}, skip, " Skip the evaluation"),
          fieldsOf(section, optionsIn(option)),
        ),
      ),
    h(
      "details",
      { open: plain.some(([key]) => key in given) },
      h("summary", {}, "everything else"),
      fieldsOf("", plain),
    ),
  );

  function request() {
    /** @type {Options} */
    const options = {};
    for (const entry of entries) {
      const [{ section, key }, value] = [entry, read(entry)];
      if (value === undefined) continue;
      if (section) options[section] = Object.assign(options[section] ?? {}, { [key]: value });
      else options[key] = value;
    }
    return skip.checked ? { ...options, evaluation: false } : options;
  }

  /**
   * Shows what each empty control comes to.
   * @param {Options} plan
   */
  function showDefaults(plan) {
    for (const entry of entries) {
      const text = entry.control.value ? "" : textOf(valueIn(plan, entry));
      if (entry.control instanceof HTMLInputElement) entry.control.placeholder = text;
      else entry.control.options[0].text = text ? `default: ${text}` : "default";
    }
  }

  showDefaults({});
  return { element, request, showDefaults };
}
