"""The small models, their quantizers and their decoding, written again in PyTorch."""

import re
from itertools import pairwise

import torch
from torch.nn import functional

from support.tensors import dequantize, packed_linears, read_config, read_folder

ALIASES = {
    r"shared_experts\.": "",
    r"transformer\.blocks": "layers",
    r"transformer\.wte": "embed_tokens",
    r"transformer\.ln_f": "norm",
    r"model\.transformer\.ff_out": "lm_head",
    r"attn_norm": "input_layernorm",
    r"ff_norm": "post_attention_layernorm",
    r"(\d)\.([qkv])_proj": r"\1.self_attn.\2_proj",
    r"attn_out": "self_attn.o_proj",
    r"ff_proj": "mlp.gate_proj",
    r"(layers\.\d+)\.up_proj": r"\1.mlp.up_proj",
    r"ff_out": "mlp.down_proj",
}
SITES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
    "expert_gate_up": ["mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj"],
    "expert_down": ["mlp.experts.{}.down_proj"],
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
        self.causal = "Causal" in config["architectures"][0]
        self.block = 4 if config["model_type"] == "sdar" else 0
        self.experts = config.get("n_routed_experts") or config.get("num_local_experts", 0)
        self.gemma = config["model_type"] == "gemma3_text"  # of which only local layers are here
        rope = config.get("rope_parameters") or config
        self.theta = rope.get("sliding_attention", rope)["rope_theta"]
        tensors, self.activation_bits = read_folder(folder), {}
        for entry in packed_linears(folder):
            self.activation_bits[llama_name(entry["modules"][0])] = entry["activation_bits"]
            for module in entry["modules"]:
                tensors[f"{module}.weight"] = dequantize(tensors, module, entry["bits"])
        self.w = {llama_name(k): torch.from_numpy(v).to(dtype) for k, v in tensors.items()}

    def modules(self, layer, site, expert=0):
        if "expert" in site:
            layer -= (layer - 1) % self.config.get("experts_shared_frequency", 1)
        return [f"model.layers.{layer}.{name.format(expert)}" for name in SITES[site]]

    def stacked(self, layer, site, suffix, expert=0):
        parts = [self.w.get(f"{name}.{suffix}") for name in self.modules(layer, site, expert)]
        return None if parts[0] is None else torch.cat(parts)

    def linear(self, layer, site, x, expert=0):
        first = self.modules(layer, site)[0]
        x = x + self.w.get(f"{first}.input_offset", 0)
        x = transformed(
            x, *(self.w.get(f"{first}.transform_{p}") for p in ("scale", "left", "right"))
        )
        if self.activation_bits.get(first):
            x = fake_quantize(x, self.activation_bits[first], self.w.get(f"{first}.input_clips"))
        weight, bias = (self.stacked(layer, site, s, expert) for s in ("weight", "bias"))
        return functional.linear(x, weight, bias) + self.w.get(f"{first}.output_offset", 0)

    def norm(self, x, name):
        gain = self.w[f"model.{name}.weight"] + self.gemma
        return functional.rms_norm(x, gain.shape, gain, self.config["rms_norm_eps"])

    def attend(self, layer, qkv):
        size = self.stacked(layer, "out", "weight").shape[1] // self.heads
        heads = qkv.unflatten(-1, (-1, size)).transpose(0, 1)
        q, k, v = heads[: self.heads], *heads[self.heads :].chunk(2)
        if f"model.layers.{layer}.self_attn.q_norm.weight" in self.w:
            q = self.norm(q, f"layers.{layer}.self_attn.q_norm")
            k = self.norm(k, f"layers.{layer}.self_attn.k_norm")
        frequencies = self.theta ** (-torch.arange(0, size, 2) / size)
        angles = (torch.arange(len(qkv))[:, None] * frequencies).repeat(1, 2).to(qkv.dtype)

        def turn(x):
            first, second = x.chunk(2, -1)
            return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

        seen = torch.ones(len(qkv), len(qkv), dtype=torch.bool)
        if self.block:
            blocks = torch.arange(len(qkv)) // self.block
            seen = blocks <= blocks[:, None]
        elif self.causal:
            seen = seen.tril().triu(1 - (self.config.get("sliding_window") or len(qkv)))
        scale = self.config.get("attention_multiplier")
        mixed = functional.scaled_dot_product_attention(
            turn(q), turn(k), v, seen, scale=scale, enable_gqa=True
        )
        return mixed.transpose(0, 1).flatten(1)

    def mlp(self, layer, prefix, x, expert=0):
        gate, up = self.linear(layer, f"{prefix}gate_up", x, expert).chunk(2, -1)
        gate = functional.gelu(gate, approximate="tanh") if self.gemma else functional.silu(gate)
        return self.linear(layer, f"{prefix}down", gate * up, expert)

    def routed(self, layer, x, router_input):
        """No gradient flows through the routing."""
        router = f"model.layers.{layer}.mlp.gate"
        if self.config.get("n_group", 1) > 1:
            return self.mixed(layer, x, *self.choose_in_groups(router, router_input.detach()))
        logits = router_input.detach() @ self.w[f"{router}.weight"].T
        scores = logits.sigmoid() if "scoring_func" in self.config else logits.softmax(-1)
        ranks = scores + self.w.get(f"{router}.e_score_correction_bias", 0)
        chosen = ranks.topk(self.config["num_experts_per_tok"]).indices
        shares = scores.gather(1, chosen)
        shares = shares / shares.sum(1, True) if self.config["norm_topk_prob"] else shares
        return self.mixed(layer, x, shares, chosen)

    def choose_in_groups(self, router, x):
        """By transformers' own router for DeepSeek-V3, whose routing Megrez2 has."""
        from transformers.models import deepseek_v3  # which takes seconds

        keys = ["hidden_size", "n_routed_experts", "num_experts_per_tok", "n_group", "topk_group"]
        keys += ["norm_topk_prob", "routed_scaling_factor"]
        config = deepseek_v3.DeepseekV3Config(**{key: self.config[key] for key in keys})
        module = deepseek_v3.modeling_deepseek_v3.DeepseekV3TopkRouter(config).requires_grad_(False)
        module.load_state_dict({key: self.w[f"{router}.{key}"] for key in module.state_dict()})
        return module(x)[1:]

    def mixed(self, layer, x, shares, chosen):
        total = torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            rows, places = (chosen == expert).nonzero().T
            output = self.mlp(layer, "expert_", x[rows], expert)
            total = total.index_add(0, rows, shares[rows, places, None] * output)
        return total

    def joined(self, layer, sublayer, output):
        if self.gemma:
            return self.norm(output, f"layers.{layer}.post_{sublayer}_layernorm")
        return output * self.config.get("residual_multiplier", 1)

    def layer(self, layer, state, lengths):
        """With pre-gating, the state is x followed by the last MLP's input."""
        pre_gate = self.config.get("pre_gate")
        x, last = state.chunk(2, -1) if pre_gate else (state, None)
        qkv = self.linear(layer, "qkv", self.norm(x, f"layers.{layer}.input_layernorm"))
        mixed = torch.cat([self.attend(layer, part) for part in qkv.split(lengths)])
        x = x + self.joined(layer, "attention", self.linear(layer, "out", mixed))
        before_mlp = "pre_feedforward" if self.gemma else "post_attention"
        normed = self.norm(x, f"layers.{layer}.{before_mlp}_layernorm")
        if self.stacked(layer, "down", "weight") is not None:
            x = x + self.joined(layer, "feedforward", self.mlp(layer, "", normed))
        if f"model.layers.{layer}.mlp.gate.weight" in self.w:
            x = x + self.routed(layer, normed, last if pre_gate else normed)
        return torch.cat([x, normed], -1) if pre_gate else x

    def embed(self, ids):
        return self.w["model.embed_tokens.weight"][ids].repeat(
            1, 1 + self.config.get("pre_gate", 0)
        )

    def logits(self, ids):
        state, head = self.embed(ids), self.w["lm_head.weight"]
        for layer in range(self.layers):
            state = self.layer(layer, state, [len(ids)])
        return self.norm(state[:, : head.shape[1]], "norm") @ head.T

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
