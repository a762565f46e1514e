/** How a job is shown wherever it appears. */
import { h, progressBar } from "./dom.js";
import { duration } from "./format.js";

/** @param {Job} job */
export const jobTitle = (job) =>
  job.type === "quantize"
    ? `${job.name}`
    : `${job.type} ${job.source ?? job.artifact ?? job.model ?? job.checkpoint}`;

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
