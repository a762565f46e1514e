/** One job, live. #/jobs/ID/TAB */
import { follow, get, post, send, url } from "./api.js";
import {
  attempt,
  box,
  button,
  card,
  failure,
  faint,
  figures,
  fill,
  h,
  link,
  warning,
} from "./dom.js";
import { domainTable, worstFirst } from "./domains.js";
import { number, percent } from "./format.js";
import { pictures } from "./pictures.js";
import { gateTable, jobProgress, jobState, jobTitle, modelTitle } from "./status.js";
import { taskTable } from "./tasks.js";
import { tensorCards } from "./tensors.js";
import { decodingTab } from "./viewer.js";

/**
 * @param {Job} job
 * @param {Diagnostics} found
 */
function headline(
  job,
  { domains, flips, perplexity, accuracy, tasks, tokens_per_step: pace, reference },
) {
  /** @param {number | null | undefined} value */
  const plain = (value) => value !== undefined && `plain rounding: ${number(value)}`;
  const bits = job.result?.bits_per_weight;
  const [worst] = worstFirst(domains);
  const list = figures([
    worst && [`Worst KL: ${worst.name}`, number(worst.kl), plain(worst.reference_kl)],
    flips && ["Flips per sequence", number(flips.mean), plain(reference?.flips?.mean)],
    flips && ["KL at commits", number(flips.commit_kl), plain(reference?.flips?.commit_kl)],
    perplexity && ["KL on text", number(perplexity.kl), plain(reference?.perplexity?.kl)],
    perplexity && [
      "Perplexity",
      number(perplexity.quantized, 4),
      `teacher: ${number(perplexity.teacher, 4)}`,
    ],
    accuracy && ["Accuracy", percent(accuracy.quantized), `teacher: ${percent(accuracy.teacher)}`],
    tasks && ["Mean task accuracy", percent(tasks.quantized), `teacher: ${percent(tasks.teacher)}`],
    pace && ["Tokens per step", number(pace.quantized), `teacher: ${number(pace.teacher)}`],
    bits !== undefined && ["Bits per weight", number(bits)],
  ]);
  return list.hasChildNodes() && box("card", list);
}

/**
 * @param {Job} job
 * @param {Diagnostics} found
 */
function diagnosticsTab(job, found) {
  const outputs = job.result?.outputs?.map(({ text }) => card("Output", h("pre", {}, text)));
  const plots = box(
    "grid",
    domainTable(found.domains),
    taskTable(found.tasks?.corpora),
    pictures(found),
    tensorCards(found.tensors),
  );
  const nothing = job.finished_at
    ? "This job has nothing to plot. A quantize job with an evaluation has."
    : "Plots appear here as blocks are finished.";
  return [
    headline(job, found),
    gateTable(job.result?.gates ?? found.gates),
    outputs ?? (plots.hasChildNodes() ? plots : box("card", faint(nothing))),
  ];
}

/**
 * @param {Job} job
 * @param {AbortSignal} signal
 */
async function logTab(job, signal) {
  const log = await (await send(url`/v1/jobs/${job.id}/log`, { signal })).text();
  return [
    card(
      "Worker's log",
      log ? h("pre", {}, log) : faint("It is empty, which is how it should be."),
    ),
    card("Record", h("pre", {}, JSON.stringify(job, null, 2))),
  ];
}

/**
 * @param {Job} job
 * @param {(action: string) => void} act
 */
const actions = (job, act) => [
  !job.finished_at && button("Cancel", () => act("cancel")),
  (job.state === "failed" || job.state === "cancelled") && button("Retry", () => act("retry")),
  job.type === "quantize" && link(url`#/start/${job.id}`, "Again with changes", "button"),
  job.artifact && link(url`#/artifacts/${job.artifact}`, "Get the artifact", "button primary"),
];

/** @param {string[]} warnings */
const warningList = (warnings) =>
  warnings.length > 0 &&
  h(
    "details",
    {},
    h("summary", {}, warnings.length > 1 ? `${warnings.length} warnings` : "1 warning"),
    warnings.map(warning),
  );

/**
 * Refills an element only when what it shows has changed, so that focus and scrolling stay.
 * @param {HTMLElement} element
 * @param {unknown} basis
 * @param {() => unknown} redraw
 */
function update(element, basis, redraw) {
  if (element.dataset.basis === JSON.stringify(basis)) return;
  element.dataset.basis = JSON.stringify(basis);
  redraw();
}

/** @type {View} */
export async function jobView([id, tab = "diagnostics"], signal) {
  const [heading, progress, notes, status, body] = [
    box("row"),
    box("faint"),
    h("div"),
    h("div"),
    box("stack"),
  ];
  let latest = 0;

  /** @param {Job} job */
  async function showTab(job) {
    const turn = ++latest;
    const written = job.progress?.diagnostics_revision ?? (job.result && job.checkpoint);
    const found =
      written && tab !== "log" ? await get(url`/v1/jobs/${id}/diagnostics`, signal) : {};
    const content =
      tab === "log"
        ? await logTab(job, signal)
        : tab === "decoding"
          ? decodingTab(job, found, signal)
          : diagnosticsTab(job, found);
    if (turn === latest) fill(body, content);
  }

  /** @param {Job} job */
  function show(job) {
    update(heading, [job.state, job.artifact], () =>
      fill(heading, h("h1", {}, jobTitle(job)), jobState(job), box("grow"), actions(job, act)),
    );
    fill(
      progress,
      job.method &&
        `${job.method}, ${job.scheme}, of ${modelTitle(job)}${job.finished_at ? "; " : ""}`,
      jobProgress(job),
    );
    update(notes, [job.error, job.warnings], () =>
      fill(notes, job.error && failure(job.error.detail), warningList(job.warnings)),
    );
    update(body, [job.state, job.progress?.diagnostics_revision], () =>
      attempt(status, () => showTab(job)),
    );
  }

  /** @param {Job} job */
  function watch(job) {
    show(job);
    if (!job.finished_at) attempt(status, () => follow(id, signal, show));
  }

  /** @param {string} action */
  const act = (action) =>
    attempt(status, async () => watch(await post(url`/v1/jobs/${id}/${action}`)));

  fill(body, faint("Loading…"));
  watch(await get(url`/v1/jobs/${id}`, signal));
  const tabs = Object.entries({ diagnostics: "Diagnostics", decoding: "Decoding", log: "Log" }).map(
    ([key, label]) =>
      h("a", { href: url`#/jobs/${id}/${key}`, "aria-current": key === tab && "page" }, label),
  );
  return [
    heading,
    progress,
    notes,
    status,
    h("nav", { "aria-label": "Parts of the job" }, tabs),
    body,
  ];
}
