"""What an import takes from a repository, a prefix or a folder, and what it refuses unfetched."""

import json

import numpy as np
import pytest

from support import MODELS, Daemon, expect
from support.bucket import Bucket
from support.sources import Hub, Site, files_of, hashes_of, sha256
from support.tensors import read_folder, write_file

LLADA = files_of(MODELS / "tiny-llada")
SMALL = {path: content for path, content in LLADA.items() if "safetensors" not in path}
MODULE = "model.transformer.blocks.0.q_proj"
LORA = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": ["blocks.0.q_proj"]}
RTN = {"method": "rtn", "scheme": "w8a8", "evaluation": False}


@pytest.fixture(scope="module")
def hub():
    with Site() as cdn, Hub(cdn) as running:
        yield running


@pytest.fixture(scope="module")
def bucket():
    with Bucket() as running:
        yield running


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, hub, bucket, root):
    settings = {"HF_ENDPOINT": hub.url, "AWS_ENDPOINT_URL": bucket.url, "no_proxy": "*"}
    settings |= {"QUANTD_ALLOW_HOST": hub.cdn.host, "QUANTD_IMPORT_ROOT": str(root)}
    with Daemon(tmp_path_factory.mktemp("daemon") / "data", **settings) as running:
        yield running


@pytest.fixture
def offer(hub, bucket, root):
    """Puts files where a scheme finds them, and gives their URL."""

    def put(scheme, name, files):
        for server in (hub, hub.cdn, bucket):
            server.seen.clear()
        hub.add(name, files)
        bucket.objects |= {f"{name}/{path}": content for path, content in files.items()}
        for path, content in files.items():
            (root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (root / name / path).write_bytes(content)
        return f"s3://b/{name}" if scheme == "s3" else f"{scheme}://{name}"

    return put


def safetensors(folder, tensors):
    write_file(folder / "scratch", tensors, "F32")
    return (folder / "scratch").read_bytes()


@pytest.fixture
def adapter(tmp_path):
    rows, columns = read_folder(MODELS / "tiny-llada")[f"{MODULE}.weight"].shape
    shapes = {"A": (2, columns), "B": (rows, 2)}
    draw = np.random.default_rng(0).normal
    tensors = {
        f"base_model.model.{MODULE}.lora_{k}.weight": draw(size=v) for k, v in shapes.items()
    }
    return {
        "adapter_config.json": json.dumps(LORA).encode(),
        "adapter_model.safetensors": safetensors(tmp_path, tensors),
    }


def hashes(files):
    return {path: sha256(content) for path, content in files.items()}


def configured(**changes):
    return LLADA | {"config.json": json.dumps(json.loads(LLADA["config.json"]) | changes).encode()}


def importing(source):
    return {"type": "import", "kind": "checkpoint", "source": source}


@pytest.mark.parametrize("scheme", ["hf", "s3", "file"])
def test_all_that_a_loader_needs_comes_and_the_rest_is_named(
    daemon, offer, hub, bucket, adapter, tmp_path, scheme
):
    needed = LLADA | adapter | {"additional_chat_templates/tool_use.jinja": b"{{ tools }}"}
    needed["mtp.safetensors"] = safetensors(tmp_path, {"mtp.x.weight": np.ones((2, 2))})
    needed["LICENSE"] = scheme.encode()
    rest = [".env", "checkpoint-500/model.safetensors", "runs/a/b/c/log", "train.jsonl"]
    source = offer(scheme, f"trained-{scheme}", needed | dict.fromkeys(rest, b"private"))
    job = daemon.run(**importing(source))
    name = job["result"]["name"]
    assert hashes_of(daemon, name) == hashes(needed)
    left_out = [".env", "checkpoint-500/", "runs/", "train.jsonl"]
    assert expect(daemon.get(f"/v1/checkpoints/{name}"), 200)["left_out"] == left_out
    assert sum(", ".join(left_out) in warning for warning in job["warnings"]) == 1
    asked = [request.path for server in (hub, hub.cdn, bucket) for request in server.seen]
    assert not [path for path in asked if path.endswith(tuple(rest))]


def weights_of(daemon, job):
    files = daemon.artifact(job["artifact"])["files"]
    return [file["sha256"] for file in files if file["path"].endswith(".safetensors")]


def test_an_adapter_by_its_source_equals_one_beside_the_weights(daemon, offer, adapter):
    base = offer("hf", "base", LLADA)
    alone = offer("s3", "lora", adapter | {"optimizer.pt": b"state"})
    apart = daemon.run(checkpoint=base, adapter=alone, **RTN)
    assert hashes_of(daemon, apart["adapter"]) == hashes(adapter)
    assert sum("optimizer.pt" in warning for warning in apart["warnings"]) == 1
    beside = daemon.run(checkpoint=offer("hf", "tuned", LLADA | adapter), **RTN)
    plain = daemon.run(checkpoint=base, **RTN)
    assert weights_of(daemon, apart) == weights_of(daemon, beside) != weights_of(daemon, plain)


def adapter_of(weights, **changes):
    return {"adapter_config.json": json.dumps(LORA | changes).encode(), weights: b"weights"}


REFUSED = {
    "family": (configured(architectures=["MambaForCausalLM"], model_type="mamba"), "Mamba"),
    "setting": (configured(alibi=True), "alibi"),
    "quantized": (configured(quantization_config={"quant_method": "gptq"}), "quantized"),
    "pickle": (SMALL | {"pytorch_model.bin": b"weights"}, "pickles, such as pytorch_model.bin"),
    "pickles": (
        SMALL | {"pytorch_model.bin.index.json": b"{}", "pytorch_model-1-of-2.bin": b"weights"},
        "as safetensors",
    ),
    "pickled-base": (
        SMALL | {"pytorch_model.bin": b"weights"} | adapter_of("adapter_model.safetensors"),
        "pytorch_model.bin",
    ),
    "pickled-adapter": (LLADA | adapter_of("adapter_model.bin"), "adapter_model.bin"),
    "adapter-kind": (LLADA | adapter_of("adapter_model.safetensors", peft_type="IA3"), "IA3"),
    "two-sets": (LLADA | {"model.safetensors": b"older"}, "two sets of weights"),
    "no-config": ({"model.safetensors": b"weights"}, "no config.json"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_no_weights_are_fetched_of_what_cannot_be_used(daemon, offer, hub, case):
    files, words = REFUSED[case]
    fault = daemon.wait(daemon.submit(**importing(offer("hf", case, files))))["error"]
    assert fault["code"] == "invalid"
    assert words in fault["detail"]
    assert not [each for each in hub.seen if each.path.endswith((".safetensors", ".bin"))]


def test_a_corpus_that_is_absent_costs_no_download_of_the_model(daemon, offer, hub):
    job = daemon.submit(checkpoint=offer("hf", "unfetched", LLADA), corpus="s3://b/absent")
    assert "NoSuchKey" in daemon.wait(job)["error"]["detail"]
    assert not hub.seen
