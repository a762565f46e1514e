"""What the benchmark ran on, and how fast that multiplies matrices."""

import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from speed import contenders
from speed.timing import cost_of
from support import ROOT, run_quantd

PACKAGES = ["numpy", "torch", "transformers", "tokenizers", "llmcompressor", "gptqmodel"]


@cache
def matmul_rate(device: str) -> float | None:
    """Operations a second at best: fp32 by NumPy on the CPU, and bf16 by PyTorch on a GPU."""
    if device != "cpu":
        try:
            return float(contenders.call("torch", "gpu_rate"))
        except contenders.Unavailable:
            return None
    size = 1536
    a, b, product = np.random.default_rng(0).standard_normal((3, size, size), "f4")
    return 2 * size**3 / min(cost_of(lambda: np.matmul(a, b, product)) for _ in range(15)).seconds


def output_of(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def hardware(device: str) -> dict[str, object]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    return {
        "processor": named[1] if named else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "gpu": output_of(*gpu) if device == "cuda" else None,
        "matmul_type": "fp32" if device == "cpu" else "bf16",
        "matmul_operations_per_second": matmul_rate(device),
        "load_at_start": os.getloadavg()[0],
    }


def versions() -> dict[str, str | None]:
    return {
        "quantd": run_quantd("--version").stdout.split()[-1],
        "commit": output_of("git", "describe", "--always", "--dirty"),
        "python": platform.python_version(),
        **{package: contenders.version(package) for package in PACKAGES},
    }


def summary(device: str, threads: int) -> str:
    found, rate = hardware(device), matmul_rate(device)
    products = f"{rate / 1e9:,.0f} G operations a second" if rate else "not measured"
    installed = ", ".join(f"{name} {version}" for name, version in versions().items() if version)
    return (
        f"{found['gpu'] or found['processor']}; {threads} threads.\n"
        f"Products of {found['matmul_type']} matrices: {products}.\n{installed}."
    )
