"""The diffusion models that denoise one block after a causal context."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from checkpoints import GEMMA4_EXPERTS, GEMMA4_LARGE, SIZES, random_model, randomize
from safetensors.torch import load_file, save_file
from test_compressed_tensors import check_decompression
from test_wrappers import MINISTRAL, TOWER
from tokenizers import Tokenizer
from transformers.models.diffusion_gemma import generation_diffusion_gemma as generation

from support import MODELS, problem, tar_of
from support.llama import upload
from support.tensors import largest_gap, logits, read_config, relative_gap

BLOCK, MASK, VOCABULARY = 8, 1018, SIZES["vocab_size"]
IDS = np.random.default_rng(4).integers(20, 1000, 30)
PROMPTS = ["It was", "A longer prompt, which runs on past the sliding window of nine."]


def encode(text):
    return Tokenizer.from_file(str(MODELS / "tiny-megrez/tokenizer.json")).encode(text).ids


def nemotron(folder):
    """transformers' Ministral 3 under the names that vLLM reads. Gives its forward pass."""
    model = random_model(folder, **MINISTRAL)
    model.lm_head.weight *= 8 * (torch.arange(VOCABULARY) < 1000)[:, None]  # sure of some tokens
    tensors = {
        name.replace("model.", "encoder.").replace("lm_head", "diffusion_head"): tensor
        for name, tensor in model.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors")
    own = {"architectures": ["NemotronLabsDiffusionModel"], "model_type": "nemotron_labs_diffusion"}
    own |= {"block_size": BLOCK, "mask_token_id": MASK}
    (folder / "config.json").write_text(json.dumps(read_config(folder) | own))

    def run(ids):
        mask = torch.full((len(ids), len(ids)), -torch.inf).triu(1)
        mask[-BLOCK:] = 0
        return model(torch.tensor(np.array([ids])), attention_mask=mask[None, None]).logits[0]

    return run


def test_nemotron_gives_the_logits_and_the_text_of_its_reference(daemon, tmp_path):
    run = nemotron(tmp_path)
    assert largest_gap(logits(tmp_path, [IDS]), run(IDS)) < 1e-3  # of logits 8 times as large
    job = daemon.run(
        type="generate", model=upload(daemon, tmp_path), prompts=PROMPTS, window=16, exact=True
    )
    steps = 0
    for prompt, output in zip(PROMPTS, job["result"]["outputs"], strict=True):
        ids = torch.tensor(encode(prompt))
        for _ in range(2):
            ids = torch.cat([ids, torch.full((BLOCK,), MASK)])
            while (masked := ids == MASK).any():
                sureness, tokens = run(ids.numpy()).softmax(-1).max(-1)
                sureness *= masked
                ids = torch.where((sureness >= 0.9) | (sureness == sureness.max()), tokens, ids)
                steps += 1
        assert output["ids"] == ids[-16:].tolist()
    assert 4 < steps < 32  # so the threshold decided something


def diffusion_gemma(folder, sharpness=1.0):
    text = SIZES | GEMMA4_LARGE | GEMMA4_EXPERTS
    del text["final_logit_softcapping"]
    config = transformers.AutoConfig.for_model(
        "diffusion_gemma",
        text_config=text,
        vision_config=TOWER | {"num_key_value_heads": 2},
        canvas_length=BLOCK,
    )
    torch.manual_seed(0)
    model = transformers.DiffusionGemmaForBlockDiffusion(config).eval().requires_grad_(False)
    randomize(model)
    decoder = model.model.decoder
    decoder.norm.weight *= sharpness
    decoder.self_conditioning.down_proj.weight *= 0.1  # or the feedback would amplify rounding
    for own, twin in zip(decoder.layers, model.model.encoder.language_model.layers, strict=True):
        twin.layer_scalar.copy_(own.layer_scalar)
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return model


def test_the_logits_of_a_first_canvas(tmp_path):
    model, ids = diffusion_gemma(tmp_path), torch.tensor(IDS)[None]
    wanted = model(input_ids=ids[:, :-BLOCK], decoder_input_ids=ids[:, -BLOCK:]).logits[0]
    assert largest_gap(logits(tmp_path, [IDS])[-BLOCK:], wanted) < 1e-4


def key_of(key, *indices):
    """kernels/math/random.h"""
    for index in indices:
        z = (key ^ key >> 29) * np.uint64(0xD1342543DE82EF95)
        z = z + (np.asarray(index, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
        key = z ^ z >> 31
    return key


class SameDraws:
    """Gives transformers' sampler the random numbers that quantd has for one prompt."""

    def __init__(self, prompt):
        self.prompt, self.step, self.first = prompt, 0, -BLOCK

    def keys(self, use):
        positions = np.arange(self.first, self.first + BLOCK)
        return key_of(np.zeros(1, np.uint64), 3, use, self.prompt, self.step, positions)

    def noise(self, *_, **__):
        return torch.tensor(((self.keys(1) >> 32) * VOCABULARY >> 32).astype("i8"))[None]

    def draw(self, shares, **_):
        keys = key_of(self.keys(0)[:, None], np.arange(VOCABULARY))
        self.step += 1
        uniform = ((keys >> 41).astype("f8") + 0.5) * 2.0**-23
        return (shares.log() - torch.tensor(np.log(-np.log(uniform)))).argmax(-1, keepdim=True)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("sharpness", [3.0, 12.0])
def test_canvases_are_those_of_transformers(daemon, tmp_path, monkeypatch, sharpness):
    model = diffusion_gemma(tmp_path, sharpness)
    request = {"prompts": PROMPTS, "window": 2 * BLOCK, "steps": 12, "exact": True}
    job = daemon.run(type="generate", model=upload(daemon, tmp_path), **request)
    prepare = model._prepare_denoiser_inputs
    for number, (prompt, output) in enumerate(zip(PROMPTS, job["result"]["outputs"], strict=True)):
        draws = SameDraws(number)

        def open_canvas(*arguments, draws=draws, **options):
            draws.first += BLOCK
            return prepare(*arguments, **options)

        monkeypatch.setattr(model, "_prepare_denoiser_inputs", open_canvas)
        monkeypatch.setattr(generation.EntropyBoundSampler, "initialize_canvas", draws.noise)
        monkeypatch.setattr(torch, "multinomial", draws.draw)
        written = model.generate(
            torch.tensor([encode(prompt)]), max_new_tokens=2 * BLOCK, max_denoising_steps=12
        )
        assert output["ids"] == written.sequences[0, -2 * BLOCK :].tolist()


def test_an_encoder_that_differs_is_refused(daemon, tmp_path):
    diffusion_gemma(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.encoder.language_model.layers.1.layer_scalar"] += 1
    save_file(tensors, tmp_path / "model.safetensors")
    refusal = problem(daemon.put("/v1/checkpoints/odd", data=tar_of(tmp_path)), 422)
    assert "layers.1.layer_scalar differs" in refusal


@pytest.mark.parametrize("make", [nemotron, diffusion_gemma])
@pytest.mark.parametrize("scheme", ["w4a16", "w4a4"])
def test_the_default_job_calibrates_on_decoding_states(daemon, tmp_path, make, scheme):
    make(source := tmp_path / "source")
    job = daemon.run(
        checkpoint=upload(daemon, source),
        scheme=scheme,
        calibration={"samples": 96},
        probe={"samples": 16, "window": 16, "steps": 8},
        evaluation={"samples": 8, "window": 16, "steps": 8, "domain_tokens": 48},
    )
    found = daemon.diagnostics(job)
    assert (job["method"], found["flips"]["commits"]) == ("frontier", 128)
    assert 0 < found["flips"]["commit_kl"] < found["reference"]["flips"]["commit_kl"]
    assert found["tokens_per_step"]["teacher"] >= 1
    if scheme == "w4a16":
        check_decompression(folder := daemon.download(job["name"], tmp_path / "artifact"))
        assert "vllm serve" in (folder / "README.md").read_text()
        assert daemon.artifact(job["name"])["runtimes"] == ["quantd", "vllm"]


@pytest.mark.parametrize("make", [nemotron, diffusion_gemma])
def test_a_replay_has_the_teachers_states(daemon, tmp_path, make):
    """At 8 bits the replayed commits are the teacher's, unless a token or a signal is another."""
    make(source := tmp_path / "source")
    evaluation = {"samples": 4, "window": 16, "steps": 8, "domain_tokens": 0}
    job = daemon.run(checkpoint=upload(daemon, source), scheme="w8a16", evaluation=evaluation)
    assert daemon.diagnostics(job)["flips"]["commit_kl"] < 0.02
    found = logits(daemon.download(job["name"], tmp_path / "artifact"), [IDS])
    assert np.median([*map(relative_gap, found, logits(source, [IDS]))]) < 0.15


def test_a_prior_is_refused_without_masks(daemon, tmp_path):
    diffusion_gemma(tmp_path)
    request = {"checkpoint": upload(daemon, tmp_path), "method": "fair-calib", "scheme": "w4a4"}
    assert "frontier" in problem(daemon.post("/v1/jobs", json=request), 422)
