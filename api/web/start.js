/** The view that makes a job. #/start/ID starts from that job's request. */
import { get, post, url } from "./api.js";
import { attempt, box, card, faint, figures, fill, form, h, snippet, warning } from "./dom.js";
import { bytes, duration, shellWord } from "./format.js";
import { inputPicker } from "./inputs.js";
import { optionsForm } from "./options.js";

const TYPING_MILLISECONDS = 350;

/**
 * Its name is taken, its adapter goes by the name that it was stored under, and its webhook is shown without any secret.
 * @param {Job} job
 */
function requestOf(job) {
  const { checkpoint, adapter, corpus, method, scheme } = job;
  return {
    ...(job.submitted ?? { checkpoint, corpus, method, scheme }),
    adapter,
    name: null,
    webhook: null,
  };
}

/** @param {Plan} plan */
const describe = ({ estimate }) =>
  estimate
    ? figures([
        ["Time", `about ${duration(estimate.seconds)}`],
        ["Artifact", bytes(estimate.artifact_bytes)],
        ["Device memory", bytes(estimate.device_bytes)],
        ["Host memory", bytes(estimate.host_bytes)],
      ])
    : faint("The server has no estimate for this job.");

/** @param {Options} request */
const curlFor = (request) =>
  `curl -H "Authorization: Bearer $QUANTD_TOKEN" ${shellWord(`${location.origin}/v1/jobs`)} \\\n  -d ${shellWord(JSON.stringify(request))}`;

/** @type {View} */
export async function startView([from], signal) {
  /** @type {Options & {checkpoint?: string, adapter?: string, corpus?: string}} */
  const given = from ? requestOf(await get(url`/v1/jobs/${from}`, signal)) : {};
  const [api, checkpoint, corpus] = await Promise.all([
    get("/openapi.json", signal),
    inputPicker("checkpoint", { input: given.checkpoint, adapter: given.adapter }, changed, signal),
    inputPicker("corpus", from ? { input: given.corpus ?? "" } : {}, changed, signal),
  ]);
  const options = optionsForm(api.components.schemas.JobRequest, given);
  const forecast = h("div", { class: "grow", role: "status" });
  const [notes, command, status] = [h("div"), h("div"), h("div")];
  const submit = h("button", { class: "primary" }, "Quantize");
  let pending = new AbortController();

  const request = () => ({
    checkpoint: checkpoint.select.value,
    ...(checkpoint.adapter.value && { adapter: checkpoint.adapter.value }),
    ...(corpus.select.value && { corpus: corpus.select.value }),
    ...options.request(),
  });

  function changed() {
    pending.abort();
    pending = new AbortController();
    const turn = pending.signal;
    /** @type {Options} */
    const wanted = request();
    submit.disabled = !wanted.checkpoint;
    fill(notes);
    fill(command, !submit.disabled && snippet("The same with curl", curlFor(wanted)));
    if (submit.disabled) return fill(forecast, faint("Add a model above. Text is optional."));
    setTimeout(() => {
      if (turn.aborted || signal.aborted) return;
      attempt(forecast, async () => {
        fill(forecast, faint("Estimating…"));
        const plan = await post("/v1/jobs?dry_run=true", wanted, turn);
        options.showDefaults(plan);
        fill(forecast, describe(plan));
        fill(notes, plan.warnings.map(warning));
      });
    }, TYPING_MILLISECONDS);
  }

  async function queue() {
    pending.abort(); // a dry run that came after the job would find its name taken
    location.hash = url`/jobs/${(await post("/v1/jobs", request())).id}`;
  }

  options.element.addEventListener("input", changed);
  changed();
  return [
    h("h1", {}, "Quantize a model"),
    box("grid", checkpoint.element, corpus.element),
    card(
      "Job",
      form(status, queue, options.element, box("row footer", forecast, submit), notes, command),
    ),
  ];
}
