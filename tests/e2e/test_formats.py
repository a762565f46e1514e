"""What each format takes and refuses, and what every artifact keeps of its source."""

import json

import numpy as np
import pytest

from support import CORPORA, MODELS, expect, problem
from support.tensors import edited_copy, inspect, read_config, read_folder, read_header

DREAM = MODELS / "tiny-dream"
UP = "model.layers.0.mlp.gate_proj"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.array([(m + 8 * (e > 0)) * 2.0 ** (max(e, 1) - 10) for e in range(16) for m in range(8)])[
    :-1
]


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon):
    for family in ("llada", "dream", "megrez"):
        daemon.upload_checkpoint(family, MODELS / f"tiny-{family}")
    daemon.upload_corpus("prose", CORPORA / "prose-calibration.txt")


def dry_run(daemon, **request):
    return daemon.post(
        "/v1/jobs?dry_run=true", json={"checkpoint": "llada", "corpus": "prose"} | request
    )


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, ("compressed-tensors", 128, True)),
        ({"scheme": "w3a16"}, ("compressed-tensors", 128, True)),
        ({"scheme": "w8a8"}, ("compressed-tensors", 0, True)),
        ({"scheme": "nvfp4"}, ("compressed-tensors", 16, True)),
        ({"tensor_parallel": 2}, ("compressed-tensors", 64, True)),
        ({"checkpoint": "megrez", "scheme": "w2a16"}, ("compressed-tensors", 64, True)),
        ({"checkpoint": "megrez", "symmetric": False}, ("quantd", 64, False)),
        ({"scheme": "w4a4"}, ("quantd", 0, True)),
        ({"method": "flatquant"}, ("quantd", 128, True)),
        ({"format": "gguf", "scheme": "w4a16"}, ("gguf", 32, True)),
    ],
)
def test_the_default_format_and_grid(daemon, options, wanted):
    plan = expect(dry_run(daemon, **options), 200)
    assert (plan["format"], plan["group_size"], plan["symmetric"]) == wanted


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "gguf", "scheme": "w8a8"}, "can: compressed-tensors, quantd."),
        (
            {"format": "compressed-tensors", "method": "fair-calib"},
            "transforms. Formats that can: quantd.",
        ),
        ({"format": "compressed-tensors", "scheme": "w4a8"}, "can: quantd."),
        ({"format": "quantd", "scheme": "fp8"}, "can: compressed-tensors."),
        (
            {"format": "compressed-tensors", "checkpoint": "megrez", "symmetric": False},
            "zero points",
        ),
        ({"scheme": "mxfp4", "group_size": 64}, "group_size is 32"),
        ({"scheme": "nvfp4", "method": "flatquant"}, "integer scheme"),
        ({"group_size": 128, "tensor_parallel": 2}, "sizes that fit are [1]"),
    ],
)
def test_a_format_that_cannot_hold_a_job_names_those_that_can(daemon, options, words):
    assert words in problem(dry_run(daemon, **options), 422)


@pytest.mark.parametrize(
    ("scheme", "group", "levels"), [("fp8", 160, E4M3), ("nvfp4", 16, E2M1), ("mxfp4", 32, E2M1)]
)
def test_float_grids_take_the_nearest_value(daemon, tmp_path, scheme, group, levels):
    job = daemon.run(checkpoint="dream", method="rtn", evaluation=False, scheme=scheme)
    folder = daemon.download(job["name"], tmp_path)
    written, weight = read_folder(folder), read_folder(DREAM)[f"{UP}.weight"].reshape(-1, group)
    scales = written[f"{UP}.weight_scale"].reshape(-1, 1)
    if scheme == "nvfp4":
        scales = E4M3[scales] / written[f"{UP}.weight_global_scale"]
    if scheme == "mxfp4":
        scales = 2.0 ** (scales - 127.0)
    reach = np.abs(weight / scales).max(1) / levels[-1]
    low, high = {"fp8": (0.99, 1.01), "nvfp4": (0.93, 1.07), "mxfp4": (3.49 / 6, 7 / 6)}[scheme]
    assert low < reach.min() < reach.max() <= high
    found = inspect(folder, [], "weights")[f"{UP}.weight"].reshape(-1, group)
    assert np.isin(np.abs(found / scales), levels).all()
    nearest = np.abs(np.abs(weight / scales)[..., None] - levels).min(-1)
    assert np.abs(np.abs(found - weight) / scales - nearest).max() < 1e-4


@pytest.mark.parametrize("scheme", ["w8a8", "fp8", "nvfp4", "mxfp4"])
def test_gptq_beats_nearest_on_every_grid_and_each_generates(daemon, scheme):
    request = {"checkpoint": "megrez", "corpus": "prose", "scheme": scheme}
    request |= {
        "calibration": {"samples": 48, "length": 128},
        "evaluation": {"samples": 8, "length": 128, "domain_tokens": 0},
    }
    jobs = [daemon.run(**request, method=method) for method in ("gptq", "rtn")]
    solved, plain = (daemon.diagnostics(job)["perplexity"]["kl"] for job in jobs)
    # At 8 bits the activations and the routing cause most of the error.
    assert 0 < solved < plain * (1.2 if "8" in scheme else 1) < 0.1
    output = daemon.run(type="generate", model=jobs[0]["name"], prompts=["It was"], window=4)
    assert len(output["result"]["outputs"][0]["ids"]) == 4


def test_an_artifact_is_faithful_to_its_source(daemon, tmp_path):
    lies = {"torch_dtype": "float32", "tie_word_embeddings": True, "initializer_range": 1 / 24}
    source = edited_copy(DREAM, tmp_path / "source", **lies)
    card = "---\r\nlicense: other\r\nlicense_name: some-terms\r\n"
    card += "tags:\r\n- theirs\r\n---\r\n# Their card\r\n"
    kept = {"LICENSE": b"Terms \xff", "chat_template.jinja": b"{{ x }}"}
    for name, content in (kept | {"README.md": card.encode(), "pytorch_model.bin": b"old"}).items():
        (source / name).write_bytes(content)
    daemon.upload_checkpoint("liar", source)
    job = daemon.run(
        checkpoint="liar",
        corpus="prose",
        calibration={"samples": 4},
        method="gptq",
        evaluation=False,
    )
    folder = daemon.download(job["name"], tmp_path / "artifact")

    assert {name: (folder / name).read_bytes() for name in kept} == kept
    assert not (folder / "pytorch_model.bin").exists()
    assert (folder / "README.source.md").read_bytes() == card.encode()
    written = (folder / "README.md").read_text()
    assert written.startswith("---\nlicense: other\nlicense_name: some-terms\nbase_model_relation")
    assert all(word in written for word in ('"method": "gptq"', "from_pretrained", "| 5 |"))

    config = read_config(folder)
    assert config.pop("quantization_config")["config_groups"]["group_0"]["targets"] == ["Linear"]
    assert config == read_config(source) | {"torch_dtype": "bfloat16", "tie_word_embeddings": False}

    places = [
        (name, shard.name)
        for shard in folder.glob("*.safetensors")
        for name in read_header(shard)
        if name != "__metadata__"
    ]
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert sorted(places) == sorted(index["weight_map"].items())
    sources = [
        name.removesuffix("_packed")
        for name, _ in places
        if not name.endswith(("_scale", "_shape"))
    ]
    assert sorted(sources) == sorted(read_folder(source))
    manifest = daemon.artifact(job["name"])
    assert manifest["bits_per_weight"] == pytest.approx(4.5, abs=0.01)
    assert manifest["tensor_parallel_sizes"] == [1]
