"""What each group of compute rows measures, on each device. The code is the same for all sizes."""

from collections.abc import Iterator
from dataclasses import replace

from speed.contenders import Unavailable
from speed.decoding import Decoding
from speed.gptq import Gptq
from speed.report import FAILED, Measurement, Row
from speed.setting import Setting
from speed.shapes import LLADA_8B, MEGREZ2, SMOLLM2, TINY_CAUSAL, TINY_LLADA, Shape
from speed.training import Training
from speed.whole import Whole

Cases = dict[str, list[Gptq | Training | Decoding | Whole]]

TWICE = "2x"

# Where layers are left out, the vocabulary is cut too, so that it keeps about its share.
LAYER_1B = Shape("a layer of Llama-3.2-1B's shape", "llama", 1, 2048, 32, 8, 8192, 8192)
SMALL_MOE = Shape(
    "a layer of 64 experts, 256 wide", "qwen3-moe", 1, 256, 4, 2, 256, 1024, 64, 6, 128
)
SMALL_MEGREZ = Shape(
    "Megrez2's layout, 512 wide", "megrez2", 4, 512, 4, 1, 2688, 4096, 64, 6, 384, 4
)
MID_LAYER = Shape("a layer 1024 wide", "llada", 1, 1024, 8, 8, 3072, 1024)
MID_LLADA = Shape("4 layers 768 wide", "llada", 4, 768, 6, 6, 2304, 3072)
ODD_LLAMA = Shape("2 layers 640 wide", "llama", 2, 640, 8, 2, 1664, 5003)
ODD_LLADA = Shape("2 layers 480 wide", "llada", 2, 480, 6, 2, 1400, 2011)
NARROW_LLADA = replace(TINY_LLADA, name="8 layers 128 wide", layers=8)
FEW = {"samples": 8, "window": 32, "steps": 8}
REDUCED = {"calibration": {"samples": 16, "epochs": 4}, "probe": FEW, "evaluation": FEW}

CPU: Cases = {
    "gptq": [
        Gptq(TINY_CAUSAL, 64, 256, TWICE),
        Gptq(SMOLLM2, 8, 512, TWICE, group=64),  # 128 does not divide its width
        Gptq(LAYER_1B, 8, 512, TWICE),
        Gptq(SMALL_MOE, 32, 512, TWICE, batch=32),
        Gptq(SMALL_MEGREZ, 8, 512, ""),
    ],
    "training": [Training(TINY_LLADA, 4, 256, 10, TWICE), Training(MID_LAYER, 4, 256, 4, TWICE)],
    "decoding": [
        Decoding(TINY_LLADA, 16, 64, 64, (2, 16), (TWICE, TWICE)),
        Decoding(MID_LLADA, 2, 128, 256, (2, 8), (TWICE, TWICE)),
    ],
    "whole": [Whole(NARROW_LLADA, 256, (1, 3), sizes=REDUCED)],
    "untuned": [
        Gptq(ODD_LLAMA, 11, 333, TWICE, batch=11),
        Training(ODD_LLADA, 3, 217, 6, TWICE),
        Decoding(ODD_LLADA, 5, 43, 90, (2, 15), (TWICE, TWICE)),
    ],
}

CAUSAL_8B = replace(LLADA_8B, name="LLaDA-8B's shape made causal", family="llama")
LAYER_8B = replace(LLADA_8B, name="a layer of LLaDA-8B's shape", layers=1, vocabulary=1024)
MOE_LAYER = replace(
    MEGREZ2,
    name="a layer of 64 experts, 2048 wide",
    family="qwen3-moe",
    layers=1,
    vocabulary=8192,
    always_on=0,
)
ODD_LAYER = Shape("a layer of Dream-7B's widths", "llama", 1, 3584, 28, 4, 18944, 5003)
ONE_EPOCH = {"calibration": {"epochs": 1}, "probe": FEW, "evaluation": FEW}  # in as much memory

CUDA: Cases = {
    "gptq": [
        Gptq(CAUSAL_8B, 128, 2048, "5x; 25 s on an H100", depths=(1, 5)),
        Gptq(MOE_LAYER, 128, 2048, "10x"),
        Gptq(MEGREZ2, 128, 2048, "25 s on an H100", group=64, depths=(4, 10)),
    ],
    "training": [Training(LAYER_8B, 4, 1024, 300, "2x; 15 ms on an H100")],
    "decoding": [
        Decoding(LLADA_8B, 16, 128, 256, (2, 128), ("9.5 ms on an H100", "1.4x the above"), (1, 5))
    ],
    "whole": [
        Whole(LLADA_8B, 1024, (1, 2), ("420 s on an H100", "about 60 s")),
        Whole(LLADA_8B, 1024, (1, 2), ("finishes", "finishes"), ONE_EPOCH, gpu_bytes=8 << 30),
    ],
    "untuned": [Gptq(ODD_LAYER, 100, 1500, "5x")],
}

SMOKE_LLADA = Shape("3 layers 64 wide", "llada", 3, 64, 2, 1, 128, 1024)
SMOKE_MOE = Shape("4 layers 64 wide", "megrez2", 4, 64, 2, 1, 128, 1024, 4, 2, 64, 1)
LEAST = {"samples": 1, "window": 4, "steps": 2}
SMOKE: Cases = {
    "gptq": [Gptq(TINY_CAUSAL, 2, 32, ""), Gptq(SMOKE_MOE, 2, 32, "", group=64)],
    "training": [Training(SMOKE_LLADA, 2, 32, 2, "")],
    "decoding": [Decoding(SMOKE_LLADA, 2, 8, 8, (2, 8), ("", ""), (1, 2))],
    "whole": [
        Whole(
            SMOKE_LLADA,
            16,
            (1, 2),
            sizes={"calibration": {"samples": 2, "epochs": 1}, "probe": LEAST, "evaluation": LEAST},
        )
    ],
    "untuned": [
        Gptq(replace(SMOKE_LLADA, family="llama"), 3, 19, "", group=32, depths=(1, 2)),
        Gptq(replace(SMOKE_MOE, family="qwen3-moe", always_on=0), 3, 19, "", group=32),
    ],
}


def rows(group: str, setting: Setting) -> Iterator[Row]:
    cases = SMOKE if setting.smoke else CUDA if setting.device == "cuda" else CPU
    for case in cases[group]:
        if setting.only not in case.shape.name:
            continue
        try:
            yield from case.rows(setting)
        except (Unavailable, AssertionError) as error:  # the client asserts that jobs succeed
            note = str(error) if isinstance(error, Unavailable) else f"{FAILED}: {error}"
            yield Row(f"{group}, {case.shape.name}", "", Measurement("quantd", None, note))
