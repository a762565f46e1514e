"""From a real model's name on the Hub to an artifact, in one request."""

from support import Daemon, expect
from support.sources import hashes_of

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"


def test_a_real_model_is_imported_by_name_and_quantized(tmp_path):
    with Daemon(tmp_path / "data") as daemon:
        job = daemon.run(checkpoint=MODEL, method="rtn", scheme="w8a8", evaluation=False)
        (checkpoint,) = expect(daemon.get("/v1/checkpoints"), 200)["data"]
        hashes = hashes_of(daemon, checkpoint["name"])
        artifact = daemon.artifact(job["artifact"])
    assert checkpoint["source"] == MODEL
    assert hashes["model.safetensors"] == WEIGHTS_SHA256
    assert not [path for path in hashes if "/" in path or path.endswith(".bin")]
    assert 0.5 < artifact["bytes"] / checkpoint["bytes"] < 0.7
