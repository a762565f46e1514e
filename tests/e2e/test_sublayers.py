"""Default jobs on the sublayers that Llama lacks: their memory, and an emulated GPU's results.

tests/peers checks the same sublayers' arithmetic.
"""

import json

import numpy as np
import pytest

from support import Daemon
from support.emulation import installed
from support.limits import least_for, outcome
from support.llama import CONFIG, as_bf16, save
from support.tensors import tensor_shapes

DELTA = {"architectures": ["Qwen3_5MoeForCausalLM"], "model_type": "qwen3_5_moe_text"}
DELTA |= {"head_dim": 32, "num_key_value_heads": 1, "full_attention_interval": 2}
DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "num_experts": 4}
DELTA |= {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
DELTA |= {"shared_expert_intermediate_size": 32}
LATENT = {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}
LATENT |= {"num_key_value_heads": 2, "q_lora_rank": 32, "kv_lora_rank": 32, "v_head_dim": 16}
LATENT |= {"qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "first_k_dense_replace": 1}
LATENT |= {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2}
LATENT |= {"moe_intermediate_size": 32}
GEMMA = {"architectures": ["Gemma4ForCausalLM"], "model_type": "gemma4_text", "head_dim": 16}
GEMMA |= {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA |= {"global_head_dim": 32, "num_key_value_heads": 1, "num_kv_shared_layers": 2}
GEMMA |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 1024}
GEMMA |= {"sliding_window": 9, "final_logit_softcapping": 3.0}
CONFIGS = {"delta": DELTA, "latent": LATENT, "gemma": GEMMA}
SIZES = {"calibration": {"samples": 4, "length": 32}}
SIZES |= {"evaluation": {"samples": 2, "length": 32, "window": 4, "domain_tokens": 48}}


@pytest.fixture(scope="module")
def daemons(daemon, tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("sublayers"), np.random.default_rng(0)
    with Daemon(folder / "gpu", program=installed(folder), QUANTD_DEVICE="auto") as gpu:
        for name, config in CONFIGS.items():
            tensors = {
                key: as_bf16(chance.normal(0.5 * ("norm" in key or "scalar" in key), 0.1, shape))
                for key, shape in tensor_shapes(CONFIG | config).items()
            }
            save(folder / name, tensors, **config)
            for server in (daemon, gpu):
                server.upload_checkpoint(name, folder / name)
        yield daemon, gpu


@pytest.mark.parametrize("scheme", ["w4a16", "w4a4", "Q4_K_M", "BF16"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_job_runs_in_what_was_counted(daemons, name, scheme):
    server = daemons[0]
    request = {"checkpoint": name, "scheme": scheme} | (SIZES if scheme != "BF16" else {})
    least = least_for(server, request)
    job = server.run(**request, memory_limit=least)
    result = json.loads((server.data / "jobs" / job["id"] / "result.json").read_text())
    assert 0.9 * least < result["device_bytes"] <= least
    assert server.artifact(job["name"])["sha256"] == outcome(server, request)[0]


@pytest.mark.parametrize("name", CONFIGS)
def test_the_emulated_gpu_agrees_with_the_cpu(daemons, name):
    jobs = [server.run(checkpoint=name, scheme="w3a16", **SIZES) for server in daemons]
    assert [job["device"] for job in jobs] == ["cpu", "cuda:0"]
    cpu, gpu = (s.diagnostics(job)["perplexity"] for s, job in zip(daemons, jobs, strict=True))
    assert gpu["teacher"] == pytest.approx(cpu["teacher"], rel=0.01)
    assert gpu["kl"] == pytest.approx(cpu["kl"], rel=0.3)
