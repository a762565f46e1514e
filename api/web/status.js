/** How a job and its verdicts are shown wherever they appear. */
import { card, h, progressBar, table } from "./dom.js";
import { duration, number } from "./format.js";

/** @param {Job} job */
export const jobTitle = (job) =>
  job.type === "quantize"
    ? `${job.name}`
    : `${job.type} ${job.source ?? job.artifact ?? job.model ?? job.checkpoint}`;

/** @param {{checkpoint?: string, adapter?: string}} request */
export const modelTitle = ({ checkpoint, adapter }) =>
  adapter ? `${checkpoint} + ${adapter}` : `${checkpoint}`;

/**
 * Nothing, for an artifact that met all its gates.
 * @param {Artifact} artifact
 */
export const gateBadge = ({ gates = [] }) =>
  gates.some(({ passed }) => !passed) &&
  h(
    "span",
    { class: "state failed" },
    gates.some(({ passed }) => passed === false) ? "missed a gate" : "gates not checked",
  );

/** @param {Verdict[]} [gates] */
export const gateTable = (gates) =>
  gates &&
  card(
    "Gates",
    table(
      ["Gate", "Limit", "Measured", "Count", "Verdict"],
      gates.map(({ gate, limit, value, count, passed, domain, task }) => [
        gate,
        number(limit),
        number(value) + ((domain ?? task) ? `, on ${domain ?? task}` : ""),
        `${count ?? ""}`,
        h(
          "span",
          { class: passed ? "good" : "bad" },
          passed ? "met" : passed === null ? "not checked" : "missed",
        ),
      ]),
    ),
  );

/** @param {Job} job */
export const jobState = ({ state, error }) =>
  h("span", { class: `state ${state}` }, error?.code === "gate-missed" ? "missed a gate" : state);

/** @param {Job} job */
export function jobProgress({ state, progress, started_at, finished_at }) {
  if (finished_at) return started_at ? `took ${duration(finished_at - started_at)}` : "";
  if (progress?.reason) return progress.reason;
  if (state === "queued") return "Waiting for its turn";
  if (!progress) return progressBar("Starting", 0, 0);
  const left = progress.seconds_left ? `, about ${duration(progress.seconds_left)} left` : "";
  return progressBar(`${progress.stage}${left}`, progress.done, progress.total);
}
