"""What each group of compute rows measures, on each device. The code is the same for all sizes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from speed.contenders import Unavailable
from speed.decoding import Decoding
from speed.evaluation import Evaluation
from speed.generation import Generation
from speed.goals import of_limit, times, under
from speed.gptq import Gptq
from speed.real import FromSource, OneLayer
from speed.report import FAILED, Measurement, Row
from speed.setting import Setting
from speed.shapes import LLADA_8B, MEGREZ2, SMOLLM2, TINY_CAUSAL, TINY_LLADA, Shape
from speed.training import Training
from speed.whole import Whole

Case = Gptq | Training | Decoding | Evaluation | Generation | Whole | FromSource | OneLayer
Cases = dict[str, list[Case]]

LEVEL, TWICE, FOURFOLD = (times(1),), (times(2),), (times(4),)
# Unquantized, both sides wait on the same products. A whole step at 85% has its products there too.
DENOISING = (times(1.5), of_limit(0.85)), TWICE

# On a causal model the default method is GPTQ with a correction, for which peers have GPTAQ.
Default = partial(Gptq, method=None, peers=("GPTQModel's GPTAQ",))
Clha = partial(Gptq, method="clha", peers=())  # no peer shares experts among layers
QUICKER = ("llm-compressor",)  # of the two peers: the group `full` has both on the large shapes
HUB_MODEL = "hf://HuggingFaceTB/SmolLM2-360M-Instruct"

# Where layers are left out, the vocabulary is cut too, so that it keeps about its share.
LAYER_1B = Shape("a layer of Llama-3.2-1B's shape", "llama", 1, 2048, 32, 8, 8192, 8192)
QWEN_LAYER = Shape(
    "a DeltaNet layer of Qwen3.5-9B's shape", "qwen3.5", 1, 4096, 32, 16, 12288, 8192
)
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
SMOLLM2_START = replace(SMOLLM2, name=f"{SMOLLM2.name}'s first 4 layers", layers=4)
NARROW_LLADA = replace(TINY_LLADA, name="8 layers 128 wide", layers=8)
FEW = {"samples": 8, "window": 32, "steps": 8}
REDUCED = {"calibration": {"samples": 16, "epochs": 4}, "probe": FEW, "evaluation": FEW}
FEW_STEPS = {"calibration": {"samples": 8, "epochs": 3}, "probe": {"samples": 4, "steps": 8}}

CPU: Cases = {
    "gptq": [
        Gptq(SMOLLM2, 64, 512, FOURFOLD, group=64, peers=QUICKER),  # 128 does not divide its width
        Gptq(LAYER_1B, 64, 512, FOURFOLD, peers=QUICKER),
        Gptq(SMALL_MOE, 64, 512, FOURFOLD, batch=32),
        Clha(SMALL_MEGREZ, 64, 512),
    ],
    "default": [Default(SMOLLM2_START, 64, 512, LEVEL, group=64)],
    "training": [Training(TINY_LLADA, 4, 256, 10, TWICE), Training(MID_LAYER, 4, 256, 4, TWICE)],
    "decoding": [
        Decoding(TINY_LLADA, 16, 64, 64, (2, 16), DENOISING),
        Decoding(MID_LLADA, 2, 128, 256, (2, 8), DENOISING),
    ],
    "evaluation": [Evaluation(SMOLLM2, (10, 20), 512, LEVEL)],
    "generation": [Generation(SMOLLM2, 16, 64, (4, 64), LEVEL)],
    "whole": [Whole(NARROW_LLADA, 256, (1, 3), sizes=REDUCED)],
    "untuned": [
        Gptq(ODD_LLAMA, 66, 523, FOURFOLD, batch=11),
        Default(ODD_LLAMA, 66, 523, LEVEL, batch=11),
        Training(ODD_LLADA, 3, 217, 6, TWICE),
        Decoding(ODD_LLADA, 5, 43, 90, (2, 15), DENOISING),
        Evaluation(ODD_LLAMA, (18, 66), 333, LEVEL),
        Generation(ODD_LLAMA, 11, 43, (4, 150), LEVEL),
    ],
    "real": [FromSource(HUB_MODEL), OneLayer(LLADA_8B, FEW_STEPS)],
    "full": [
        Gptq(SMOLLM2, 64, 512, FOURFOLD, group=64),
        Gptq(LAYER_1B, 64, 512, FOURFOLD),
        Gptq(QWEN_LAYER, 64, 512, FOURFOLD, peers=QUICKER),
        Default(SMOLLM2, 64, 512, LEVEL, group=64),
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
PAIR_1B = replace(LAYER_1B, name="2 layers of Llama-3.2-1B's shape", layers=2, vocabulary=16384)
H100_S, H100_MS = "s on an H100", "ms on an H100"

CUDA: Cases = {
    "gptq": [
        Gptq(CAUSAL_8B, 128, 2048, (times(5), under(25, H100_S)), depths=(1, 3), peers=QUICKER),
        Gptq(MOE_LAYER, 128, 2048, (times(10),), peers=QUICKER),
    ],
    "default": [Default(PAIR_1B, 64, 512, LEVEL)],
    "training": [Training(LAYER_8B, 4, 1024, 200, (*TWICE, under(15, H100_MS)))],
    "decoding": [
        Decoding(
            LLADA_8B,
            16,
            128,
            256,
            (2, 128),
            ((*DENOISING[0], under(9.5, H100_MS)), (*DENOISING[1], under(6.8, H100_MS))),
            (1, 3),
        )
    ],
    "evaluation": [Evaluation(PAIR_1B, (16, 272), 2048, LEVEL)],
    "generation": [Generation(PAIR_1B, 32, 64, (4, 192), LEVEL)],
    "whole": [Whole(LLADA_8B, 1024, (1, 2), ((under(420, H100_S),), (under(60, H100_S),)))],
    "untuned": [Gptq(ODD_LAYER, 100, 1500, (times(5),), peers=QUICKER)],
    "real": [FromSource(HUB_MODEL), OneLayer(LLADA_8B)],
    "full": [
        Gptq(CAUSAL_8B, 128, 2048, (times(5), under(25, H100_S)), depths=(1, 5)),
        Gptq(MOE_LAYER, 128, 2048, (times(10),)),
        Gptq(QWEN_LAYER, 128, 2048, (times(5),), peers=QUICKER),
        Clha(MEGREZ2, 128, 2048, (under(25, H100_S),), group=64, depths=(4, 10)),
        Default(SMOLLM2, 64, 512, LEVEL, group=64),
        Evaluation(SMOLLM2, (16, 208), 512, LEVEL),
        Generation(SMOLLM2, 32, 64, (4, 128), LEVEL),
        Whole(LLADA_8B, 1024, (1, 2), sizes=ONE_EPOCH, gpu_bytes=8 << 30),
    ],
}

SMOKE_LLADA = Shape("3 layers 64 wide", "llada", 3, 64, 2, 1, 128, 1024)
SMOKE_MOE = Shape("4 layers 64 wide", "megrez2", 4, 64, 2, 1, 128, 1024, 4, 2, 64, 1)
SMOKE_LLAMA = replace(SMOKE_LLADA, family="llama")
LEAST = {"samples": 1, "window": 4, "steps": 2}
BRIEF = {"samples": 2, "length": 16, "epochs": 1}
SMOKE: Cases = {
    "gptq": [Gptq(TINY_CAUSAL, 2, 32, FOURFOLD), Clha(SMOKE_MOE, 2, 32, group=64)],
    "default": [Default(TINY_CAUSAL, 8, 32)],
    "training": [Training(SMOKE_LLADA, 2, 32, 2)],
    "decoding": [Decoding(SMOKE_LLADA, 2, 8, 8, (2, 8), depths=(1, 2))],
    "evaluation": [Evaluation(TINY_CAUSAL, (1, 4), 32)],
    "generation": [Generation(SMOKE_LLAMA, 2, 8, (2, 8))],
    "whole": [
        Whole(
            SMOKE_LLADA,
            16,
            (1, 2),
            sizes={"calibration": BRIEF, "probe": LEAST, "evaluation": LEAST},
        )
    ],
    "untuned": [Gptq(SMOKE_LLAMA, 3, 19, group=32, depths=(1, 2))],
    "real": [
        FromSource(
            "file://tiny-megrez",
            {"calibration": BRIEF, "evaluation": {"samples": 1, "length": 16, "window": 4}},
        ),
        OneLayer(SMOKE_LLADA, {"calibration": BRIEF, "probe": LEAST}),
    ],
    "full": [
        Gptq(replace(SMOKE_MOE, family="qwen3-moe", always_on=0), 3, 19, group=32),
        Gptq(replace(SMOKE_LLADA, family="qwen3.5"), 3, 19, group=32),
    ],
}
USUAL = [group for group in CPU if group not in ("real", "full")]


def rows(group: str, setting: Setting) -> Iterator[Row]:
    cases = SMOKE if setting.smoke else CUDA if setting.device == "cuda" else CPU
    for case in cases[group]:
        if not any(map(setting.wants, case.works)):
            continue
        try:
            yield from case.rows(setting)
        except (Unavailable, AssertionError) as error:  # the client asserts that jobs succeed
            note = str(error) if isinstance(error, Unavailable) else f"{FAILED}: {error}"
            yield Row(case.works[0], "", Measurement("quantd", None, note))
