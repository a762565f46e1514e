/** The artifacts, and each one's files and ways to load it. */
import { get, listAll, url } from "./api.js";
import { box, card, faint, figures, h, link, snippet, table } from "./dom.js";
import { bytes, date, number, shellWord } from "./format.js";
import { gateBadge, gateTable, modelTitle } from "./status.js";

const ADD_CODE =
  "The source came without the model's code, so first add its makers' Python files, and their auto_map to config.json.";

/**
 * By runtime: its name, and the lines that load the downloaded folder. A name needs no quoting.
 * @param {Artifact} artifact
 * @returns {Record<string, [string, string]>}
 */
function loadingLines({ name, family = "", files }) {
  const gguf = files.find(({ path }) => /^model(-00001-of-\d+)?\.gguf$/.test(path))?.path;
  const diffusion = /^(llada|dream|a2d)/.test(family);
  const own = diffusion || family === "megrez2" ? ", trust_remote_code=True" : "";
  const model = diffusion ? "AutoModel" : "AutoModelForCausalLM";
  const version = own ? "transformers 4.57" : "transformers";
  const generate = JSON.stringify({ type: "generate", model: name, prompts: ["Once upon a time"] });
  return {
    transformers: [
      `${version}, with compressed-tensors`,
      `from transformers import ${model}\nmodel = ${model}.from_pretrained("${name}", dtype="auto"${own})`,
    ],
    vllm: ["vLLM", `vllm serve ./${name}`],
    sglang: ["SGLang", `python -m sglang.launch_server --model-path ./${name}`],
    "llama.cpp": [
      "llama.cpp",
      `${diffusion ? "llama-diffusion-cli" : "llama-cli"} -m ${name}/${gguf} -p 'Once upon a time'`,
    ],
    pytorch: [
      `PyTorch, with ${version}`,
      `import sys; sys.path.append("${name}")\nimport quantd_loader\nmodel = quantd_loader.load("${name}"${own})`,
    ],
    quantd: [
      "This server",
      `curl -H "Authorization: Bearer $QUANTD_TOKEN" ${shellWord(`${location.origin}/v1/jobs`)} \\\n  -d '${generate}'`,
    ],
  };
}

/** @type {View} */
export async function artifactView([name], signal) {
  /** @type {Artifact} */
  const artifact = await get(url`/v1/artifacts/${name}`, signal);
  const base = url`/v1/artifacts/${name}`;
  const files = artifact.files.map(({ path, bytes: size, sha256 }) => [
    h(
      "a",
      {
        href: `${base}/files/${path.split("/").map(encodeURIComponent).join("/")}`,
        download: true,
      },
      path,
    ),
    bytes(size),
    h("code", {}, sha256),
  ]);
  const lines = loadingLines(artifact);
  const lacksCode = artifact.format === "quantd" && !artifact.runtimes.includes("pytorch");
  const download = `HF_ENDPOINT=${shellWord(location.origin)} HF_TOKEN=$QUANTD_TOKEN \\\n  hf download quantd/${name} --local-dir ${name}`;
  return [
    box(
      "row",
      h("h1", {}, name),
      gateBadge(artifact),
      box("grow"),
      link(url`#/jobs/${artifact.job}`, "Diagnostics", "button"),
      link(url`#/compare/${name}`, "Compare", "button"),
      h(
        "a",
        { class: "button primary", href: `${base}/archive`, download: `${name}.tar` },
        "Download all",
      ),
    ),
    box(
      "card",
      figures([
        ["Model", modelTitle(artifact.request), artifact.family],
        ["Scheme", artifact.request.scheme, artifact.request.method],
        ["Size", bytes(artifact.bytes), artifact.format],
        ["Bits per weight", number(artifact.bits_per_weight)],
      ]),
    ),
    gateTable(artifact.gates),
    card(
      "Load it",
      box(
        "stack",
        snippet("First, download it", download),
        artifact.runtimes.map((runtime) => lines[runtime] && snippet(...lines[runtime])),
        lacksCode && [snippet(...lines.pytorch), faint(ADD_CODE)],
      ),
    ),
    card("Files", table(["File", "Size", "SHA-256"], files)),
  ];
}

/** @type {View} */
export async function artifactsView(_, signal) {
  /** @type {Artifact[]} */
  const artifacts = await listAll("artifacts", signal);
  const rows = artifacts
    .sort((a, b) => b.created_at - a.created_at)
    .map((each) => [
      [link(url`#/artifacts/${each.name}`, each.name), " ", gateBadge(each)],
      modelTitle(each.request),
      `${each.request.method} ${each.request.scheme}`,
      each.format,
      bytes(each.bytes),
      date(each.created_at),
    ]);
  const empty = faint("There are no artifacts yet. ", link("#/start", "Quantize a model."));
  return [
    h("h1", {}, "Artifacts"),
    box(
      "card",
      rows.length > 0
        ? table(["Artifact", "Model", "Method", "Format", "Size", "Made"], rows)
        : empty,
    ),
  ];
}
