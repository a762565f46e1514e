"""What the benchmark ran on, and how fast that multiplies matrices."""

import json
import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

from speed import contenders
from support import ROOT, run_quantd

PACKAGES = ["numpy", "torch", "transformers", "tokenizers", "llmcompressor", "gptqmodel"]
# QUANTD_CPU's values, best first.
CPU_PATHS = ["avx512-zen", "avx512-bf16", "avx512", "avx2", "portable"]


@cache
def product_rates(device: str) -> dict[str, float]:
    """Operations a second at best, by the type of the matrices. Empty without PyTorch."""
    try:
        return dict(contenders.call("torch", "product_rates", device=device))
    except contenders.Unavailable:
        return {}


def forcing(path: str | None) -> dict[str, str]:
    return {"QUANTD_CPU": path} if path else {}


def has_path(path: str) -> bool:
    done = run_quantd("devices", **forcing(path))
    devices = [] if done.returncode else json.loads(done.stdout)
    return any(each["id"] == "cpu" and "reason" not in each for each in devices)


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
        "product_operations_per_second": product_rates(device),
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
    found, rates = hardware(device), product_rates(device)
    products = ", ".join(f"{kind} {rate / 1e9:,.0f}" for kind, rate in rates.items())
    installed = ", ".join(f"{name} {version}" for name, version in versions().items() if version)
    return (
        f"{found['gpu'] or found['processor']}; {threads} threads.\n"
        f"Matrix products, in G operations a second: {products or 'not measured'}.\n{installed}."
    )
