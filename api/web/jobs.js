/** The live list of jobs. #/older/ID goes on from a job. */
import { get, url } from "./api.js";
import { box, failure, faint, fill, h, link, table } from "./dom.js";
import { date } from "./format.js";
import { jobProgress, jobState, jobTitle } from "./status.js";

const POLL_MILLISECONDS = 1500;

/** @param {Job} job */
const rowOf = (job) => [
  link(url`#/jobs/${job.id}`, jobTitle(job)),
  jobState(job),
  jobProgress(job),
  [job.method, job.scheme].join(" "),
  date(job.created_at),
];

/** @type {View} */
export async function jobsView([after], signal) {
  const path = after ? url`/v1/jobs?limit=50&after=${after}` : "/v1/jobs?limit=50";
  const [list, status] = [box("card"), h("div")];
  let shown = "";

  async function refresh() {
    /** @type {{data: Job[], has_more: boolean}} */
    const page = await get(path, signal);
    const revisions = JSON.stringify(page.data.map((job) => [job.id, job.revision]));
    if (revisions === shown) return;
    shown = revisions;
    const focused =
      list.contains(document.activeElement) && document.activeElement?.getAttribute("href");
    const last = page.data.at(-1);
    fill(
      list,
      last
        ? table(["Job", "State", "Progress", "Method", "Submitted"], page.data.map(rowOf))
        : faint("There are no jobs here. ", link("#/start", "Start one.")),
      last && page.has_more && link(url`#/older/${last.id}`, "Older jobs"),
    );
    Array.from(list.querySelectorAll("a"))
      .find((each) => each.getAttribute("href") === focused)
      ?.focus();
  }

  async function poll() {
    if (signal.aborted) return;
    if (!document.hidden)
      await refresh().then(
        () => fill(status),
        (error) => fill(status, failure(error)),
      );
    setTimeout(poll, POLL_MILLISECONDS);
  }

  await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
  return [h("h1", {}, "Jobs"), status, list];
}
