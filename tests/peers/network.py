"""The small models, their quantizers and their decoding, written again in PyTorch."""

import re
from itertools import pairwise

import torch
from torch.nn import functional

from support.tensors import dequantize, packed_linears, read_config, read_folder

ALIASES = {
    r"transformer\.blocks": "layers",
    r"transformer\.wte": "embed_tokens",
    r"transformer\.ln_f": "norm",
    r"model\.transformer\.ff_out": "lm_head",
    r"attn_norm": "input_layernorm",
    r"ff_norm": "post_attention_layernorm",
    r"(\d)\.([qkv])_proj": r"\1.self_attn.\2_proj",
    r"attn_out": "self_attn.o_proj",
    r"ff_proj": "mlp.gate_proj",
    r"(\d)\.up_proj": r"\1.mlp.up_proj",
    r"ff_out": "mlp.down_proj",
}
SITES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}


def llama_name(name):
    for pattern, replacement in ALIASES.items():
        name = re.sub(pattern, replacement, name)
    return name


def rounded(x):
    return x + (x.round() - x).detach()


def fake_quantize(x, bits, clips=None, clamp=False, group=0, symmetric=True, full_range=False):
    groups = x.unflatten(-1, (-1, group or x.shape[-1]))
    low = groups.min(-1, keepdim=True).values.clamp(max=0)
    high = groups.max(-1, keepdim=True).values.clamp(min=0)
    if clips is not None:
        shrink = clips.view(-1, 1, 2).sigmoid()
        low, high = low * shrink[..., :1], high * shrink[..., 1:]
    if clamp:
        groups = groups.clamp(low, high)
    top = 2**bits - 1
    steps = top / 2 if full_range else top // 2
    scale = torch.maximum(high, -low) / steps if symmetric else (high - low) / top
    if full_range:
        scale = scale + (scale.bfloat16() - scale).detach()
    zero = 2 ** (bits - 1) if symmetric else rounded(-low / scale)
    codes = rounded(groups / scale) + zero
    inside = (codes > -0.5) & (codes < top + 0.5)
    return (scale * (torch.where(inside, codes, codes.detach().clamp(0, top)) - zero)).flatten(-2)


def transformed(x, scale, left, right):
    x = x if scale is None else x * scale
    return x if left is None else x @ torch.kron(left.contiguous(), right.contiguous())


class Network:
    """A checkpoint or an artifact. Sequences are lists of ids, and their rows lie end to end."""

    def __init__(self, folder, dtype=torch.float32):
        self.config = config = read_config(folder)
        self.heads = config.get("n_heads") or config["num_attention_heads"]
        self.layers = config.get("n_layers") or config["num_hidden_layers"]
        self.shift = config["model_type"] == "Dream"
        tensors, self.activation_bits = read_folder(folder), {}
        for entry in packed_linears(folder):
            self.activation_bits[llama_name(entry["modules"][0])] = entry["activation_bits"]
            for module in entry["modules"]:
                tensors[f"{module}.weight"] = dequantize(tensors, module, entry["bits"])
        self.w = {llama_name(k): torch.from_numpy(v).to(dtype) for k, v in tensors.items()}

    def stacked(self, layer, site, suffix):
        parts = [self.w.get(f"model.layers.{layer}.{name}.{suffix}") for name in SITES[site]]
        return None if parts[0] is None else torch.cat(parts)

    def linear(self, layer, site, x):
        first = f"model.layers.{layer}.{SITES[site][0]}"
        x = transformed(
            x, *(self.w.get(f"{first}.transform_{p}") for p in ("scale", "left", "right"))
        )
        if self.activation_bits.get(first):
            x = fake_quantize(x, self.activation_bits[first], self.w.get(f"{first}.input_clips"))
        return functional.linear(x, *(self.stacked(layer, site, s) for s in ("weight", "bias")))

    def norm(self, x, name):
        gain = self.w[f"model.{name}.weight"]
        return functional.rms_norm(x, gain.shape, gain, self.config["rms_norm_eps"])

    def attend(self, qkv, width):
        size = width // self.heads
        heads = qkv.unflatten(-1, (-1, size)).transpose(0, 1)
        q, k, v = heads[: self.heads], *heads[self.heads :].chunk(2)
        frequencies = self.config["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        angles = (torch.arange(len(qkv))[:, None] * frequencies).repeat(1, 2).to(qkv.dtype)

        def turn(x):
            first, second = x.chunk(2, -1)
            return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

        mixed = functional.scaled_dot_product_attention(turn(q), turn(k), v, enable_gqa=True)
        return mixed.transpose(0, 1).flatten(1)

    def layer(self, layer, x, lengths):
        qkv = self.linear(layer, "qkv", self.norm(x, f"layers.{layer}.input_layernorm"))
        mixed = torch.cat([self.attend(part, x.shape[1]) for part in qkv.split(lengths)])
        x = x + self.linear(layer, "out", mixed)
        normed = self.norm(x, f"layers.{layer}.post_attention_layernorm")
        gate, up = self.linear(layer, "gate_up", normed).chunk(2, -1)
        return x + self.linear(layer, "down", functional.silu(gate) * up)

    def logits(self, ids):
        x = self.w["model.embed_tokens.weight"][ids]
        for layer in range(self.layers):
            x = self.layer(layer, x, [len(ids)])
        return self.norm(x, "norm") @ self.w["lm_head.weight"].T

    def predict(self, canvas, window):
        """Log-probabilities over the window."""
        end = len(canvas) - self.shift
        return self.logits(canvas)[end - window : end].double().log_softmax(-1)

    def decode(self, prompt, window, steps):
        """Yields each step's canvas, log-probabilities and commits, by the usual policy."""
        canvas = torch.tensor(prompt + [self.config["mask_token_id"]] * window)
        masked = torch.ones(window, dtype=torch.bool)
        for step, (now, then) in enumerate(pairwise(torch.linspace(1, 1e-3, steps + 1))):
            log_p = self.predict(canvas, window)
            if self.shift:
                score = (log_p.exp() * log_p).sum(-1)
                count = int(masked.sum() * (1 - then / now if step < steps - 1 else 1))
            else:
                score, count = log_p.max(-1).values, window // steps + (step < window % steps)
            commits = score.masked_fill(~masked, -torch.inf).topk(count).indices
            yield canvas.clone(), log_p, commits
            masked[commits] = False
            canvas[len(prompt) + commits] = log_p.argmax(-1)[commits]
