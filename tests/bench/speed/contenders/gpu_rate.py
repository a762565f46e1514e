"""A GPU's rate of bf16 operations in large matrix products."""

import torch

from speed.contenders.pytorch import best_cost

SIZE, PRODUCTS = 8192, 10


def measure() -> float:
    a, b = torch.randn(2, SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
    cost = best_cost("cuda", lambda: [a @ b.T for _ in range(PRODUCTS)])
    return 2 * SIZE**3 * PRODUCTS / cost.seconds
