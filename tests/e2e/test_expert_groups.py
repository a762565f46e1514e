"""A pool of experts that a device has no room for is read and solved in groups."""

import json
import os
import signal
from contextlib import suppress

import numpy as np
import pytest

from support import MODELS, SANITIZED, wait_until
from support.hollow import cluster_daemon, estimate_for, store_hollow
from support.limits import least_for, outcome
from support.llama import CONFIG, as_bf16, save
from support.tensors import read_config, tensor_shapes
from support.usage import run_watched

GB = 10**9

MEGREZ2 = read_config(MODELS / "tiny-megrez") | {
    "num_hidden_layers": 31,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "intermediate_size": 10944,
    "n_routed_experts": 64,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1408,
    "n_shared_experts": 4,
    "vocab_size": 122880,
    "max_position_embeddings": 32768,
}
DEEPSEEK_V3 = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "intermediate_size": 18432,
    "n_routed_experts": 256,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "moe_intermediate_size": 2048,
    "n_shared_experts": 1,
    "vocab_size": 129280,
    "max_position_embeddings": 163840,
}
LAYER = CONFIG | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 1,
    "head_dim": 32,
    "num_key_value_heads": 1,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "moe_intermediate_size": 128,
}
POOL_BYTES = 4 * 256 * 3 * 128 * LAYER["hidden_size"]  # as the CPU holds it
TEXT = {"calibration": {"samples": 4, "length": 32}}
SMALL = {"checkpoint": "layer", "evaluation": {"samples": 1, "length": 16, "domain_tokens": 6}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_daemon(tmp_path_factory.mktemp("cluster")) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    chance = np.random.default_rng(0)
    tensors = {
        name: as_bf16(chance.normal("norm" in name, 0.125, shape))
        for name, shape in tensor_shapes(LAYER).items()
    }
    return save(tmp_path_factory.mktemp("layer") / "model", tensors, **LAYER)


@pytest.fixture(scope="module")
def server(daemon, layer):
    daemon.upload_checkpoint("layer", layer)
    return daemon


def least_on_gpu(cluster, config, *requests):
    name = store_hollow(cluster, config)
    return [estimate_for(cluster, checkpoint=name, **r)["least_device_bytes"] for r in requests]


def test_deepseek_v3_s_shape_needs_under_24_gb(cluster):
    assert max(least_on_gpu(cluster, DEEPSEEK_V3, {}, {"scheme": "fp8"})) < 24 * GB


def test_a_model_that_no_gpu_holds_writes_no_text_by_default(cluster):
    stages = estimate_for(cluster, checkpoint=store_hollow(cluster, DEEPSEEK_V3))["stage_seconds"]
    assert stages.get("generate", 0) < stages["calibrate"] / 100


def test_megrez2_s_shape_needs_under_8_gb(cluster):
    requests = {}, {"method": "clha"}, {"scheme": "fp8"}, {"target_bytes": 5 * GB}
    assert max(least_on_gpu(cluster, MEGREZ2, *requests)) < 8 * GB


def test_more_experts_need_no_more_memory(cluster):
    wide = LAYER | {"hidden_size": 2048, "moe_intermediate_size": 1024}
    few, many = (least_on_gpu(cluster, wide | {"num_experts": n}, {})[0] for n in (64, 512))
    assert many < 1.02 * few


@pytest.mark.parametrize(
    "options",
    [
        TEXT,
        TEXT | {"method": "gptq", "scheme": "w3a16", "symmetric": False},
        {"method": "rtn", "scheme": "nvfp4"},
        {"method": "rtn", "scheme": "Q4_0"},
    ],
    ids=lambda options: options.get("scheme", "default"),
)
def test_256_experts_run_in_a_third_of_their_size(server, options):
    request = SMALL | options
    least = least_for(server, request)
    assert least < POOL_BYTES / 3
    job = server.run(**request, memory_limit=least)
    result = json.loads((server.data / "jobs" / job["id"] / "result.json").read_text())
    assert result["device_bytes"] == least
    grouped = server.artifact(job["name"])["sha256"], server.diagnostics(job)
    assert grouped == outcome(server, request)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps memory of its own")
def test_groups_save_the_pool_by_the_system_s_own_count(server):
    request = {"checkpoint": "layer", "method": "rtn", "evaluation": False}
    limited = run_watched(server, **request, memory_limit=least_for(server, request))
    assert limited.host_bytes < run_watched(server, **request).host_bytes - POOL_BYTES / 2


def test_a_job_in_groups_resumes_to_the_same_bytes(daemon):
    daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    request = TEXT | {"checkpoint": "megrez", "evaluation": False}
    job = daemon.submit(**request, memory_limit=least_for(daemon, request))
    first_pool = daemon.data / "jobs" / job["id"] / "work/model-00003-of-00004.safetensors"
    wait_until(lambda: first_pool.exists() or daemon.job(job)["finished_at"])
    for worker in daemon.workers():
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)
    job = daemon.wait(job)
    resumed = daemon.artifact(job["name"])["sha256"], daemon.diagnostics(job)
    assert resumed == outcome(daemon, request)
