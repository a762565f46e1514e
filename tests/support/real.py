"""The pretrained model of the peer tests and the tables."""

from huggingface_hub import snapshot_download


def real_model():
    patterns = ["*.json", "model.safetensors", "merges.txt", "README.md"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
