/** A job's decoding tab: its own prompts, or one that the user types. */
import { get, remove, run, send, url } from "./api.js";
import { box, card, faint, field, fill, form, h } from "./dom.js";
import { replay } from "./replay.js";
import { jobProgress } from "./status.js";

/**
 * @param {Diagnostics} found
 * @param {number} index
 */
const replayOf = ({ trajectories, flip_details = [] }, index) =>
  trajectories &&
  replay(
    trajectories[index],
    flip_details.filter((flip) => flip.prompt === index),
  );

/**
 * Runs a job for its result alone, and leaves nothing of it.
 * @template T
 * @param {Options} request
 * @param {(job: Job) => Promise<T>} read
 * @param {Element} status
 */
async function borrow(request, read, status) {
  // It is seen through even if the user leaves, so that it is cleared away.
  const job = await run({ ...request, priority: 10 }, new AbortController().signal, (now) =>
    fill(status, jobProgress(now)),
  );
  const result = await read(job);
  await remove(url`/v1/jobs/${job.id}`);
  fill(status);
  return result;
}

/**
 * Trajectories come from an evaluation, here of a corpus of one row.
 * @param {Job} job
 * @param {string} prompt
 * @param {Element} status
 */
async function denoise(job, prompt, status) {
  const corpus = `typed-prompt-${Date.now()}`;
  await send(url`/v1/corpora/${corpus}`, {
    method: "PUT",
    body: JSON.stringify({ prompt, completion: "." }),
  });
  try {
    const { window, steps, block_length, policy } = job.evaluation || {};
    const evaluation = {
      corpus,
      window,
      steps,
      block_length,
      policy,
      samples: 1,
      draws: 0,
      domain_tokens: 0,
      reference: false,
    };
    const request = {
      type: "evaluate",
      artifact: job.artifact,
      checkpoint: job.checkpoint,
      evaluation,
    };
    return replayOf(
      await borrow(request, ({ id }) => get(url`/v1/jobs/${id}/diagnostics`), status),
      0,
    );
  } finally {
    await remove(url`/v1/corpora/${corpus}`);
  }
}

/**
 * @param {Job} job
 * @param {string} prompt
 * @param {Element} status
 */
async function complete(job, prompt, status) {
  const panes = [];
  const models = {
    Teacher: { model: job.checkpoint, adapter: job.adapter, family: job.family },
    Artifact: { model: job.artifact },
  };
  for (const [title, model] of Object.entries(models)) {
    const text = await borrow(
      { type: "generate", ...model, prompts: [prompt] },
      async ({ result }) => result?.outputs?.[0].text,
      status,
    );
    panes.push(card(title, box("tokens", h("span", { class: "faint" }, prompt), text)));
  }
  return box("grid", panes);
}

/**
 * @param {Job} job
 * @param {Diagnostics} found
 * @param {AbortSignal} signal
 */
export function decodingTab(job, found, signal) {
  if (!job.artifact || !job.checkpoint)
    return box(
      "card",
      faint("Decoding can be watched once a job has made or evaluated an artifact."),
    );
  const [shown, status] = [box("stack"), h("div", { role: "status" })];
  const prompts = found.trajectories?.map(({ prompt }, index) =>
    h("option", {}, `${index}: ${prompt.slice(0, 90)}`),
  );
  /** @type {HTMLSelectElement} */
  const select = h(
    "select",
    { change: () => fill(shown, replayOf(found, select.selectedIndex)) },
    prompts,
  );
  const typed = h("textarea", { rows: 1, required: true });

  async function decode() {
    const { family } = await get(url`/v1/artifacts/${job.artifact ?? ""}`, signal);
    fill(
      shown,
      await (/^(llada|dream)/.test(family) ? denoise : complete)(job, typed.value, status),
    );
    select.selectedIndex = -1;
  }

  fill(
    shown,
    replayOf(found, 0) ??
      faint("Type a prompt to see what the teacher and the artifact each write."),
  );
  const own = field(
    "A prompt of your own",
    box("row", box("grow", typed), h("button", {}, "Decode")),
  );
  return [
    box(
      "card",
      form(
        status,
        decode,
        box("grid", prompts && field("A prompt from the evaluation", select), own),
      ),
    ),
    shown,
  ];
}
