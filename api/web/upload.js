/**
 * Resumable uploads, by tus. An upload's URL is remembered, so choosing the same files again goes
 * on from where they were, even after a reload.
 */
import { ApiError, post, send, url } from "./api.js";

const CHUNK_BYTES = 8 << 20;
const TUS = { "Tus-Resumable": "1.0.0" };

/** @typedef {{path: string, file: File}} Picked */
/** @typedef {(done: number, total: number) => void} Report */

/** @param {Record<string, string>} metadata */
const encode = (metadata) =>
  Object.entries(metadata)
    .map(([key, text]) => `${key} ${btoa(String.fromCharCode(...new TextEncoder().encode(text)))}`)
    .join(",");

/**
 * @param {File} file
 * @param {Record<string, string>} metadata
 */
const keyOf = (file, metadata) =>
  `quantd upload ${encode(metadata)} ${file.size} ${file.lastModified}`;

/** @param {Response} response */
const offsetOf = (response) => Number(response.headers.get("Upload-Offset"));

/**
 * @param {File} file
 * @param {Record<string, string>} metadata
 * @param {(done: number) => void} report
 */
async function sendRest(file, metadata, report) {
  let address = localStorage.getItem(keyOf(file, metadata));
  let offset = address ? offsetOf(await send(address, { method: "HEAD", headers: TUS })) : 0;
  if (!address) {
    const headers = {
      ...TUS,
      "Upload-Length": `${file.size}`,
      "Upload-Metadata": encode(metadata),
    };
    address = `${(await send("/v1/uploads", { method: "POST", headers })).headers.get("Location")}`;
    localStorage.setItem(keyOf(file, metadata), address);
  }
  while (offset < file.size) {
    const headers = {
      ...TUS,
      "Upload-Offset": `${offset}`,
      "Content-Type": "application/offset+octet-stream",
    };
    // Read first, so that a file that has gone is not taken for a broken link.
    const body = await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
    offset = offsetOf(await send(address, { method: "PATCH", headers, body }));
    report(offset);
  }
}

/**
 * Tries again for about ten minutes after the last progress.
 * @param {File} file
 * @param {Record<string, string>} metadata
 * @param {(done: number) => void} report
 */
async function sendFile(file, metadata, report) {
  for (let failures = 0; ; failures++)
    try {
      return await sendRest(file, metadata, (done) => {
        failures = 0;
        report(done);
      });
    } catch (error) {
      const status = error instanceof ApiError ? error.status : -1;
      if (status === 404 || status === 422) localStorage.removeItem(keyOf(file, metadata));
      const passing = [0, 404, 502, 503, 504].includes(status) || (status === 409 && !failures);
      if (!passing || failures === 60) throw error;
      await new Promise((resume) => setTimeout(resume, 1000 * Math.min(failures, 10)));
    }
}

/**
 * The files under the folder that holds the uppermost config, by their paths within it.
 * @param {Picked[]} picked
 */
function modelFolder(picked) {
  const folders = picked
    .flatMap(({ path }) => path.match(/^(.*\/|)(?:adapter_)?config\.json$/)?.[1] ?? [])
    .sort((a, b) => a.length - b.length);
  const root = folders[0];
  if (root === undefined)
    throw new Error("There is no config.json in that. Choose a model's or an adapter's folder.");
  const other = folders.find((folder) => !folder.startsWith(root));
  if (other) throw new Error(`That has two models, ${root} and ${other}. Choose one's folder.`);
  return new Map(
    picked.flatMap(({ path, file }) =>
      path.startsWith(root) ? [/** @type {const} */ ([path.slice(root.length), file])] : [],
    ),
  );
}

/**
 * Asks the server which of a folder's files it needs. Of the rest it gets only the names.
 * @param {Picked[]} picked
 * @returns {Promise<{kept: Picked[], leftOut: string[]}>}
 */
async function chooseFiles(picked) {
  const files = modelFolder(picked);
  /** @param {string} path */
  const fileAt = (path) => /** @type {File} */ (files.get(path));
  /** @type {Record<string, string>} */
  const texts = {};
  for (;;) {
    /** @type {{unread: string[], kept: string[], left_out: string[]}} */
    const answer = await post("/v1/model-files", { paths: [...files.keys()], texts });
    if (answer.unread.length === 0)
      return {
        kept: answer.kept.map((path) => ({ path, file: fileAt(path) })),
        leftOut: answer.left_out,
      };
    for (const path of answer.unread) texts[path] = await fileAt(path).text();
  }
}

/**
 * One file is a corpus, or an archive of a checkpoint. Gives the names of what was left out.
 * @param {"checkpoint" | "corpus"} kind
 * @param {string} name
 * @param {Picked[]} picked
 * @param {Record<string, string>} options more metadata
 * @param {Report} report
 */
export async function upload(kind, name, picked, options, report) {
  const several = picked.length > 1;
  const { kept, leftOut } = several ? await chooseFiles(picked) : { kept: picked, leftOut: [] };
  const parts = kept.map(({ path, file }) => ({
    file,
    metadata: { [kind]: name, ...options, ...(several && { path }) },
  }));
  const total = parts.reduce((sum, { file }) => sum + file.size, 0);
  let before = 0;
  for (const { file, metadata } of parts) {
    report(before, total);
    await sendFile(file, metadata, (done) => report(before + done, total));
    before += file.size;
  }
  for (const { file, metadata } of parts) localStorage.removeItem(keyOf(file, metadata));
  if (several) await post(url`/v1/checkpoints/${name}/seal`);
  return leftOut;
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<Picked[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return found;
    for (const child of batch) if (child.name !== ".git") found.push(...(await filesUnder(child)));
  }
}

/** @param {FileList | null} files */
export const pickedFrom = (files) =>
  Array.from(files ?? [], (file) => ({ path: file.webkitRelativePath || file.name, file }));

/** @param {DataTransfer} dropped */
export async function pickedByDrop(dropped) {
  const entries = Array.from(dropped.items).flatMap((item) => item.webkitGetAsEntry() ?? []);
  return entries.length > 0
    ? (await Promise.all(entries.map(filesUnder))).flat()
    : pickedFrom(dropped.files);
}
