"""Adapters that PEFT saved, against what its merge_and_unload makes of them."""

import peft
import pytest
import torch
import transformers
from checkpoints import UNLIKE_LLAMA, random_model

from support.llama import quantize, upload
from support.tensors import inspect, largest_gap, logits, read_folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
ALL = {"target_modules": "all-linear"}
QV = {"target_modules": ["q_proj", "v_proj"]}
TABLES = {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}
PATTERNS = {"rank_pattern": {"v_proj": 3, r"layers\.1\..*_proj": 2}}
PATTERNS |= {"alpha_pattern": {"^model.layers.0.mlp.up_proj": 1.5, "up_proj": 40}}
SAVED = {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]}
FUSED = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
CASES = {  # the family, its config, the adapter's, and the rows that the embedding is resized to
    "plain": ("llama", {}, ALL, None),
    "patterns": ("llama", {}, ALL | PATTERNS, None),
    "rslora": ("llama", {}, ALL | PATTERNS | {"use_rslora": True}, None),
    "regex": ("qwen3", {}, {"target_modules": r".*\.1\..*(gate|o)_proj"}, None),
    "dora": ("qwen2", {}, ALL | {"use_dora": True}, None),
    "tables": ("llama", {}, TABLES, None),
    "dora tables": ("llama", {}, TABLES | {"use_dora": True}, None),
    "biases": ("llama", BIASED, QV | {"bias": "all"}, None),
    "lora_bias": ("llama", BIASED, QV | {"lora_bias": True, "bias": "lora_only"}, None),
    "saved": ("llama", {}, QV | SAVED, None),
    "saved, resized": ("llama", {}, QV | SAVED, 1040),
    "resized": ("llama", {}, QV, 1020),
    "tables, resized": ("llama", {}, TABLES, 1040),
    "tokens": ("llama", {}, QV | {"trainable_token_indices": [1030, 5]}, 1040),
    "tied": ("llama", TIED, ALL, 1040),
    "tied tables": ("llama", TIED, TABLES, None),
    "tied head": ("llama", TIED, {"target_modules": ["lm_head"]}, None),
    "tied tokens": ("llama", TIED, QV | {"trainable_token_indices": {"embed_tokens": [9]}}, None),
    "tied, saved": ("llama", TIED, QV | SAVED, None),
    "tied, head saved": ("llama", TIED, QV | {"modules_to_save": ["lm_head"]}, 1040),
    "tied, embedding saved": ("llama", TIED, QV | {"modules_to_save": ["embed_tokens"]}, 1040),
    "kept tied, saved": ("llama", TIED, QV | SAVED | {"ensure_weight_tying": True}, None),
    "experts": ("qwen3_moe", EXPERTS, ALL, None),
    "experts' down": ("qwen3_moe", EXPERTS, QV | {"target_parameters": FUSED[1:]}, None),
    "experts' gate and up": ("qwen3_moe", EXPERTS, QV | {"target_parameters": FUSED[:1]}, None),
    "mixtral": ("mixtral", {"num_local_experts": 4}, ALL, None),
    **{
        name: (*UNLIKE_LLAMA[name], ALL | {"use_dora": True}, None) for name in ("phi3", "granite4")
    },
    "gemma3": (*UNLIKE_LLAMA["gemma3"], ALL, None),
}
# Here PEFT's merge adds the one update twice, and so is no longer the model that was trained.
KEPT_TIED = ("llama", TIED, TABLES | {"ensure_weight_tying": True}, None)


def load(folder, rows):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    return model


def fine_tune(root, case, dtype):
    """Saves base/ and adapter/, and gives them as PEFT loads them."""
    family, config, settings, rows = case
    random_model(root / "base", family, dtype, **config)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **settings)
    model = peft.get_peft_model(load(root / "base", rows), lora)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(root / "adapter")
    return peft.PeftModel.from_pretrained(load(root / "base", rows), root / "adapter")


def assert_same_weights(found, wanted, dtype):
    """A sum in another order may tip a rare value over to its neighbour."""
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        values = found[name].reshape(tensor.shape)
        assert largest_gap(values, tensor) <= 4 * torch.finfo(dtype).eps * abs(tensor).max(), name
        assert dtype == torch.float32 or (values != tensor).mean() < 0.002, name


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, torch.bfloat16) for case in CASES]
    + [("tables", torch.float16), ("dora tables", torch.float32)],
)
def test_the_merged_weights_are_pefts(tmp_path, case, dtype):
    fine_tune(tmp_path, CASES[case], dtype).merge_and_unload().save_pretrained(tmp_path / "merged")
    found = inspect(tmp_path / "base", [], "source", adapter=tmp_path / "adapter")
    assert_same_weights(found, read_folder(tmp_path / "merged"), dtype)


@pytest.mark.parametrize(
    "case", [CASES["dora tables"], CASES["tokens"], CASES["experts"], KEPT_TIED]
)
def test_the_logits_are_those_of_the_unmerged_fine_tune(tmp_path, case):
    ids = [[5, 900, 17, 5, 1000, 3]]
    wanted = fine_tune(tmp_path, case, torch.float32)(torch.tensor(ids)).logits[0].detach()
    assert largest_gap(logits(tmp_path / "base", ids, adapter=tmp_path / "adapter"), wanted) < 1e-4


def test_an_adapter_on_granites_experts_and_router(tmp_path):
    fused = ["experts.gate_up_proj", "experts.down_proj", "router.weight"]
    case = (*UNLIKE_LLAMA["granite-moe"], QV | {"target_parameters": fused}, None)
    test_the_logits_are_those_of_the_unmerged_fine_tune(tmp_path, case)


def test_the_artifact_loads_as_the_fine_tune(daemon, tmp_path):
    merged = fine_tune(tmp_path, CASES["tied, head saved"], torch.float32).merge_and_unload()
    _, artifact = quantize(daemon, tmp_path / "base", adapter=upload(daemon, tmp_path / "adapter"))
    ids = torch.tensor([[5, 900, 1039, 3]])
    with torch.no_grad():
        assert largest_gap(load(artifact, None)(ids).logits, merged(ids).logits) < 0.1
