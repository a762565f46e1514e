"""Where the program and the test data are. QUANTD_BUILD names another build folder."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
QUANTD = ROOT / os.environ.get("QUANTD_BUILD", "build") / "quantd"
MODELS = ROOT / "tests/data/models"
CORPORA = ROOT / "tests/data/corpora"
SANITIZED = any(name in QUANTD.read_bytes() for name in (b"libasan", b"libtsan"))


def real_model():
    """The folder of a small pretrained model."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "model.safetensors", "merges.txt", "README.md"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
