"""Model shapes, and the arithmetic that work on them needs. A multiply and an add count as two."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Shape:
    name: str
    family: str  # llama, qwen3-moe, megrez2, llada, or qwen3.5 with only Gated DeltaNet
    layers: int
    width: int
    heads: int
    kv_heads: int
    ffn: int
    vocabulary: int
    experts: int = 0
    chosen: int = 0  # experts per token
    expert_ffn: int = 0
    always_on: int = 0  # in units of expert_ffn

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def cut_to(self, layers: int) -> "Shape":
        return replace(self, layers=layers)

    @property
    def is_pretrained(self) -> bool:
        """Whether it is SmolLM2, or its first layers."""
        return self.name.startswith(SMOLLM2.name)

    def routes(self, layer: int) -> bool:
        return self.experts > 0 and (self.family != "megrez2" or layer > 0)

    def stores_experts(self, layer: int) -> bool:
        return self.routes(layer) and (self.family != "megrez2" or layer % POOL_LAYERS == 1)

    def dense_ffn(self, layer: int) -> int:
        return self.always_on * self.expert_ffn if self.routes(layer) else self.ffn


POOL_LAYERS = 3  # that share one pool of Megrez2's experts

TINY_LLADA = Shape("tiny-llada", "llada", 6, 128, 4, 4, 384, 1024)
TINY_CAUSAL = replace(TINY_LLADA, name="tiny-llada made causal", family="llama")
SMOLLM2 = Shape("SmolLM2-135M-Instruct", "llama", 30, 576, 9, 3, 1536, 49152)
LLADA_8B = Shape("LLaDA-8B's shape", "llada", 32, 4096, 32, 32, 12288, 126464)
MEGREZ2 = Shape("Megrez2's shape", "megrez2", 31, 2048, 16, 4, 10944, 122880, 64, 6, 1408, 4)


@dataclass(frozen=True)
class Stack:
    """The linears that share an input."""

    rows: int
    cols: int
    uses: int = 1  # by each token
    copies: int = 1  # stored in this layer


def stacks(shape: Shape, layer: int) -> list[Stack]:
    width, ffn = shape.width, shape.dense_ffn(layer)
    found = [Stack(width + 2 * shape.kv_heads * shape.head_size, width), Stack(width, width)]
    if shape.family == "qwen3.5":
        found[0] = Stack(2 * (width + shape.kv_heads * shape.head_size), width)
    if ffn:
        found += [Stack(2 * ffn, width), Stack(width, ffn)]
    if shape.routes(layer):
        counts = shape.chosen, shape.experts * shape.stores_experts(layer)
        ffn = shape.expert_ffn
        found += [Stack(2 * ffn, width, *counts), Stack(width, ffn, *counts)]
    return found


def factors(cols: int) -> tuple[int, int]:
    """A learned transform's two sizes: the closest factors, of equal parity where there are any."""
    pairs = [(a, cols // a) for a in range(math.isqrt(cols), 0, -1) if cols % a == 0]
    return next((pair for pair in pairs if sum(pair) % 2 == 0), pairs[0])


def linear_operations(shape: Shape, layer: int) -> float:
    """Per token."""
    return sum(2 * stack.rows * stack.cols * stack.uses for stack in stacks(shape, layer))


def attention_operations(shape: Shape, length: int) -> float:
    """Per token."""
    if shape.family == "qwen3.5":
        return 7 * shape.head_size * shape.width
    return (4 if shape.family == "llada" else 2) * length * shape.width


def gptq_operations(shape: Shape, samples: int, length: int, corrected: bool) -> float:
    """Per layer: a pass that collects inputs, a triangle of each Hessian, one factorization and the
    error feedback. That pass also makes the next layer's input, unless the work is `corrected`.
    Then a second pass does, the teacher has both too, and each input has a product with its error.
    """
    per_token, solving = 0.0, 0.0
    for layer in range(shape.layers):
        members = stacks(shape, layer)
        forward = linear_operations(shape, layer) + attention_operations(shape, length)
        downs = sum(2 * stack.rows * stack.cols * stack.uses for stack in members[3::2])
        collecting, advancing = forward - downs, forward * (layer < shape.layers - 1)
        per_token += 2 * (collecting + advancing) if corrected else max(collecting, advancing)
        per_token += (1 + 2 * corrected) * sum(stack.cols**2 * stack.uses for stack in members)
        solving += sum(
            stack.copies * stack.cols**2 * (stack.cols / 3 + stack.rows) for stack in members
        )
    return samples * length * per_token + solving


def training_operations(shape: Shape, batch: int, length: int) -> float:
    """One step on one layer: each product forward and twice backward, transforms included."""
    tokens = batch * length
    forward = tokens * (linear_operations(shape, 0) + attention_operations(shape, length))
    transforms = sum(
        2 * (tokens + stack.rows) * stack.cols * sum(factors(stack.cols))
        for stack in stacks(shape, 0)
    )
    return 3 * (forward + transforms)


def token_operations(shape: Shape, length: int) -> float:
    """One token through a causal model and its head, with `length` tokens before it."""
    layers = sum(linear_operations(shape, layer) for layer in range(shape.layers))
    return layers + (4 * length * shape.layers + 2 * shape.vocabulary) * shape.width


def scoring_operations(shape: Shape, length: int) -> float:
    """Per token of samples of this length, for the teacher and the artifact."""
    return 2 * token_operations(shape, length // 2)


def denoising_operations(shape: Shape, prompt: int, window: int) -> float:
    """One step for one prompt. Past its queries, keys and values, the last layer is needed only at
    the masks, as the head is. They are half of the window.
    """
    length, masks = prompt + window, window / 2
    layer = linear_operations(shape, 0) + attention_operations(shape, length)
    qkv = 2 * stacks(shape, 0)[0].rows * shape.width
    head = 2 * shape.width * shape.vocabulary
    return length * ((shape.layers - 1) * layer + qkv) + masks * (layer - qkv + head)
