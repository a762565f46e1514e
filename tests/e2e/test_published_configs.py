"""The published models' own settings, at full size. tests/data/configs has their sources."""

import json
import math

import pytest

from support.hollow import cluster_daemon, estimate_for, store_hollow
from support.paths import ROOT
from support.tensors import tensor_shapes

CONFIGS = ROOT / "tests/data/configs"

# The family, and the billions of parameters that it is known by, which may count a tower. The sizes
# of E2B and of Nemotron 3B are not published ones: their names leave out the tables.
PUBLISHED = {
    "qwen3.5-9b": ("qwen3.5", 9),
    "qwen3.5-35b-a3b": ("qwen3.5-moe", 35),
    "qwen3.5-122b-a10b": ("qwen3.5-moe", 122),
    "gemma-4-e2b": ("gemma4", 4.65),
    "gemma-4-26b-a4b": ("gemma4", 26),
    "gemma-4-31b": ("gemma4", 31),
    "diffusiongemma-26b-a4b": ("diffusion-gemma", 26),
    "mistral-small-3.1-24b": ("mistral", 24),
    "devstral-small-2-24b": ("ministral3", 24),
    "nemotron-labs-diffusion-3b-base": ("nemotron-diffusion", 3.8),
    "nemotron-labs-diffusion-8b": ("nemotron-diffusion", 8.49),
    "deepseek-v3.1": ("deepseek-v3", 671),
    "kimi-k2": ("deepseek-v3", 1026),
    "glm-4.7-flash": ("glm4-moe-lite", 30),
    "glm-4.5-air": ("glm4-moe", 106),
}

# From listings of the published files.
NESTED = "model.language_model."
LISTED = {
    "qwen3.5-35b-a3b": {
        NESTED + "layers.0.linear_attn.out_proj.weight": [2048, 4096],
        NESTED + "layers.0.mlp.shared_expert_gate.weight": [1, 2048],
        NESTED + "layers.39.self_attn.q_proj.weight": [8192, 2048],
    },
    "gemma-4-e2b": {
        NESTED + "embed_tokens_per_layer.weight": [262144, 8960],
        NESTED + "per_layer_model_projection.weight": [8960, 1536],
        NESTED + "layers.34.per_layer_input_gate.weight": [256, 1536],
    },
    "gemma-4-31b": {
        NESTED + "layers.0.layer_scalar": [1],
        NESTED + "layers.0.self_attn.v_proj.weight": [4096, 5376],
        NESTED + "layers.5.self_attn.k_proj.weight": [2048, 5376],
    },
    "kimi-k2": {
        "model.layers.0.self_attn.kv_b_proj.weight": [16384, 512],
        "model.layers.1.mlp.gate.e_score_correction_bias": [384],
        "model.layers.60.mlp.experts.383.down_proj.weight": [7168, 2048],
    },
    "glm-4.7-flash": {
        "model.layers.0.self_attn.kv_a_proj_with_mqa.weight": [576, 2048],
        "model.layers.0.self_attn.kv_b_proj.weight": [8960, 512],
        "model.layers.46.mlp.shared_experts.up_proj.weight": [1536, 2048],
    },
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with cluster_daemon(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.mark.parametrize("model", PUBLISHED)
def test_a_published_config_describes_its_model(daemon, model):
    config = json.loads((CONFIGS / f"{model}.json").read_text())
    family, billions = PUBLISHED[model]
    shapes, listed = tensor_shapes(config), LISTED.get(model, {})
    assert sum(map(math.prod, shapes.values())) / 1e9 == pytest.approx(billions, rel=0.03)
    assert {name: shapes.get(name) for name in listed} == listed

    # A family in doubt is refused unless it is named, and naming the right one changes nothing.
    request = {"checkpoint": store_hollow(daemon, config), "method": "rtn"}
    assert estimate_for(daemon, **request) == estimate_for(daemon, family=family, **request)
