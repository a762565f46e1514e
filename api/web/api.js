/** The public API, as this page calls it. */

const TOKEN_KEY = "quantd token";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem(TOKEN_KEY) !== null;

/**
 * A URL whose inserted values each stay one segment.
 * @param {TemplateStringsArray} texts
 * @param {...(string | number)} values
 */
export const url = (texts, ...values) =>
  String.raw({ raw: texts }, ...values.map(encodeURIComponent));

/**
 * @param {string} path
 * @param {RequestInit} [request]
 */
export async function send(path, request = {}) {
  const headers = {
    Authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}`,
    ...request.headers,
  };
  const response = await fetch(path, { ...request, headers }).catch((error) => {
    throw request.signal?.aborted
      ? error
      : new ApiError(0, "The server cannot be reached. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export const get = async (path, signal) => (await send(path, { signal })).json();

/**
 * @param {string} path
 * @param {Options} [body]
 * @param {AbortSignal} [signal]
 */
export const post = async (path, body, signal) =>
  (await send(path, { method: "POST", body: JSON.stringify(body), signal })).json();

/** @param {string} path */
export const remove = (path) => send(path, { method: "DELETE" });

/**
 * Every page of "checkpoints", "corpora" or "artifacts".
 * @param {string} collection
 * @param {AbortSignal} [signal]
 */
export async function listAll(collection, signal) {
  const items = [];
  for (let more = true, after = ""; more; after = items.at(-1)?.name) {
    const page = await get(url`/v1/${collection}?limit=1000&after=${after}`, signal);
    items.push(...page.data);
    more = page.has_more;
  }
  return items;
}

/**
 * Keeps a token that works, and gets the cookie that plain links and event streams need.
 * @param {string} token
 */
export async function signIn(token) {
  if (!/^[!-~]+$/.test(token))
    throw new ApiError(401, "A token has no spaces or accents. Copy it again.");
  await send("/v1/session", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  localStorage.setItem(TOKEN_KEY, token);
}

export const resumeSession = () => signIn(localStorage.getItem(TOKEN_KEY) ?? "");
export const forgetToken = () => localStorage.removeItem(TOKEN_KEY);

/**
 * Reports each change of a job, and gives it once it has ended. A hidden tab lets go of its
 * stream, since a browser has only six connections to a server.
 * @param {string} id
 * @param {AbortSignal} signal
 * @param {(job: Job) => void} report
 * @returns {Promise<Job>}
 */
export function follow(id, signal, report) {
  return new Promise((resolve, reject) => {
    /** @type {EventSource | undefined} */
    let stream;
    const stop = () => {
      stream?.close();
      document.removeEventListener("visibilitychange", connect);
    };
    const connect = () => {
      stream?.close();
      if (document.hidden) return;
      stream = new EventSource(url`/v1/jobs/${id}/events`);
      for (const state of ["queued", "running", "succeeded", "failed", "cancelled"])
        stream.addEventListener(state, (event) => {
          const job = JSON.parse(event.data);
          report(job);
          if (!job.finished_at) return;
          stop();
          resolve(job);
        });
      stream.onerror = () => {
        if (stream?.readyState !== EventSource.CLOSED) return; // it will reconnect
        stop();
        reject(new ApiError(0, "The job can no longer be followed. Reload the page."));
      };
    };
    document.addEventListener("visibilitychange", connect);
    signal.addEventListener("abort", stop);
    connect();
  });
}

/**
 * Submits a job, and gives it once it has succeeded.
 * @param {Options} request
 * @param {AbortSignal} signal
 * @param {(job: Job) => void} report
 */
export async function run(request, signal, report) {
  const job = await follow((await post("/v1/jobs", request)).id, signal, report);
  if (job.state !== "succeeded") throw new Error(job.error?.detail ?? "The job was cancelled.");
  return job;
}
