/** Artifacts of one checkpoint, side by side. #/compare/A/B/... has the baseline first. */
import { ApiError, get, listAll, run, url } from "./api.js";
import { attempt, box, card, failure, faint, field, fill, form, h, link, table } from "./dom.js";
import { bytes, number } from "./format.js";
import { sharedPictures } from "./pictures.js";
import { plot } from "./plot.js";
import { csvButton } from "./save.js";
import { jobProgress, modelTitle } from "./status.js";

const MEASURES = {
  flips: "Flips",
  commit_kl: "KL at commits",
  kl: "KL on text",
  log_perplexity: "Log perplexity",
  accuracy: "Accuracy",
  tokens_per_step: "Tokens per step",
};

/**
 * @param {string} key
 * @param {Compared["measures"][string]} measure
 * @param {boolean} isBaseline
 */
function cellOf(key, { value, difference, within_noise }, isBaseline) {
  const better = difference > 0 === /^(accuracy$|tokens_per_step$|tasks\.)/.test(key);
  const [verdict, style] = within_noise
    ? ["within noise", "faint"]
    : better
      ? ["better", "good"]
      : ["worse", "bad"];
  const note = isBaseline
    ? "baseline"
    : `${difference > 0 ? "+" : ""}${number(difference, 2)}, ${verdict}`;
  return [number(value), h("small", { class: style }, note)];
}

/**
 * A table of those measures that every row has.
 * @param {Compared[]} rows
 * @param {string[][]} labels of measures, each after its key
 * @param {string} title
 * @param {string} file
 */
function summary(rows, labels, title, file) {
  const measures = labels.filter(([key]) => rows.every((row) => key in row.measures));
  if (measures.length === 0) return null;
  const data = () => [
    [
      "artifact",
      "bytes",
      "bits_per_weight",
      ...measures.flatMap(([key]) => [key, `${key} difference`, `${key} low`, `${key} high`]),
    ],
    ...rows.map((row) => [
      row.artifact,
      row.bytes,
      row.bits_per_weight,
      ...measures.flatMap(([key]) => [
        row.measures[key].value,
        row.measures[key].difference,
        ...row.measures[key].interval,
      ]),
    ]),
  ];
  const cells = rows.map((row, index) => [
    link(url`#/jobs/${row.job}`, row.artifact),
    bytes(row.bytes),
    number(row.bits_per_weight),
    ...measures.map(([key]) => cellOf(key, row.measures[key], index === 0)),
  ]);
  return box(
    "card",
    box("row", h("h3", { class: "grow" }, title), csvButton(file, data)),
    faint("A difference is within noise when its 95% interval, over the samples, holds 0."),
    table(["Artifact", "Size", "Bits", ...measures.map(([, label]) => label)], cells),
  );
}

/** @param {Compared[]} rows */
function summaries(rows) {
  /** @param {string} start */
  const named = (start) =>
    Object.keys(rows[0].measures)
      .filter((key) => key.startsWith(start))
      .map((key) => [key, key.slice(start.length)]);
  return [
    summary(rows, Object.entries(MEASURES), "On the same prompts", "Comparison"),
    summary(rows, named("domains."), "KL by kind of text", "Comparison by kind"),
    summary(rows, named("tasks."), "Accuracy by task", "Comparison by task"),
  ];
}

/** @param {Compared[]} rows */
function sizeAgainstQuality(rows) {
  const key = rows.every((row) => row.measures.commit_kl) ? "commit_kl" : "kl";
  return plot({
    title: "Size against quality",
    reading:
      "Lower and further left is better: an artifact with another below and to its left has no reason to be chosen.",
    x: { label: "size, in MB" },
    y: { label: MEASURES[key] },
    series: rows.map((row) => ({
      name: row.artifact,
      kind: "dots",
      points: [[row.bytes / 1e6, row.measures[key]?.value]],
    })),
  });
}

/**
 * @param {string[]} names
 * @param {() => unknown} done
 * @param {AbortSignal} signal
 */
async function evaluationOffer(names, done, signal) {
  /** @type {Stored[]} */
  const corpora = await listAll("corpora", signal);
  const select = h(
    "select",
    {},
    corpora.map(({ name }) => h("option", {}, name)),
    h("option", { value: "" }, "none: the rows that each held out, or built-in text"),
  );
  const status = h("div", { role: "status" });
  async function evaluate() {
    for (const artifact of names)
      await run(
        { type: "evaluate", artifact, evaluation: { corpus: select.value || null } },
        signal,
        (job) => fill(status, artifact, jobProgress(job)),
      );
    done();
  }
  return form(
    status,
    evaluate,
    field("Held-out text", select),
    box("row", h("button", { class: "primary" }, "Evaluate them all on this")),
  );
}

/**
 * @param {Element} into
 * @param {string[]} names
 * @param {AbortSignal} signal
 */
async function showComparison(into, names, signal) {
  if (names.length < 2) return fill(into, faint("Tick two or more. The first is the baseline."));
  fill(into, faint("Loading…"));
  try {
    /** @type {Compared[]} */
    const rows = (await get(url`/v1/compare?artifacts=${names.join(",")}`, signal)).data;
    const runs = await Promise.all(
      rows.map(async (row) => ({
        name: row.artifact,
        found: await get(url`/v1/jobs/${row.job}/diagnostics`, signal),
      })),
    );
    fill(into, summaries(rows), box("grid", sizeAgainstQuality(rows), sharedPictures(runs)));
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 409)) throw error;
    const again = () => attempt(into, () => showComparison(into, names, signal));
    fill(into, box("card", failure(error), await evaluationOffer(names, again, signal)));
  }
}

/**
 * Artifacts can be compared when they have one teacher: the same checkpoint, with the same adapter.
 * @param {Artifact} artifact
 */
const teacherOf = ({ inputs }) => `${inputs.checkpoint.sha256} ${inputs.adapter?.sha256}`;

/** @type {View} */
export async function compareView(given, signal) {
  /** @type {Artifact[]} */
  const artifacts = await listAll("artifacts", signal);
  const teachers = new Map(artifacts.map((each) => [each.name, teacherOf(each)]));
  /** @param {string} name */
  const sourceOf = (name) => teachers.get(name);
  const results = box("stack");
  let names = given.filter(sourceOf);
  let pending = new AbortController();
  signal.addEventListener("abort", () => pending.abort());
  const boxes = artifacts.map(({ name }) =>
    h("input", { type: "checkbox", value: name, change: () => toggle(name) }),
  );

  function refresh() {
    pending.abort();
    pending = new AbortController();
    for (const tick of boxes) tick.checked = names.includes(tick.value);
    attempt(results, () => showComparison(results, names, pending.signal));
  }

  /**
   * Ticking another checkpoint's artifact starts afresh.
   * @param {string} name
   */
  function toggle(name) {
    const others = names.filter((each) => each !== name && sourceOf(each) === sourceOf(name));
    names = names.includes(name) ? others : [...others, name];
    history.replaceState(null, "", ["#/compare", ...names].join("/"));
    refresh();
  }

  refresh();
  const sources = new Map(artifacts.map((each) => [teacherOf(each), modelTitle(each.request)]));
  const groups = [...sources].map(([source, title]) =>
    card(
      title,
      box(
        "row",
        boxes
          .filter((tick) => sourceOf(tick.value) === source)
          .map((tick) => h("label", {}, tick, ` ${tick.value}`)),
      ),
    ),
  );
  const empty = box(
    "card",
    faint("Comparing takes two artifacts of one model. ", link("#/start", "Make one.")),
  );
  return [h("h1", {}, "Compare"), artifacts.length > 1 ? [groups, results] : empty];
}
