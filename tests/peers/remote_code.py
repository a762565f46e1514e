"""Modelling code for test checkpoints to carry, with LLaDA's, Dream's and LLaDA-MoE's tensor names.

As in the makers' code, only AutoModel gives the class, and each expert has its own linears.
"""

import torch
from torch import nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel


class RemoteConfig(PretrainedConfig):
    pass


class Attention(nn.Module):
    """Bidirectional, without the output projection, whose name varies."""

    def __init__(self, config, hidden, heads, kv_heads, bias=False):
        super().__init__()
        self.size = hidden // heads
        self.q_proj = nn.Linear(hidden, hidden, bias)
        self.k_proj = nn.Linear(hidden, kv_heads * self.size, bias)
        self.v_proj = nn.Linear(hidden, kv_heads * self.size, bias)
        self.q_norm = self.k_norm = nn.Identity()
        frequencies = config.rope_theta ** (-torch.arange(0, self.size, 2) / self.size)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def attend(self, x):
        projections = (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (p(x).unflatten(-1, (-1, self.size)).transpose(1, 2) for p in projections)
        angles = torch.outer(torch.arange(x.shape[1]), self.frequencies)

        def turn(heads):
            turned = torch.complex(*heads.chunk(2, -1)) * torch.exp(1j * angles)
            return torch.cat([turned.real, turned.imag], -1)

        q, k = turn(self.q_norm(q)), turn(self.k_norm(k))
        mixed = functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)


class LLaDABlock(Attention):
    def __init__(self, c):
        super().__init__(c, c.d_model, c.n_heads, c.n_kv_heads)
        self.attn_norm, self.ff_norm = (nn.RMSNorm(c.d_model, c.rms_norm_eps) for _ in "12")
        self.attn_out = nn.Linear(c.d_model, c.d_model, False)
        self.ff_proj, self.up_proj = (nn.Linear(c.d_model, c.mlp_hidden_size, False) for _ in "12")
        self.ff_out = nn.Linear(c.mlp_hidden_size, c.d_model, False)

    def forward(self, x):
        x = x + self.attn_out(self.attend(self.attn_norm(x)))
        normed = self.ff_norm(x)
        return x + self.ff_out(functional.silu(self.ff_proj(normed)) * self.up_proj(normed))


class LLaDAModelLM(PreTrainedModel):
    config_class = RemoteConfig

    def __init__(self, c):
        super().__init__(c)
        parts = {
            "wte": nn.Embedding(c.embedding_size, c.d_model),
            "blocks": nn.Sequential(*(LLaDABlock(c) for _ in range(c.n_layers))),
            "ln_f": nn.RMSNorm(c.d_model, c.rms_norm_eps),
            "ff_out": nn.Linear(c.d_model, c.embedding_size, False),
        }
        self.model = nn.ModuleDict({"transformer": nn.ModuleDict(parts)})

    def forward(self, ids):
        return {"logits": nn.Sequential(*self.model.transformer.values())(ids)}


class Mlp(nn.Module):
    def __init__(self, hidden, width):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(hidden, width, False) for _ in "12")
        self.down_proj = nn.Linear(width, hidden, False)

    def forward(self, x):
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Mixture(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.top = c.num_experts_per_tok
        self.gate = nn.Linear(c.hidden_size, c.num_experts, False)
        experts = (Mlp(c.hidden_size, c.expert_intermediate_size) for _ in range(c.num_experts))
        self.experts = nn.ModuleList(experts)

    def forward(self, x):
        scores = self.gate(x).softmax(-1)
        shares = scores * (scores >= scores.topk(self.top).values[..., -1:])
        return sum(expert(x) * shares[..., [i]] for i, expert in enumerate(self.experts))


class Layer(nn.Module):
    def __init__(self, c):
        super().__init__()
        hidden, dream = c.hidden_size, c.architectures == ["DreamModel"]
        self.input_layernorm = nn.RMSNorm(hidden, c.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(hidden, c.rms_norm_eps)
        self.self_attn = Attention(c, hidden, c.num_attention_heads, c.num_key_value_heads, dream)
        self.self_attn.o_proj = nn.Linear(hidden, hidden, False)
        self.mlp = Mlp(hidden, c.intermediate_size) if dream else Mixture(c)
        for name in () if dream else ("q_norm", "k_norm"):
            setattr(self.self_attn, name, nn.RMSNorm(self.self_attn.size, c.rms_norm_eps))

    def forward(self, x):
        x = x + self.self_attn.o_proj(self.self_attn.attend(self.input_layernorm(x)))
        return x + self.mlp(self.post_attention_layernorm(x))


class DreamModel(PreTrainedModel):
    config_class = RemoteConfig

    def __init__(self, c):
        super().__init__(c)
        parts = {
            "embed_tokens": nn.Embedding(c.vocab_size, c.hidden_size),
            "layers": nn.Sequential(*(Layer(c) for _ in range(c.num_hidden_layers))),
            "norm": nn.RMSNorm(c.hidden_size, c.rms_norm_eps),
        }
        self.model = nn.ModuleDict(parts)
        self.lm_head = nn.Linear(c.hidden_size, c.vocab_size, False)

    def forward(self, ids):
        return {"logits": self.lm_head(nn.Sequential(*self.model.values())(ids))}


class LLaDAMoEModelLM(DreamModel):
    pass
