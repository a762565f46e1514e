/** Choosing a checkpoint and its adapter, or a corpus: one on the server, an upload, or an import. */
import { listAll, run } from "./api.js";
import { attempt, box, button, card, faint, field, fill, form, h, progressBar } from "./dom.js";
import { bytes, number } from "./format.js";
import { jobProgress } from "./status.js";
import { pickedByDrop, pickedFrom, upload } from "./upload.js";

const KINDS = {
  checkpoint: {
    title: "Model",
    collection: "checkpoints",
    drop: "Drop a Hugging Face folder, of a model or a LoRA adapter, or an archive of one.",
    source: "Or a Hub model, or a URL",
    example: "GSAI-ML/LLaDA-8B-Instruct",
  },
  corpus: {
    title: "Your text (optional)",
    collection: "corpora",
    drop: "Drop text, JSON, JSONL, CSV or Parquet. With none, the job uses built-in text.",
    source: "Or a URL",
    example: "hf://datasets/ORG/REPO/train.jsonl",
  },
};

/** @param {string} path of the first file, which starts with its folder's name */
const nameFor = (path) =>
  path
    .replace(/\/.*|(\.(tar|tgz|gz|zst|zip|txt|jsonl?|csv|tsv|parquet))+$/i, "")
    .replace(/[^\w.-]+/g, "-")
    .replace(/^[._-]+/, "")
    .slice(0, 96) || "upload";

/** @param {Stored} item */
function optionFor({ name, adapter, family, rows, bytes: size }) {
  const what = adapter ? `rank ${adapter.rank}` : rows ? `${number(rows)} rows` : family;
  return h("option", { value: name }, `${name} (${what ? `${what}, ` : ""}${bytes(size)})`);
}

/**
 * @param {Child} content
 * @param {(dropped: DataTransfer) => unknown} take
 */
function dropZone(content, take) {
  const zone = box("drop", content);
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"]))
    zone.addEventListener(type, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop" && event.dataTransfer) take(event.dataTransfer);
    });
  return zone;
}

/**
 * @param {"checkpoint" | "corpus"} kind
 * @param {{input?: string, adapter?: string}} chosen with no input, the newest
 * @param {() => void} changed
 * @param {AbortSignal} signal
 */
export async function inputPicker(kind, chosen, changed, signal) {
  const words = KINDS[kind];
  const select = h("select", { name: kind, change: changed });
  const adapter = h("select", { name: "adapter", change: changed });
  const adapterField = h("div", {}, field("The adapter to merge into it", adapter));
  const status = h("div", { role: "status" });
  const name = h("input", { placeholder: "from the file's name" });
  const column = h("input", { placeholder: "text, prompt, messages…" });
  const source = h("input", { placeholder: words.example, required: true });

  /** @param {string} [stored] what was just added, which is then chosen */
  async function refresh(stored) {
    /** @type {Stored[]} */
    const items = await listAll(words.collection, signal);
    const [adapters, inputs] = [true, false].map((wanted) =>
      items.filter((item) => Boolean(item.adapter) === wanted),
    );
    const isAdapter = adapters.some((item) => item.name === stored);
    const wanted = !stored
      ? chosen
      : isAdapter
        ? { input: select.value, adapter: stored }
        : { input: stored, adapter: adapter.value };
    fill(
      select,
      inputs.map(optionFor),
      h("option", { value: "" }, inputs.length > 0 ? "none" : "none yet: add one below"),
    );
    fill(adapter, h("option", { value: "" }, "none"), adapters.map(optionFor));
    select.value =
      wanted.input ?? inputs.sort((a, b) => b.created_at - a.created_at)[0]?.name ?? "";
    adapter.value = wanted.adapter ?? "";
    adapterField.hidden = adapters.length === 0;
  }

  /**
   * @param {string | undefined} stored
   * @param {string[]} [leftOut]
   */
  async function added(stored, leftOut = []) {
    await refresh(stored);
    name.value = "";
    fill(
      status,
      h("p", { class: "good" }, `Stored as ${stored}.`),
      leftOut.length > 0 && faint(`Left out, since no loader needs them: ${leftOut.join(", ")}`),
    );
    changed();
  }

  /** @param {import("./upload.js").Picked[]} picked */
  async function send(picked) {
    if (picked.length === 0) throw new Error("There are no files in that. Choose another.");
    if (kind === "corpus" && picked.length > 1)
      throw new Error("A corpus is one file. Choose just one.");
    const stored = name.value.trim() || nameFor(picked[0].path);
    const leftOut = await upload(
      kind,
      stored,
      picked,
      column.value ? { field: column.value } : {},
      (done, total) => {
        const text = done < total ? `Uploading: ${bytes(done)} of ${bytes(total)}` : "Checking…";
        fill(status, progressBar(text, done, total));
      },
    );
    await added(stored, leftOut);
  }

  async function importSource() {
    const given = source.value
      .trim()
      .replace(/^https:\/\/huggingface\.co\/(?=[^/]+\/[^/]+\/?$)/, "");
    const request = {
      type: "import",
      kind,
      source: given.includes("://") ? given : `hf://${given}`,
      name: name.value.trim() || null,
      field: column.value || null,
    };
    const { result } = await run(request, signal, (job) => fill(status, jobProgress(job)));
    await added(result?.name, result?.left_out);
  }

  /**
   * @param {string} label
   * @param {boolean} folder
   */
  function chooser(label, folder) {
    const input = h("input", { type: "file", hidden: true, webkitdirectory: folder });
    input.addEventListener("change", async () => {
      await attempt(status, () => send(pickedFrom(input.files)));
      input.value = "";
    });
    return [input, button(label, () => input.click())];
  }

  await refresh();
  const choosers =
    kind === "corpus"
      ? chooser("Choose a file", false)
      : [chooser("Choose a folder", true), " ", chooser("Choose an archive", false)];
  const element = card(
    words.title,
    form(
      status,
      importSource,
      field(`The ${kind} to use`, select),
      kind === "checkpoint" && adapterField,
      dropZone([h("p", { class: "faint" }, words.drop), choosers], (dropped) =>
        attempt(status, async () => send(await pickedByDrop(dropped))),
      ),
      field(words.source, box("row", box("grow", source), h("button", {}, "Import"))),
      h(
        "details",
        {},
        h("summary", {}, "How it is stored"),
        box(
          "fields",
          field("Its name", name),
          kind === "corpus" && field("The text's column", column),
        ),
      ),
    ),
  );
  return { element, select, adapter };
}
